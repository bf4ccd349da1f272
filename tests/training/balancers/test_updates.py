"""Balanced updates of a tiny model, against plain torch and torchjd on one device."""

import copy

import pytest
import torch
from torchjd import aggregation, scalarization

from nlpmt import Strategy
from nlpmt.config import LoraOptions, TrainOptions
from nlpmt.hashing import stable_key
from nlpmt.model import ForwardSpec
from nlpmt.model.encoder import Encoder
from nlpmt.parallel import DataParallelStrategy, Setup
from nlpmt.training.backprop import PartInputs
from nlpmt.training.balancers.balancing import Balancing
from nlpmt.training.balancers.base import BALANCERS
from nlpmt.training.update import Updater
from tests import support
from tests.parallel.same_bits import Parity, Prose, Sizes
from tests.parallel.scenarios import Rig

KEY, RATE, STEPS = 7, 0.05, 4
# "twin" borrows the head of parity, on other examples. The head of prose is tied to the embeddings.
SCALES = {"parity": 1.0, "sizes": 0.5, "prose": 0.25, "twin": 2.0}
ON_GRADIENTS = {
    "pcgrad": (aggregation.PCGrad(), 1),
    "cagrad": (aggregation.CAGrad(c=0.4), 4 / 1.4),
    "upgrad": (aggregation.UPGrad(), 4),
}
SIX = ["uncertainty", "dwa", "famo", *ON_GRADIENTS]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """A function that gives a new model, whose embedding table gets sparse gradients, and the parts of a step."""
    folder = support.build_model(tmp_path_factory.mktemp("model"), vocab_size=2100)
    rig, tasks = Rig(None, folder, tmp_path_factory.mktemp("cache")), (Parity(), Sizes(), Prose())

    def build(**options):
        model, *data = rig.build(*tasks, encoder=Encoder(support.backbone(folder, **options), 64))

        def parts(step, train_encoder=True):
            own = zip(SCALES.items(), (*tasks, tasks[0]), (*data, data[0]), strict=True)
            return [
                PartInputs(
                    [rows.batch(range(8 * at + step, 8 * at + step + 8))],
                    ForwardSpec(task.name, 10 * step + at, train_encoder),
                    {name: scale},
                )
                for at, ((name, scale), task, rows) in enumerate(own)
            ]

        return model.train(), parts

    return build


def updater_for(name, model, replicas=1, shards=None, precision="fp32", device="cpu"):
    kind = DataParallelStrategy if replicas > 1 else Strategy
    strategy = kind(Setup("dp" if replicas > 1 else "single", (device,) * replicas, precision=precision, shards=shards))
    model.precision = precision
    strategy.prepare(model)
    balancing = name and Balancing(name, BALANCERS[name](list(SCALES), 1, None), KEY, model, strategy)
    return Updater(model, strategy, TrainOptions(optimizer="sgd", lr=RATE, max_grad_norm=None), balancing)


def losses_of(model, parts):
    results = [model(part.batches[0], part.spec) for part in parts]
    return torch.stack([s * r.loss_sum / r.loss_count for s, r in zip(SCALES.values(), results, strict=True)])


def train_by_hand(name, model, parts):
    """Returns the last step's Jacobian of the encoder, for a method on gradients."""
    shared = [weight for weight in model.encoder.parameters() if weight.requires_grad]
    optimizer, jacobian = torch.optim.SGD(model.parameters(), lr=RATE), None
    uw, dwa, famo = scalarization.UW(4), scalarization.DWA(), scalarization.FAMO(4)
    own = torch.optim.Adam(uw.parameters(), lr=0.025)
    for step in range(STEPS):
        losses = losses_of(model, parts(step))
        if name in ON_GRADIENTS:
            rows = [torch.autograd.grad(loss, shared, retain_graph=True, materialize_grads=True) for loss in losses]
            jacobian = torch.stack([torch.cat([own.flatten() for own in row]) for row in rows]).double()
            aggregator, factor = ON_GRADIENTS[name]
            with torch.random.fork_rng():
                torch.manual_seed(stable_key(KEY, step, "weights"))
                gradient = factor * aggregator(jacobian).float()
            losses.sum().backward()
            for weight, piece in zip(shared, gradient.split([weight.numel() for weight in shared]), strict=True):
                weight.grad = piece.view_as(weight)
        else:
            {"uncertainty": 2 * uw(losses), "dwa": dwa(losses), "famo": 4 * famo(losses)}[name].backward()
        for each in (optimizer, own):
            each.step()
            each.zero_grad()
        dwa.step()
        if name == "famo":
            famo.update(losses_of(model, parts(step)))
    return jacobian


def train(updater, parts):
    for step in range(STEPS):
        updater(parts(step), 1, number=step)
    updater.check()
    return flat(updater.model)


def flat(model):
    return torch.cat([weight.detach().cpu().flatten() for weight in model.parameters()])


@pytest.mark.parametrize("name", SIX)
def test_the_weights_move_as_under_torchjd_on_one_device(name, build):
    reference, parts = build()
    start, jacobian = flat(reference), train_by_hand(name, reference, parts)
    moved = flat(reference) - start

    def error(balancer, **setup):
        updater = updater_for(balancer, build()[0], **setup)
        return float((train(updater, parts) - start - moved).norm() / moved.norm()), updater

    assert error(None)[0] > 0.01, "the plain sum would fail"
    assert error(name)[0] < 2e-4
    found, updater = error(name, replicas=2, shards=3)
    assert found < 2e-4
    if jacobian is not None:
        cosine = float(torch.cosine_similarity(jacobian[1], jacobian[2], dim=0))
        assert updater.balancing.take_balance().cosines["prose", "sizes"] == pytest.approx(cosine, abs=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["famo", "pcgrad"])
def test_a_gpu_moves_them_as_the_cpu_does(name, build):
    (model, parts), (other, _) = build(), build()
    on_gpu = train(updater_for(name, other, device="cuda:0"), parts)
    torch.testing.assert_close(on_gpu, train(updater_for(name, model), parts), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["famo", "pcgrad"])
def test_with_lora_the_adapters_are_what_is_shared(name, build):
    model, parts = build(lora=LoraOptions())
    reference, start = copy.deepcopy(model), flat(model)
    train_by_hand(name, reference, parts)
    torch.testing.assert_close(train(updater_for(name, model), parts), flat(reference), atol=1e-5, rtol=0)
    assert not torch.equal(flat(model), start)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_in_16_bits_the_balancer_sees_the_gradients_of_fp32(precision, build, monkeypatch):
    seen, weights = [], BALANCERS["upgrad"].weights
    monkeypatch.setattr(BALANCERS["upgrad"], "weights", lambda own, step: seen.append(step.gram) or weights(own, step))
    moves = []
    for each in ("fp32", precision):
        model, parts = build()
        start, updater = flat(model), updater_for("upgrad", model, precision=each)
        updater.scaler._init_scale = 256.0
        updater(parts(0), 1)
        moves.append(flat(model) - start)
    assert (seen[1] - seen[0]).norm() < 0.05 * seen[0].norm() and (moves[1] - moves[0]).norm() < 0.05 * moves[0].norm()


@pytest.mark.parametrize("name", ["uncertainty", "famo", "cagrad"])
def test_from_a_step_that_fp16_skips_the_balancer_learns_nothing(name, build):
    model, parts = build()
    start, updater = flat(model), updater_for(name, model, precision="fp16")
    updater.scaler._init_scale = 2.0**30
    updater(parts(0), 1)
    updater.check()
    assert torch.equal(flat(model), start) and updater.scaler.get_scale() == 2.0**29
    assert updater.balancing.state_dict()["state"] == {} and updater.balancing.take_balance() is None


@pytest.mark.parametrize(("options", "train_encoder"), [({"transfer_paradigm": "frozen"}, True), ({}, False)])
def test_while_the_encoder_stands_still_gradients_get_the_plain_sum_and_losses_are_still_weighed(
    options, train_encoder, build
):
    def trained(name):
        model, parts = build(**options)
        return train(updater_for(name, model), lambda step: parts(step, train_encoder))

    assert torch.equal(trained("cagrad"), plain := trained(None)) and not torch.equal(trained("famo"), plain)


@pytest.mark.parametrize("name", ["uncertainty", "famo", "upgrad"])
def test_a_term_that_counts_nothing_is_left_out(name, build):
    model, parts = build()
    head = model.branch("sizes").head
    head.register_forward_hook(lambda head, inputs, result: result._replace(loss_sum=0.0, loss_count=0.0))
    updater = updater_for(name, model)
    without = train(updater_for(name, build()[0]), lambda step: [p for p in parts(step) if "sizes" not in p.scales])
    assert torch.equal(train(updater, parts), without)
    assert list(updater.balancing.take_balance().weights) == ["parity", "prose", "twin"]


@pytest.mark.parametrize(("name", "forward_only"), [("uncertainty", 0), ("dwa", 0), ("famo", 4), ("pcgrad", 0)])
def test_only_famo_costs_passes(name, forward_only, build):
    (model, parts), passes = build(), []
    model.encoder.register_forward_hook(lambda *_: passes.append(torch.is_grad_enabled()))
    updater_for(name, model)(parts(0), 1)
    assert passes == [True] * 4 + [False] * forward_only
