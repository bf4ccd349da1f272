import os
import random
import threading
from typing import get_args

import numpy as np
import pytest
import torch

from nlpmt import DataParallelStrategy, Head, HeadOutput, Strategy, UserError
from nlpmt.batch import Ragged, cut_by_length
from nlpmt.config import TrainOptions
from nlpmt.config.schema import Optimizer
from nlpmt.model.encoder import Encoder
from nlpmt.model.multitask import ForwardSpec
from nlpmt.parallel import Setup, shards
from nlpmt.parallel.determinism import CUBLAS_WORKSPACE, deterministic
from nlpmt.parallel.launch import launch
from nlpmt.parallel.threads import in_threads, torch_threads
from nlpmt.training.backprop import PartInputs
from nlpmt.training.update import Updater
from tests import support
from tests.parallel import same_bits
from tests.parallel.same_bits import Parity, Prose, Sizes, bits, gradients_are_those_of_plain_torch
from tests.parallel.scenarios import Rig

SEEDS = 30


@pytest.fixture(scope="module")
def model_with_a_table(tmp_path_factory):
    """Its word embeddings are large enough for sparse gradients."""
    return support.build_model(tmp_path_factory.mktemp("table"), vocab_size=1100)


def on_threads(count, threads=1, replicas=1, device="cpu"):
    kind = Strategy if replicas == 1 else DataParallelStrategy
    return kind(Setup(replicas=replicas, devices=(device,) * replicas, threads=threads, shards=count))


def drawn_threads(chance, device="cpu"):
    count = chance.randint(1, 11)
    return on_threads(count, chance.randint(1, 3), chance.randint(1, count), device)


def test_the_cut_is_pinned():
    lengths = torch.tensor([3, 9, 4, 4, 30, 2, 8, 4])
    batch = {"input_ids": Ragged(torch.zeros(int(lengths.sum())), lengths)}
    found = {count: [rows.tolist() for rows in cut_by_length(batch, count)] for count in (1, 2, 4, 100)}
    assert found[1] == [[4, 1, 6, 2, 3, 7, 0, 5]] and found[2] == [[4], [1, 6, 2, 3, 7, 0, 5]]
    assert found[4] == [[4], [1, 6], [2, 3, 7, 0, 5]] and found[100] == [[row] for row in found[1][0]]


def test_any_threads_give_the_gradient_of_plain_torch(model_with_a_table):
    assert gradients_are_those_of_plain_torch(model_with_a_table, range(SEEDS), drawn_threads) > 0.8 * SEEDS


@pytest.mark.parametrize("replicas", [2, 3])
@pytest.mark.usefixtures("forked_workers")
def test_any_processes_give_the_gradient_of_plain_torch(replicas, model_with_a_table):
    arguments = ["gradients", str(model_with_a_table), SEEDS]
    assert launch(Setup("ddp", replicas, threads=1), same_bits.__name__, arguments) > 0.8 * SEEDS


@pytest.mark.parametrize("architecture", ["albert", "modernbert"])
def test_so_do_layers_that_share_weights_or_have_no_biases(architecture, tiny_model):
    assert gradients_are_those_of_plain_torch(tiny_model(architecture), range(8), drawn_threads) > 5


@pytest.mark.gpu
def test_replicas_on_one_gpu_give_the_gradient_of_plain_torch(tiny_model):
    with deterministic(torch.device("cuda")):
        assert gradients_are_those_of_plain_torch(tiny_model(), range(SEEDS), lambda c: drawn_threads(c, "cuda:0"))


@pytest.mark.gpu
def test_a_process_for_each_gpu_gives_the_gradient_of_plain_torch(tiny_model):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    assert launch(Setup("ddp", 2, threads=1), same_bits.__name__, ["gradients", str(tiny_model()), SEEDS, [0, 1]])


def trained(folder, cache, strategy, *tasks, **options):
    """The bytes of the weights and the optimizer's state after three updates, each with a part of every task."""
    model, *datasets = Rig(strategy, folder, cache).build(*tasks)
    with strategy:
        strategy.prepare(model.train())
        updater = Updater(model, strategy, TrainOptions(lr=1e-2, max_grad_norm=0.1, **options))
        for step in range(3):
            rows = np.arange(9) + 9 * step
            updater(
                [
                    PartInputs([d.batch(rows)], ForwardSpec(t.name, step), {t.name: 1})
                    for t, d in zip(tasks, datasets, strict=True)
                ],
                1,
            )
    states = (updater.optimizer.state[weight] for weight in model.parameters())
    return model.sha256(), [bits(torch.as_tensor(value)) for state in states for value in state.values()]


@pytest.mark.parametrize("optimizer", get_args(Optimizer))
def test_no_optimizer_depends_on_the_threads(optimizer, model_with_a_table, tmp_path):
    found = []
    for threads in (1, 3):
        with torch_threads(threads):
            found.append(trained(model_with_a_table, tmp_path, on_threads(4, threads), Parity(), optimizer=optimizer))
    assert found[0] == found[1]


def test_replicas_with_weights_of_their_own_follow_the_first(tiny_model, tmp_path):
    """As on several GPUs. torch copies a tensor that goes to cpu:1."""
    copies = DataParallelStrategy(Setup(replicas=2, devices=("cpu", "cpu:1"), shards=4))
    found = trained(tiny_model(), tmp_path, copies, Parity(), Prose())
    assert found == trained(tiny_model(), tmp_path, on_threads(4), Parity(), Prose())


def test_several_parts_in_an_update_have_the_same_bits_on_any_threads(model_with_a_table, tmp_path):
    found = [trained(model_with_a_table, tmp_path, on_threads(4, n), Parity(), Prose(), Sizes()) for n in (1, 3)]
    assert found[0] == found[1]


@pytest.mark.parametrize("count", [None, 3])
def test_several_parts_move_the_weights_by_the_sum_of_their_mean_losses(count, model_with_a_table, tmp_path):
    tasks, strategy = (Parity(), Sizes(), Prose()), on_threads(count)
    model, *datasets = Rig(strategy, model_with_a_table, tmp_path).build(*tasks)
    parts = [
        PartInputs([data.batch(range(8))], ForwardSpec(t.name, 1), {t.name: 0.5})
        for t, data in zip(tasks, datasets, strict=True)
    ]
    results = [model.train()(part.batches[0], part.spec) for part in parts]
    weights = list(model.parameters())
    slopes = torch.autograd.grad(sum(0.5 * result.loss_sum / result.loss_count for result in results), weights)
    expected = [(weight - slope).detach() for weight, slope in zip(weights, slopes, strict=True)]
    strategy.prepare(model)
    Updater(model, strategy, TrainOptions(optimizer="sgd", lr=1, max_grad_norm=None))(parts, 1)
    torch.testing.assert_close(weights, expected, atol=1e-5, rtol=0)


class Cached(Head):
    """Gives vectors; and with the gradient of some loss on them, a sum that has the same gradient."""

    def forward(self, encoded, batch):
        vectors = encoded.pool("mean")
        return HeadOutput((vectors * batch["slopes"]).sum() if "slopes" in batch else 0.0, 0.0, {"vectors": vectors})


def test_a_second_pass_replays_the_first_so_a_loss_can_span_the_update(tiny_model, tmp_path):
    def loss(vectors):
        return torch.nn.functional.cross_entropy(vectors[:6] @ vectors[6:].T, torch.arange(6))

    task, strategy, spec = Parity(), on_threads(4, 2), ForwardSpec("parity", 7)
    task.build_head = lambda backbone: Cached()
    model, data = Rig(strategy, tiny_model(), tmp_path).build(task)
    batch, weights = data.batch(range(12)), list(model.parameters())
    expected = torch.autograd.grad(loss(model.train()(batch, spec).outputs["vectors"]), weights)
    strategy.prepare(model)
    vectors = strategy.evaluate(batch, spec).outputs["vectors"].requires_grad_()
    [slopes] = torch.autograd.grad(loss(vectors), vectors)
    replayed = strategy.train({**batch, "slopes": slopes}, spec, torch.ones(()), last=True)
    assert torch.equal(replayed.outputs["vectors"], vectors)
    torch.testing.assert_close([weight.grad for weight in weights], list(expected), atol=1e-5, rtol=0)


class Tangled(Head):
    """Autograd gives `first` and `second` one tensor, `spread` an expanded one, and `rare` often none."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.spread, self.rare = (torch.nn.Parameter(torch.ones(32)) for _ in range(4))
        self.turned = torch.nn.Parameter(torch.ones(2, 32).T)

    def forward(self, encoded, batch):
        vectors = encoded.pool("mean")
        loss = (vectors @ (self.first + self.second)).sum() + self.spread.sum() + (vectors @ self.turned).sum()
        return HeadOutput(loss + ((vectors @ self.rare).sum() if 0 in batch["position"] else 0), len(vectors), {})


@pytest.mark.parametrize("large", [1, 10**9])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_every_weight_gets_a_gradient_of_its_own(count, large, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "LARGE", large)
    task, strategy, spec = Parity(), on_threads(count), ForwardSpec("parity")
    task.build_head = lambda backbone: Tangled()
    model, data = Rig(strategy, tiny_model(), tmp_path).build(task)
    batch, weights = data.batch(range(8)), list(model.branch("parity").parameters())
    results = [model.eval()(data.batch(rows), spec) for rows in cut_by_length(batch, count)]
    expected = torch.autograd.grad(sum(result.loss_sum for result in results), weights)
    strategy.prepare(model)
    strategy.train(batch, spec, torch.ones(()), last=True)
    torch.testing.assert_close([weight.grad.mul_(2) for weight in weights], [2 * slope for slope in expected])
    assert all(weight.grad.stride() == weight.stride() for weight in weights)


def test_shards_run_side_by_side_each_on_one_thread_and_the_process_is_left_as_it_was(tiny_model, tmp_path):
    model, data = Rig(None, tiny_model(), tmp_path).build(Parity())
    together, seen = threading.Barrier(3, timeout=60), []
    model.register_forward_pre_hook(lambda *_: seen.append((together.wait(), torch.get_num_threads())))
    with torch_threads(2):
        with on_threads(3, 3) as strategy:
            strategy.prepare(model)
            strategy.evaluate(data.batch(range(30)), ForwardSpec("parity"))
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 2
    assert sorted(seen) == [(0, 1), (1, 1), (2, 1)]


def test_gradient_checkpointing_changes_no_bit(tiny_model, tmp_path):
    found = []
    for checkpointing in (False, True):
        rig = Rig(on_threads(4, 2), tiny_model(), tmp_path)
        encoder = Encoder(support.backbone(rig.folder, gradient_checkpointing=checkpointing), 64)
        model, data = rig.build(Sizes(), encoder=encoder)
        model.precision = "bf16"
        rig.strategy.prepare(model.train())
        rig.strategy.train(data.batch(range(20)), ForwardSpec("sizes"), torch.ones(()), last=True)
        found.append([bits(weight.grad) for weight in model.parameters()])
    assert found[0] == found[1]


def test_an_error_in_one_job_reaches_the_caller_once_the_others_have_ended():
    running, chance = set(), random.Random(0)

    def job(number):
        running.add(number)
        threading.Event().wait(chance.random() / 100)
        running.remove(number)
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        in_threads(job, range(20), 3)
    assert not running


def test_for_a_gpu_the_deterministic_algorithms_are_switched_on_for_a_while(monkeypatch):
    def state():
        return torch.are_deterministic_algorithms_enabled(), os.getenv(CUBLAS_WORKSPACE), torch.backends.cudnn.benchmark

    monkeypatch.delenv(CUBLAS_WORKSPACE, raising=False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with deterministic(torch.device("cuda")):
        assert state() == (True, ":4096:8", False)
    assert state() == (False, None, True)
    monkeypatch.setenv(CUBLAS_WORKSPACE, ":0:0")
    with pytest.raises(UserError, match=f"{CUBLAS_WORKSPACE}=:0:0"), deterministic(torch.device("cuda")):
        pass
