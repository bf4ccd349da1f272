"""Whole runs with several tasks in a step, and with balancers."""

import importlib.util
import sys
from statistics import mean

import pytest

import nlpmt
from nlpmt import RunError, UserError, cli
from tests import support
from tests.training.test_trainer import changed

JOINT = "pretrain_tasks = [echo, mood, size], tasks_per_step = all, max_epochs = 1"
PLUGIN = """
import random, numpy, torch
from nlpmt import Balancer, register_balancer, run_key

@register_balancer("mine")
class Mine(Balancer):
    size: int = run_key(1, "A weight.", low=1)

    def weights(self, step):
        BODY
"""


def mine(lab, body):
    return lab.plugin(PLUGIN.replace("BODY", body)), "balancer = mine"


def test_with_all_tasks_the_largest_sets_the_length_and_the_others_repeat(lab, capsys):
    assert cli.main([*lab.arguments(JOINT, "max_epochs = 2, balancer = dwa, size.loss_weight = 0.5"), "--dry-run"]) == 0
    described = " ".join(capsys.readouterr().out.split())
    assert "pretrain: 12 steps, 2 of warm-up" in described and "every 6, 3 tasks in each step, balanced by" in described
    assert "size 11 4 3 0.2340 0.5000 100.0% 4.0" in described
    [phase] = lab.run(JOINT, "max_epochs = 2")["phases"]
    assert (phase["steps"], phase["examples"], phase["stopped_by"]) == (12, 3 * 14 + 2 * 22 + 4 * 11, "max_epochs")
    lines = support.read_lines(lab.run_dir() / "metrics.jsonl")
    assert [line["step"] for line in lines] == [6, 12] and lines[-1]["lr"] == pytest.approx(1e-3 / 10)
    assert "balancer" not in lines[0]
    for text in (described, lab.log()):
        assert "more epochs than max_epochs = 2: echo gets 3.0, size gets 4.0." in text


@pytest.mark.parametrize("balancer", ["none", "famo", "pcgrad"])
def test_a_head_that_is_not_in_an_update_keeps_its_weights_and_optimizer_state(balancer, lab):
    common = "val_interval = 1, keep_all_checkpoints = 1, weight_decay = 0.1, warmup_ratio = 0, max_steps = 4"
    lab.run(JOINT, common, f"tasks_per_step = 2, balancer = {balancer}, max_epochs = -1, weighting_method = uniform")
    pairs = set()
    for line in support.read_lines(lab.run_dir() / "metrics.jsonl")[1:]:
        first, second = pair = tuple(name for name, task in line["tasks"].items() if "train" in task)
        pairs.add(pair)
        for file in ("model", "optimizer"):
            moved = changed(*(lab.tensors(file=file, step=line["step"] - back) for back in (1, 0)))
            assert {name.split(".")[1] for name in moved} == {"model", f"task:{first}", f"task:{second}"}
    assert len(pairs) > 1


def test_weights_and_cosines_reach_the_curves_and_the_validations_of_a_balanced_phase_alone(lab):
    lab.run(
        "pretrain_tasks = [mood, size], target_tasks = echo, tasks_per_step = 2, balancer = cagrad, log_interval = 1"
    )
    points = [point for point in support.read_lines(lab.run_dir() / "curves.jsonl") if "weight/mood" in point]
    lines = support.read_lines(lab.run_dir() / "metrics.jsonl")
    assert [point["step"] for point in points] == list(range(1, 13))
    assert ["balancer" in line for line in lines] == [True, True, False, False]
    means = {name: pytest.approx(mean(point[name] for point in points[6:])) for name in points[0] if "/" in name}
    assert lines[1]["balancer"] == {
        "weights": {"mood": means["weight/mood"], "size": means["weight/size"]},
        "cosines": {"mood": {"size": means["cosine/mood/size"]}},
    }


def test_a_balancer_of_equal_weights_is_loss_weight(lab):
    lab.run(JOINT, *mine(lab, "return [self.size] * 3"), "balancer_options.size = 2, max_grad_norm = none")
    lab.run(JOINT, "loss_weight = 2, max_grad_norm = none, run_name = fixed")
    support.assert_same_tensors(lab.tensors(), lab.tensors("fixed"))
    [line] = support.read_lines(lab.run_dir() / "metrics.jsonl")
    assert line["balancer"] == {"weights": {"echo": 2, "mood": 2, "size": 2}}


def test_a_plugins_draws_follow_the_seed_and_the_step_and_its_code_may_not_change(lab):
    body = "return [random.random(), numpy.random.rand(), float(torch.rand(()))]"
    settings = JOINT, *mine(lab, body), "shards = 2, log_interval = 1"

    def draws(name, *more):
        lab.run(*settings, f"run_name = {name}", *more)
        points = support.read_lines(lab.run_dir(name) / "curves.jsonl")
        return [value for point in points for curve, value in point.items() if curve.startswith("weight/")]

    with support.stopped_at_step(2):
        draws("resumed")
    mine(lab, body.replace("[", "[1 + "))
    with pytest.raises(UserError, match="the code of the balancer"):
        draws("resumed")
    mine(lab, body)
    assert draws("resumed") == (first := draws("whole")) and len({*first, *draws("other", "random_seed = 1")}) == 36


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return [1, 1]", r"a finite weight for each of echo, mood, size, but at step 1 it gave \[1, 1\]"),
        ("return [1, 1, float('nan')]", "a finite weight for each"),
        ("return dict.fromkeys(step.terms, 1)", "a finite weight for each"),
        ("self.state['w'] = torch.ones(3); return self.state['w']", "would not come back from a checkpoint"),
        ("self.state[1] = 1; return [1] * 3", "would not come back from a checkpoint"),
    ],
)
def test_a_plugins_mistake_ends_the_first_step(body, message, lab):
    with pytest.raises(RunError, match=message):
        lab.run(JOINT, *mine(lab, body))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("balancer = pcgrad, tasks_per_step = 1", "nothing to balance.*Set tasks_per_step = all"),
        ("balancer = dwa, pretrain_tasks = mood", "nothing to balance.*List several pretrain_tasks and set tasks_per"),
        ("balancer = pcgard", "there is no balancer 'pcgard'. Did you mean 'pcgrad'"),
        ("balancer = dwa, balancer_options.temp = 1", "the balancer dwa has no option 'temp'.*temperature"),
        ("balancer = pcgrad, balancer_options.c = 1", "no option 'c'. It takes none"),
        ("balancer = dwa, balancer_options.window = 1.5", "balancer_options: window must be a whole number"),
        ("balancer = cagrad, balancer_options.c = -1", r"balancer_options: c must be a number \(at least 0\)"),
        ("tasks_per_step = 0", "tasks_per_step must be all or a whole number"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_weights_load(settings, message, lab, monkeypatch, capsys):
    monkeypatch.setattr("nlpmt.runs.run_plan.RunPlan.load_encoder", None)
    with pytest.raises(UserError, match=message) as refused:
        lab.run(JOINT, settings)
    assert cli.main([*lab.arguments(JOINT, settings), "--dry-run"]) == 2
    assert str(refused.value) in capsys.readouterr().err


def test_only_training_with_a_balancer_on_gradients_needs_torchjd(lab, monkeypatch):
    lab.run(JOINT, "balancer = upgrad")
    for module in [name for name in sys.modules if name.partition(".")[0] == "torchjd"]:
        monkeypatch.setitem(sys.modules, module, None)
    assert importlib.util.find_spec("torchjd") is None
    with pytest.raises(UserError, match=r'The balancer upgrad needs torchjd.*pip install ".\[balance\]"'):
        lab.run(JOINT, "balancer = upgrad, run_name = other")
    assert nlpmt.load(lab.run_dir()).predict("mood", ["a good film"])[0]["prediction"] in ("pos", "neg")
    assert lab.run(JOINT, "balancer = upgrad, do_pretrain = 0")["tasks"]["mood"]["val"]["n"] == 9
    lab.run(JOINT, "balancer = famo, run_name = losses")


def test_a_balancer_on_the_gradients_of_a_frozen_encoder_gets_a_warning(lab):
    lab.run(JOINT, "balancer = pcgrad, transfer_paradigm = frozen")
    assert "balancer has no effect: pcgrad weighs the gradients of a frozen encoder" in lab.log()
