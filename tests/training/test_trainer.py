import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nlpmt import RunError
from tests import support

POISON = """
from nlpmt import ClassificationTask, Example, register_task

@register_task("poison")
class Poison(ClassificationTask):
    labels = ("a", "b")
    calls = 0

    def examples(self, split):
        return [Example(text="good", label="a"), Example(text="bad", label="b")]

    def build_head(self, backbone):
        def spoil(head, inputs, result):
            self.calls += head.training
            return result._replace(loss_sum=SPOILT) if self.calls == 3 else result

        head = super().build_head(backbone)
        head.register_forward_hook(spoil)
        return head
"""


def changed(before, after):
    return {name for name in after if name not in before or not torch.equal(before[name], after[name])}


def test_it_learns_and_leaves_the_documented_folder(lab):
    support.write_tsv(lab.data / "mood/train.tsv", ("text", "label"), list(support.sentences(200, 0)))
    results = lab.run("pretrain_tasks = [mood, size], target_tasks = echo, batch_size = 8, max_epochs = 4, lr = 3e-3")
    assert results["phases"][0]["selected_metrics"]["mood"]["accuracy"] == 1
    assert results["tasks"]["echo"]["val"]["metrics"]["accuracy"] == 1  # from 14 examples, so by transfer
    assert results["setup"].pop("arithmetic")["torch"] == torch.__version__
    assert results["setup"] == {
        **{"strategy": "single", "replicas": 1, "device": "cpu", "precision": "fp32", "packed": True, "seed": 1234},
        "shards": None,
    }
    phases = [(p["name"], p["tasks"], p["steps"], p["examples"], p["stopped_by"]) for p in results["phases"]]
    assert phases == [
        ("pretrain", ["mood", "size"], 4 * (25 + 2), 4 * 211, "max_epochs"),
        ("target-echo", ["echo"], 8, 56, "max_epochs"),
    ]
    row = (lab.run_dir().parent / "results.tsv").read_text()
    assert row == "run\tmicro_avg: 1.000, macro_avg: 1.000, echo_accuracy: 1.000\n"
    lines = support.read_lines(lab.run_dir() / "metrics.jsonl")
    assert [line["step"] for line in lines] == [27, 54, 81, 108, 2, 4, 6, 8]
    events = EventAccumulator(str(lab.run_dir() / "tensorboard/val")).Reload().Scalars("mood/mood_loss")
    assert [e.value for e in events] == pytest.approx([x["tasks"]["mood"]["val"]["metrics"]["loss"] for x in lines[:4]])
    for text in (
        "***** Step 27 / Validation 1 *****",
        "mood_loss: training: ",
        "(for best val pass ",
        row[4:],
        "Done!",
    ):
        assert text in lab.log()
    assert {path.suffix for path in (lab.run_dir() / "checkpoints").rglob("*.*")} == {".json", ".safetensors"}


def test_training_and_validation_scores_never_mix(lab):
    # Every training label is one class and every validation label the other, so any mixing gives a fraction.
    for split, label in (("train", "pos"), ("val", "neg")):
        support.write_tsv(lab.data / f"mood/{split}.tsv", ("text", "label"), [("good", label)] * 8)
    lab.run("pretrain_tasks = mood, tasks.mood.labels = [neg, pos], max_epochs = 4, lr = 1e-2, val_data_limit = 3")
    last = support.read_lines(lab.run_dir() / "metrics.jsonl")[-1]["tasks"]["mood"]
    assert [(last[side]["n"], last[side]["metrics"]["accuracy"]) for side in ("train", "val")] == [(8, 1), (3, 0)]
    assert len(lab.predictions("mood")) == 8


@pytest.mark.parametrize("strategy", ["strategy = single", "strategy = dp, replicas = 2"])
@pytest.mark.parametrize("optimizer", ["adamw", "bert_adam"])
def test_a_head_that_is_not_in_a_step_keeps_weights_and_optimizer_state(strategy, optimizer, lab):
    common = "max_epochs = 1, val_interval = 1, keep_all_checkpoints = 1, weight_decay = 0.1, warmup_ratio = 0"
    lab.run("pretrain_tasks = [mood, size]", common, strategy, f"optimizer = {optimizer}")
    lines = support.read_lines(lab.run_dir() / "metrics.jsonl")
    for line in lines[1:]:
        [active] = [name for name, task in line["tasks"].items() if "train" in task]
        for file in ("model", "optimizer"):
            moved = changed(*(lab.tensors(file=file, step=line["step"] - back) for back in (1, 0)))
            assert {name.split(".")[1] for name in moved} == {"model", f"task:{active}"}


def test_only_heads_move_during_their_warm_up_and_at_their_own_rate(lab):
    common = "max_steps = 3, val_interval = 1, validate_at_start = 1, keep_all_checkpoints = 1, head_warmup_steps = 2"
    lab.run("pretrain_tasks = mood, optimizer = adam, lr = 1e-4, head_lr = 1e-2, lr_patience = 9", common)
    steps = [lab.tensors(step=step) for step in range(4)]
    assert all(name.startswith("heads.") for name in changed(steps[0], steps[2]))

    def largest_move(step, part):  # Adam's first step moves a weight by the rate
        return max(float((steps[step][n] - steps[step - 1][n]).abs().max()) for n in steps[0] if n.startswith(part))

    assert (largest_move(1, "heads"), largest_move(3, "encoder")) == pytest.approx((1e-2, 1e-4), rel=0.01)


def test_a_frozen_encoder_stays_as_it_was_in_both_phases(lab):
    lab.run("pretrain_tasks = mood, target_tasks = echo, transfer_paradigm = frozen, validate_at_start = 1")
    lab.run("pretrain_tasks = mood, max_steps = 1, run_name = still")  # the first update has a rate of 0
    assert all(name.startswith("heads.") for name in changed(lab.tensors("still"), lab.tensors(phase="target-echo")))


def test_clipping_and_loss_scales_reach_the_update(lab):
    common = "optimizer = sgd, lr = 1, val_interval = 1, validate_at_start = 1, keep_all_checkpoints = 1, max_steps = 1"

    def move(name, settings):
        lab.run("pretrain_tasks = [mood, size], weighting_method = power_-99", common, f"run_name = {name}", settings)
        before, after = lab.tensors(name, step=0), lab.tensors(name, step=1)
        return float(torch.cat([(after[key] - before[key]).flatten() for key in before]).norm())

    assert move("clipped", "max_grad_norm = 0.05") == pytest.approx(0.05, rel=1e-3)
    whole = move("whole", "max_grad_norm = 0")
    assert move("scaled", "max_grad_norm = 0, scaling_method = max_proportional") == pytest.approx(
        whole * 11 / 22, rel=1e-3
    )


@pytest.mark.parametrize(
    ("spoilt", "message"),
    [('result.loss_sum * float("nan")', "the loss is nan"), ("(result.loss_sum * 0).sqrt()", "the gradient's norm is")],
)
def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(spoilt, message, lab):
    with pytest.raises(RunError, match=f"poison, step 3 of pretrain: {message}"):
        lab.run("pretrain_tasks = poison, max_epochs = 5", lab.plugin(POISON.replace("SPOILT", spoilt)))
    assert lab.store().resumable().state["progress"]["step"] == 2
    assert all(tensor.isfinite().all() for tensor in lab.tensors().values())
    assert not (lab.run_dir() / "results.json").exists()


def test_an_update_whose_loss_is_a_plain_zero_is_passed_over(lab):
    plugin = lab.plugin(POISON.replace("SPOILT", "0.0, loss_count=0.0"))
    lab.run("pretrain_tasks = poison, max_epochs = 5, keep_all_checkpoints = 1", plugin)
    assert [bool(changed(lab.tensors(step=step - 1), lab.tensors(step=step))) for step in (2, 3, 4)] == [1, 0, 1]


def test_a_loss_without_a_gradient_is_an_error_that_names_the_head(lab):
    with pytest.raises(RunError, match=r"The head of poison gave a loss sum of .* that has no gradient"):
        lab.run("pretrain_tasks = poison, max_epochs = 5", lab.plugin(POISON.replace("SPOILT", "result[0].item()")))


def test_fp16_skips_an_update_that_overflows_and_lowers_its_scale(lab):
    plugin = lab.plugin(POISON.replace("SPOILT", "result.loss_sum * 1e9"))
    lab.run("pretrain_tasks = poison, max_epochs = 3, precision = fp16, keep_all_checkpoints = 1", plugin)
    scales = [lab.store().at(step).state["scaler"]["scale"] for step in (2, 3)]
    assert scales[1] == scales[0] / 2
    assert not changed(lab.tensors(step=2), lab.tensors(step=3))


def test_a_data_fraction_shortens_the_epoch(lab):
    support.write_tsv(lab.data / "mood/train.tsv", ("text", "label"), list(support.sentences(200, 0)))
    sizes = [
        lab.run(
            "pretrain_tasks = mood, max_epochs = 1, pretrain_data_fraction = 0.2",
            f"random_seed = {seed}, run_name = s{seed}",
        )
        for seed in (1, 2)
    ]
    assert sizes[0]["phases"][0]["examples"] == sizes[1]["phases"][0]["examples"] == pytest.approx(40, abs=17)


def test_a_head_that_draws_its_own_randomness_is_named(lab):
    plugin = lab.plugin(POISON.replace("SPOILT", '__import__("torch").rand(()) * result.loss_sum'))
    lab.run("pretrain_tasks = poison, max_epochs = 3", plugin)
    assert "The head of poison draws from torch's own random generator" in lab.log()
