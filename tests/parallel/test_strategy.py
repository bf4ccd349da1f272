import importlib
import threading
from functools import partial

import pytest
import torch

from nlpmt import DataParallelStrategy, Strategy
from nlpmt.model.encoder import Encoder
from nlpmt.model.multitask import ForwardSpec
from nlpmt.parallel import Setup
from nlpmt.parallel.data_parallel import ExampleParallel, ThreadParallel
from nlpmt.parallel.launch import launch
from tests import support
from tests.parallel import scenarios
from tests.parallel.scenarios import SCENARIOS, Moods, Rig, ScriptedClasses, Words, gradients


def threads(replicas, kind=DataParallelStrategy, device="cpu"):
    setup = Setup(replicas=replicas, devices=(device,) * replicas, threads=1)
    return Strategy(setup) if replicas == 1 else kind(setup)


@pytest.mark.parametrize("replicas", [1, 2, 3, 4, 6, 8])
def test_threads(replicas, tiny_model, tmp_path):
    rig = Rig(threads(replicas), tiny_model(), tmp_path)
    for scenario in SCENARIOS:
        scenario(rig)


@pytest.mark.parametrize(("replicas", "shards"), [(1, 3), (3, 4)])
def test_threads_with_shards(replicas, shards, tiny_model, tmp_path):
    with DataParallelStrategy(Setup(replicas=replicas, devices=("cpu",) * replicas, shards=shards)) as strategy:
        for scenario in SCENARIOS:
            scenario(Rig(strategy, tiny_model(), tmp_path))


@pytest.mark.parametrize("replicas", [2, 4])
@pytest.mark.usefixtures("forked_workers")
def test_processes(replicas, tiny_model):
    passed = launch(Setup("ddp", replicas, threads=1), scenarios.__name__, [str(tiny_model()), []])
    assert passed == [scenario.__name__ for scenario in SCENARIOS]


@pytest.mark.gpu
@pytest.mark.parametrize("replicas", [1, 2, 3])
def test_replicas_on_one_gpu(replicas, tiny_model, tmp_path):
    rig = Rig(threads(replicas, device="cuda:0"), tiny_model(), tmp_path)
    for scenario in SCENARIOS:
        scenario(rig)


@pytest.mark.gpu
def test_a_process_for_each_gpu(tiny_model):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs: NCCL refuses two ranks on one, and one rank exchanges no gradients")
    passed = launch(Setup("ddp", 2, threads=1), scenarios.__name__, [str(tiny_model()), [0, 1]])
    assert passed == [scenario.__name__ for scenario in SCENARIOS]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05), ("fp16", 0.01)])
@pytest.mark.parametrize(
    ("devices", "replicas"),
    [
        ("strategy = dp, replicas = 2", 2),
        pytest.param("cuda = 0", 1, marks=pytest.mark.gpu),
        pytest.param("cuda = [0, 0], strategy = dp", 2, marks=pytest.mark.gpu),
    ],
)
def test_a_run_moves_the_weights_as_on_one_cpu(devices, replicas, precision, tolerance, lab, monkeypatch):
    """The tolerance is relative. It takes SGD without clipping to show a wrongly scaled gradient, as Adam hides it."""
    recipe = """pretrain_tasks = [mood, size], optimizer = sgd, max_grad_norm = none, select = last
        validate_at_start = 1, keep_all_checkpoints = 1"""
    lab.run(recipe, "run_name = cpu")
    gathered, gather = [1], ExampleParallel.gather
    monkeypatch.setattr(
        ExampleParallel, "gather", lambda own, outputs, to: gathered.append(len(outputs)) or gather(own, outputs, to)
    )
    # From its usual scale, fp16 overflows and skips the first updates.
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=256.0))
    lab.run(recipe, devices, f"precision = {precision}")
    assert max(gathered) == replicas

    def moved(run):
        first, last = lab.tensors(run, step=0), lab.tensors(run)
        return torch.cat([(last[name] - first[name]).flatten() for name in sorted(first)])

    assert (moved("run") - moved("cpu")).norm() / moved("cpu").norm() < tolerance
    support.assert_same_predictions(lab.predictions("size"), lab.predictions("size", "cpu"), tolerance)


@pytest.mark.parametrize("replicas", [2, 4])
def test_a_scorer_inside_forward_races_and_ours_does_not(replicas, tiny_model, tmp_path):
    """jiant's scorer, updated by each replica. The barrier forces the interleaving that GPUs hit by chance."""
    rig, task = Rig(threads(replicas), tiny_model(), tmp_path), ScriptedClasses([1] * 1000, [1] * 1000, batch_size=100)
    model, data = rig.build(task)
    inside = {"correct": 0, "total": 0}
    together, lock = threading.Barrier(replicas, timeout=60), threading.Lock()

    def score_inside_forward(head, inputs, result):
        rows, total = len(result.outputs["logits"]), inside["total"]
        together.wait()  # all replicas have read the total, and none has written it
        inside["total"] = total + rows
        with lock:
            inside["correct"] += rows

    model.branch("scripted").head.register_forward_hook(score_inside_forward)
    rig.strategy.prepare(model)
    rig.strategy.evaluate(data.batch(range(100)), ForwardSpec("scripted"))
    assert task.get_metrics() == {} and task.scored == []
    for _ in range(5):
        score = scenarios.evaluate(model, rig.strategy, task, data)
        assert (score.n, score.metrics["accuracy"]) == (1000, 1.0)
    assert task.scored == list(range(1000)) * 5
    assert inside["correct"] / inside["total"] > 1.0


class Broadcast(torch.autograd.Function):
    """What torch's broadcast does between GPUs: copies forwards, and sums backwards, with zeros for what was idle."""

    @staticmethod
    def forward(ctx, copies, *tensors):
        ctx.count = len(tensors)
        outputs = [tensor.clone() for _ in range(copies) for tensor in tensors]
        ctx.mark_non_differentiable(*(o for i, o in enumerate(outputs) if not ctx.needs_input_grad[1 + i % ctx.count]))
        return tuple(outputs)

    @staticmethod
    def backward(ctx, *grads):
        return None, *(sum(grads[i :: ctx.count]) for i in range(ctx.count))


class Replicated(ThreadParallel):
    def replicate(self, module, device_ids):
        replicas = torch.nn.parallel.replicate(module, list(range(len(device_ids))), not torch.is_grad_enabled())
        assert not any(list(replica.parameters()) for replica in replicas)
        return replicas


class LikeGpus(DataParallelStrategy):
    def wrap(self, model):
        return Replicated(model, self.setup.replicas, 1)


@pytest.fixture
def replicate_on_the_cpu(monkeypatch):
    def broadcast(tensors, devices, detach=False):
        copies = Broadcast.apply(len(devices), *tensors) if tensors else ()
        return [copies[i * len(tensors) : (i + 1) * len(tensors)] for i in range(len(devices))]

    monkeypatch.setattr(
        importlib.import_module("torch.nn.parallel.replicate"), "_broadcast_coalesced_reshape", broadcast
    )


@pytest.mark.usefixtures("replicate_on_the_cpu")
@pytest.mark.parametrize("architecture", support.ARCHITECTURES)
@pytest.mark.parametrize("options", [{}, {"gradient_checkpointing": True}, {"transformers_output_mode": "mix"}])
def test_torchs_own_replicas_give_the_same_gradients(architecture, options, tiny_model, tmp_path):
    rig = Rig(threads(3, LikeGpus), tiny_model(architecture), tmp_path)
    encoder = Encoder(support.backbone(rig.folder, **options), 64)
    model, data, _ = rig.build(Words(), Moods(), encoder=encoder)
    found = gradients(model, rig.strategy, "words", data, 7, 7)
    support.assert_same_tensors(found, gradients(model, threads(1), "words", data, 7, 7), 2e-5)
    assert not any("moods" in name for name in found)

    rig.strategy.prepare(model)
    rig.strategy.train(data.batch(range(7)), ForwardSpec("words"), torch.ones(()), last=True)
    assert all(p.grad is not None and not p.grad.any() for p in model.branch("moods").parameters()), "as on GPUs"


def test_an_error_in_a_replica_reaches_the_caller(tiny_model, tmp_path):
    rig = Rig(threads(2), tiny_model(), tmp_path)
    model, data = rig.build(Moods())
    model.branch("moods").register_forward_hook(lambda *_: 1 / 0)
    rig.strategy.prepare(model)
    with pytest.raises(ZeroDivisionError):
        rig.strategy.evaluate(data.batch(range(4)), ForwardSpec("moods"))


def test_weights_move_between_wrappers_under_the_same_names(tiny_model, tmp_path):
    rig = Rig(threads(2), tiny_model(), tmp_path)
    plain, *_ = rig.build(Moods(), ScriptedClasses([1], [1]))
    with torch.no_grad():
        for parameter in plain.parameters():
            parameter.add_(0.01)
    assert "heads.task:scripted.head.module.weight" in plain.weights()
    encoder = Encoder(support.backbone(rig.folder, compile=True, gradient_checkpointing=True), 64)
    wrapped, data, _ = rig.build(Moods(), ScriptedClasses([1], [1]), encoder=encoder)
    rig.strategy.prepare(wrapped)
    wrapped.load_weights(plain.weights(), ["moods", "scripted"], "memory")
    support.assert_same_tensors(wrapped.weights(), plain.weights())
    batch = data.batch(range(4))
    (single := threads(1)).prepare(plain.eval())
    expected = single.evaluate(batch, ForwardSpec("moods")).outputs["logits"]
    single.prepare(wrapped.eval())
    with torch.compiler.set_stance("default", force_backend="eager"):  # traces the layers, and needs no compiler
        assert torch.equal(single.evaluate(batch, ForwardSpec("moods")).outputs["logits"], expected)
