"""Whole runs with `shards`, of a task of every kind and one with several heads, compared byte for byte."""

import hashlib
import json
import os
import signal
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch

import nlpmt
from nlpmt import Interrupted, UserError
from nlpmt.parallel import Machine
from nlpmt.parallel.threads import torch_threads
from nlpmt.runs import arithmetic
from nlpmt.training import evaluation, trainer
from tests import support, tickets
from tests.kinds.joint import every_kind

PLUGINS = f'plugins = ["{Path(__file__).parents[1] / "parallel/plugins.py"}"]'
# 15 training examples make an update of 12 and one of 3, which is fewer than the shards.
RECIPE = "shards = 4, batch_size = 12, max_epochs = 1, val_interval = 7, head_warmup_steps = 2, warmup_ratio = 0"
SPLIT = "batch_size = 3, accumulation_steps = 4"
HEAD = """
import random, numpy, torch
from nlpmt import ClassificationTask, Example, register_task

@register_task("wild")
class Wild(ClassificationTask):
    labels = ("a", "b")

    def examples(self, split):
        return [Example(text="good " * (1 + i), label="ab"[i % 2]) for i in range(6)]

    def build_head(self, backbone):
        head, private = super().build_head(backbone), random.Random()
        head.norm = torch.nn.BatchNorm1d(2)
        head.register_forward_hook(lambda head, inputs, r: r._replace(loss_sum=r.loss_sum * FACTOR))
        return head
"""


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    """A lab, and a function from overrides to all the bytes that their run leaves. `cores` is the machine's."""
    folder = tmp_path_factory.mktemp("bits")
    lab = support.Lab(folder, support.build_model(folder / "model", vocab_size=2100))
    tasks = [*every_kind(lab), tickets.in_lab(lab), "tasks.tickets.test = tickets.csv, pretrain_tasks += tickets"]

    @cache
    def run(name, *overrides, cores=1):
        with pytest.MonkeyPatch.context() as patch, torch_threads(cores):
            machine = replace(Machine.detect(), cores=cores, environment={})
            patch.setattr(Machine, "detect", lambda *_: machine)
            return left_by(lab, name, lab.run(*tasks, RECIPE, *overrides, f"run_name = {name}"))

    return lab, run


def left_by(lab, name, results):
    folder = lab.run_dir(name)
    files = [*folder.glob("checkpoints/*/*/*.safetensors"), *folder.glob("predictions/*"), folder / "metrics.jsonl"]
    scores = {task: splits["val"]["metrics"] for task, splits in results["tasks"].items()}
    found = {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    return found | {"scores": scores, "scored_with": results["scored_with"]}


@pytest.mark.parametrize(
    "settings",
    [
        *(f"precision = {precision}" for precision in ("fp32", "bf16", "fp16")),
        "precision = bf16, lora = 1",
        "precision = bf16, transfer_paradigm = frozen, transformers_output_mode = mix",
        "precision = bf16, gradient_checkpointing = 1, packing = off, optimizer = bert_adam",
    ],
)
def test_threads_replicas_and_accumulation_change_no_bit(settings, joint):
    _, run = joint
    name = "".join(filter(str.isalnum, settings))
    expected = run(name, settings)
    assert len(expected) > 20 and any("optimizer" in file for file in expected)
    assert run(f"{name}-dp", settings, SPLIT, "strategy = dp, replicas = 3", cores=6) == expected


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.usefixtures("forked_workers")
def test_nor_do_processes_whose_number_does_not_divide_the_shards(precision, joint):
    lab, run = joint
    settings, name = f"precision = {precision}", f"precision{precision}"
    assert run(f"{name}-ddp", settings, "strategy = ddp, replicas = 3") == run(name, settings)
    if precision == "fp16":
        store = lab.store(name)
        assert store.at(store.steps()[-1]).state["scaler"]["scale"] < 2**16, "some updates were skipped"


def test_without_shards_the_same_comparison_fails(joint):
    _, run = joint
    plain = "shards = none, precision = bf16"
    assert run("plain", plain)["scored_with"] != run("plain-split", plain, SPLIT)["scored_with"]


def test_without_shards_dp_at_least_repeats_itself_in_16_bits(joint):
    _, run = joint
    plain = "shards = none, precision = bf16, strategy = dp, replicas = 3"
    run("plain-dp", plain)  # in a new process, autograd's counters put the first steps' sums in another order
    assert run("once", plain) == run("twice", plain)


def test_stopping_anywhere_and_resuming_in_another_way_changes_no_bit(joint, monkeypatch):
    _, run = joint
    expected, step, validate, stops = (
        run("precisionfp16", "precision = fp16"),
        trainer.Trainer._step,
        trainer.evaluate_together,
        [],
    )

    def stop():
        stops.append(os.kill(os.getpid(), signal.SIGTERM))

    def after_some_steps(own, update):
        loss = step(own, update)
        if own.progress.step in (1, 4, 7, 12):
            stop()
        return loss

    def once_within_a_validation(model, strategy, tasks, *arguments, **options):
        if tasks[0].name == "a_pets" and len(stops) == 4:
            stop()
        return validate(model, strategy, tasks, *arguments, **options)

    monkeypatch.setattr(trainer.Trainer, "_step", after_some_steps)
    monkeypatch.setattr(trainer, "evaluate_together", once_within_a_validation)
    for way in ("strategy = single", SPLIT, "strategy = dp, replicas = 4", "gradient_checkpointing = 1", SPLIT):
        with pytest.raises(Interrupted):
            run("stopped", "precision = fp16", way, cores=len(stops) + 1)
    assert run("stopped", "precision = fp16") == expected


def test_evaluation_is_cut_alike_for_any_batch_size_and_replicas_and_so_is_prediction(lab, monkeypatch):
    monkeypatch.setitem(evaluation.TOKENS_PER_SHARD, "cpu", 40)
    monkeypatch.setattr(evaluation, "SORTED_BATCHES", 2)
    support.write_tsv(lab.data / "mood/val.tsv", ("text", "label"), list(support.sentences(150, 0)))
    recipe = "pretrain_tasks = mood, shards = 3, precision = bf16"
    expected = left_by(lab, "run", lab.run(recipe))
    other = "run_name = other, batch_size = 1, accumulation_steps = 4, strategy = dp, replicas = 2"
    assert left_by(lab, "other", lab.run(recipe, other)) == expected
    assert nlpmt.load(lab.run_dir("other")).predict("mood", lab.data / "mood/val.tsv") == lab.predictions("mood")


def test_the_hash_is_the_documented_one_and_the_table_shows_its_start(lab):
    results = lab.run("target_tasks = mood, select = last")
    expected = hashlib.sha256()
    for name, tensor in sorted(lab.tensors(phase="target-mood").items()):
        expected.update(f"{name} float32 {list(tensor.shape)}\n".encode() + tensor.numpy().tobytes())
    assert results["scored_with"]["mood"]["weights_sha256"] == expected.hexdigest()
    assert f" {expected.hexdigest()[:12]}\n" in lab.log()


def test_under_lora_the_hash_covers_the_pretrained_weights_too(lab, tmp_path):
    other = support.build_model(tmp_path / "other", initializer_range=0.2)
    still = "target_tasks = mood, lora = 1, max_steps = 1, classifier = log_reg"  # the first update has a rate of 0
    first, second = lab.run(still), lab.run(still, f'run_name = other, input_module = "{other}"')
    support.assert_same_tensors(*(lab.tensors(name, "target-mood") for name in ("run", "other")))
    assert first["scored_with"]["mood"]["weights_sha256"] != second["scored_with"]["mood"]["weights_sha256"]


def test_scoring_again_keeps_the_files_of_results_that_have_no_hash(lab):
    results = lab.run('target_tasks = mood, write_preds = "train,val"')
    del results["scored_with"]["mood"]["weights_sha256"]
    (lab.run_dir() / "results.json").write_text(json.dumps(results))
    again = lab.run("target_tasks = mood")
    assert lab.predictions("mood", split="train") and again["scored_with"]["mood"]["weights_sha256"]


def test_shards_define_the_run(lab):
    lab.run("pretrain_tasks = mood, shards = 2")
    with pytest.raises(UserError, match="shards: was 2, now 3"):
        lab.run("pretrain_tasks = mood, shards = 3")


def test_going_on_under_other_arithmetic_warns(lab, monkeypatch):
    recipe = "pretrain_tasks = mood, target_tasks = echo, shards = 2"
    lab.run(recipe, "do_target_task_training = 0, do_full_eval = 0")
    lab.run(recipe, "do_target_task_training = 0, do_full_eval = 0, strategy = dp, replicas = 2")
    assert "other arithmetic" not in lab.log()
    before = arithmetic.processor_name()
    monkeypatch.setattr(arithmetic, "processor_name", lambda: "an abacus")
    setup = lab.run(recipe, "packing = off")["setup"]
    assert [own["processor"] for own in (*setup["earlier_arithmetic"], setup["arithmetic"])] == [before, "an abacus"]
    assert f"other arithmetic (processor was {before}, now an abacus; packed was True, now False)" in lab.log()


def test_a_library_that_computes_nothing_any_more_is_no_change_of_arithmetic(lab, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(arithmetic, "LIBRARIES", (*arithmetic.LIBRARIES, "scikit-learn"))
        setup = lab.run("pretrain_tasks = mood")["setup"]
    assert "scikit-learn" in setup["arithmetic"]
    assert "earlier_arithmetic" not in lab.run("pretrain_tasks = mood, write_preds = train")["setup"]
    assert "other arithmetic" not in lab.log()


@pytest.mark.parametrize(("settings", "lines"), [("precision = bf16", 1), ("precision = fp16, shards = 2", 0), ("", 0)])
def test_a_16_bit_run_without_shards_names_the_key_once(settings, lines, lab):
    lab.run("pretrain_tasks = mood, max_steps = 1", settings)
    assert lab.log().count("With shards = N") == lines


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("strategy = dp, replicas = 3", "replicas = 3, but shards = 2"),
        ("split_invariant = 0", "Set split_invariant = 1, or shards = none"),
        ("compile = 1", "Set compile = 0, or shards = none"),
        (f"{PLUGINS}, strategy = by-hand, replicas = 2", "strategy = by-hand does not promise .* shards = 2"),
    ],
)
def test_what_cannot_keep_the_bits_is_refused_before_any_work(settings, message, lab):
    with pytest.raises(UserError, match=message):
        lab.run("pretrain_tasks = mood, shards = 2", settings)
    assert not lab.run_dir().exists()


def test_a_model_that_draws_out_of_reach_is_refused_by_name(lab, tiny_model):
    with pytest.raises(UserError, match=r"\(XLNetModel\) draws random numbers .* set shards = none"):
        lab.run(f'pretrain_tasks = mood, shards = 2, input_module = "{tiny_model("xlnet")}"')


@pytest.mark.parametrize(
    ("factor", "problem"),
    [
        ("torch.rand(())", "draws from the random generator"),
        ("(1 if head.training else torch.rand(()))", "draws from the random generator"),
        ("numpy.random.rand()", "draws from the random generator"),
        ("random.random()", "draws from the random generator"),
        ("private.random()", "gives another result each time"),
        ("(setattr(head, 'rows', len(r.outputs['logits'])) or 1)", "sets its attribute rows"),
        ("head.norm(torch.eye(2)).sum()", "changes its buffers"),
    ],
)
def test_so_is_a_head_and_before_the_first_phase(factor, problem, lab):
    with pytest.raises(UserError, match=f"The head of wild {problem}"):
        lab.run("pretrain_tasks = mood, target_tasks = wild, shards = 2", lab.plugin(HEAD.replace("FACTOR", factor)))
    assert not lab.store().steps()


def test_a_head_that_draws_only_now_and_then_stops_the_run_at_that_step(lab):
    plugin = lab.plugin(HEAD.replace("FACTOR", "(torch.rand(()) if 5 in inputs[1]['position'] else 1)"))
    with pytest.raises(UserError, match="The head of wild draws from torch's own random generator, so shards"):
        lab.run("pretrain_tasks = wild, shards = 2", plugin)
    assert not lab.store().steps()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_one_and_two_replicas_on_a_gpu_leave_the_same_bits(precision, joint):
    _, run = joint
    expected = run(f"gpu-{precision}", f"precision = {precision}, cuda = 0")
    assert run(f"gpus-{precision}", f"precision = {precision}, cuda = [0, 0], strategy = dp", SPLIT) == expected
    assert not torch.are_deterministic_algorithms_enabled()
