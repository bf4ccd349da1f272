"""Whole runs of `causal_lm`, alone and beside a classifier on the same decoder."""

import json
import math

import pytest
import torch

import nlpmt
from nlpmt.inference.export import export
from nlpmt.kinds.shared import token_loss
from nlpmt.report.study import Study
from tests import support
from tests.kinds.test_causal_lm import BOOK, END, TEXTS, decoder, stock_nll, stock_of
from tests.runs.test_same_bits import left_by

TASK = "tasks.lm { kind = causal_lm, train = texts.jsonl, val = lines.txt, max_length = 16, end_of_text = 1 }"
JOINT = "pretrain_tasks = [lm, mood], max_epochs = 1"


def lab_with(folder, architecture, **changes):
    lab = support.Lab(folder, decoder(folder / "model", architecture, **changes))
    texts = [BOOK, *(text for text, _ in support.sentences(9, "lm"))]
    (lab.data / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (lab.data / "lines.txt").write_text("\n\n".join(TEXTS), encoding="utf-8")
    return lab


def rolling_nll(model, ids, length):
    """Token by token: windows follow each other, and the last is moved back until it is full."""
    stream, total = [END, *ids], 0.0
    for at in range(len(ids)):
        first = max(0, min(at - at % length, len(ids) - length))
        total += stock_nll(model, stream[first : at + 1], [ids[at]])
    return total


def test_a_model_is_scored_as_it_stands_and_predicts(tmp_path):
    lab = lab_with(tmp_path, "gpt2")
    task = "tasks.lm { kind = causal_lm, val = lines.txt, max_length = 16 }"
    results = lab.run(task, "target_tasks = lm, do_target_task_training = 0")
    stock, tokenizer = stock_of(tmp_path / "model")
    ids = tokenizer(TEXTS)["input_ids"]
    nll = [rolling_nll(stock, own, 16) for own in ids]
    score = results["tasks"]["lm"]["val"]
    assert score["n"] == 4 and len(ids[1]) > 4 * 16
    assert score["metrics"]["perplexity"] == pytest.approx(math.exp(sum(nll) / sum(map(len, ids))), rel=1e-5)
    assert results["scored_with"]["lm"]["windows"] == {"length": 16, "stride": 16, "start": "</s>", "end": None}
    assert "Texts of more than one window: 1 of 4." in lab.log()

    (tmp_path / "model").rename(tmp_path / "gone")
    lines = nlpmt.load(lab.run_dir()).predict("lm", TEXTS)
    assert [line["tokens"] for line in lines] == list(map(len, ids))
    assert [-line["log_likelihood"] for line in lines] == pytest.approx(nll, rel=1e-5)
    assert lines[0]["prediction"] == pytest.approx(math.exp(nll[0] / len(ids[0])), rel=1e-5)
    overlapping = nlpmt.load(lab.run_dir(), "tasks.lm.stride = 4").evaluate("lm", TEXTS)
    assert overlapping["windows"]["stride"] == 4 and overlapping["metrics"] != score["metrics"]

    [evidence] = Study(lab.run_dir()).evidence.values()
    assert evidence.errors[0].size == pytest.approx(max(own / len(row) for own, row in zip(nll, ids, strict=True)))


def test_a_report_says_that_perplexities_by_different_tokens_do_not_compare(tmp_path):
    lab = lab_with(tmp_path, "gpt2")

    def notes_after(name, overrides):
        lab.run(TASK, f"target_tasks = lm, do_target_task_training = 0, run_name = {name}", overrides)
        return [note for note in Study(lab.run_dir().parent).notes() if "different tokens" in note]

    assert not notes_after("first", "") and not notes_after("shorter", "tasks.lm.max_length = 8")
    assert notes_after("other", 'special_tokens = ["the cat"]')


@pytest.mark.parametrize(
    ("architecture", "settings", "trained"),
    [
        ("gpt2", "head_warmup_steps = 3, gradient_checkpointing = 1", {"input", "output"}),
        ("gemma2", "tasks_per_step = 2", {"input", "output"}),
        ("llama", 'special_tokens = ["film"]', {"input", "output"}),
        ("gpt2", "transfer_paradigm = frozen", {"output"}),
        ("gpt2", "lora = 1", set()),
        ("llama", "lora = 1", set()),
        ("llama", 'lora = 1, special_tokens = ["[X]"]', {"input", "output"}),
    ],
)
def test_it_learns_beside_a_classifier_and_its_export_scores_alike(tmp_path, architecture, settings, trained):
    lab = lab_with(tmp_path, architecture)
    results = lab.run(TASK, JOINT, settings, "lr = 0.01, validate_at_start = 1, early_stopping_method = lm")
    assert results["phases"][0]["selected_step"] > 0
    export(lab.run_dir(), "lm", tmp_path / "export")
    (model, tokenizer), before = stock_of(tmp_path / "export"), stock_of(tmp_path / "model")[0]
    expected = [rolling_nll(model, [*tokenizer(text)["input_ids"], END], 16) for text in TEXTS[::3]]
    assert [-line["log_likelihood"] for line in lab.predictions("lm")[::3]] == pytest.approx(expected, rel=1e-4)
    for side in ("input", "output"):
        old, new = (getattr(own, f"get_{side}_embeddings")().weight for own in (before, model))
        assert torch.equal(old, new[: len(old)]) == (side not in trained)
    assert tokenizer.model_max_length > 16


@pytest.fixture
def small_blocks(tmp_path, monkeypatch):
    """An override that gives a shard's loss several blocks, in the workers of `ddp` too."""
    monkeypatch.setattr(token_loss, "BLOCK_TOKENS", 8)
    (tmp_path / "blocks.py").write_text("from nlpmt.kinds.shared import token_loss\ntoken_loss.BLOCK_TOKENS = 8")
    return f'plugins = ["{tmp_path / "blocks.py"}"]'


@pytest.mark.parametrize(("architecture", "precision"), [("gpt2", "bf16"), ("llama", "fp32")])
@pytest.mark.usefixtures("forked_workers")
def test_with_shards_every_way_gives_the_same_bits(tmp_path, architecture, precision, small_blocks):
    lab = lab_with(tmp_path, architecture, vocab_size=2100)

    def run(name, *overrides):
        recipe = f"shards = 4, batch_size = 8, precision = {precision}, run_name = {name}"
        return left_by(lab, name, lab.run(TASK, JOINT, small_blocks, recipe, *overrides))

    expected = run("single", "strategy = single")
    assert run("dp", "strategy = dp, replicas = 2, batch_size = 2, accumulation_steps = 4") == expected
    assert run("ddp", "strategy = ddp, replicas = 3") == expected
    with support.stopped_at_step(2):
        run("resumed")
    assert run("resumed", "strategy = dp, replicas = 2") == expected


@pytest.mark.usefixtures("forked_workers")
def test_without_shards_replicas_change_only_the_rounding(tmp_path, small_blocks):
    lab = lab_with(tmp_path, "gpt2", vocab_size=2100)
    for strategy, replicas in (("single", 1), ("dp", 3), ("ddp", 2)):
        devices = f"strategy = {strategy}, replicas = {replicas}"
        lab.run(TASK, JOINT, small_blocks, devices, f"optimizer = sgd, lr = 0.1, run_name = {strategy}")
        support.assert_same_tensors(lab.tensors(strategy), lab.tensors("single"), 1e-5)
