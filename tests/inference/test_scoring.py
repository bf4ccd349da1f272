"""The commands `predict` and `evaluate`."""

import csv
import gzip
import json
import os

import pytest
from sklearn.metrics import accuracy_score

from nlpmt.training import evaluation
from tests import support
from tests.inference.runs import KINDS, snapshot, write_jsonl


@pytest.mark.parametrize("task", KINDS)
def test_a_moved_run_repeats_its_own_lines_and_scores(run, command, task):
    before = snapshot(run.folder)
    for split in ("val", "test"):
        out = command("predict", run.folder, "--task", task, "--input", run.file(split))
        assert out == run.written(task, split).read_text()
    scores = json.loads(command("evaluate", run.folder, "--task", task, "--input", run.file()))
    stored = run.results["tasks"][task]["val"]
    assert (scores["task"], scores["n"], scores["metrics"]) == (task, stored["n"], stored["metrics"])
    assert snapshot(run.folder) == before


def test_several_files_are_scored_as_one(run, command, tmp_path):
    rows = support.read_lines(run.file())
    parts = [write_jsonl(tmp_path / "a.jsonl", rows[:2]), write_jsonl(tmp_path / "b.jsonl", rows[2:5])]
    scores = json.loads(command("evaluate", run.folder, "--task", "moods", "--input", parts[0], "--input", parts[1]))
    predicted = [line["prediction"] for line in run.lines("moods")[:5]]
    assert scores["n"] == 5
    assert scores["metrics"]["accuracy"] == accuracy_score([row["label"] for row in rows[:5]], predicted)


@pytest.mark.parametrize("task", ["lm", "twins"])
def test_stretches_change_nothing(run, predict, monkeypatch, task):
    """Masks are keyed by an example's place in the whole input, and the last stretch is too short to correlate."""
    monkeypatch.setattr(evaluation, "SORTED_BATCHES", 1)
    lines = predict(run.folder, "--task", task, "--input", run.file(), "-o", "batch_size = 3")
    for line, expected in zip(lines, run.lines(task), strict=True):
        value = expected["prediction"]
        assert line == expected | {"prediction": value and pytest.approx(value, rel=1e-4, abs=1e-5)}


@pytest.mark.parametrize("column", ["body", "text"])
def test_a_new_csv_file(run, predict, tmp_path, column):
    expected = run.lines("moods", "test")
    with (tmp_path / "new.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("note", column), *(("a, b", line["text"]) for line in expected)])
    assert predict(run.folder, "--task", "moods", "--input", tmp_path / "new.csv") == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda texts: "\n".join(texts).encode(),
        lambda texts: "\n".join(["body", *texts]).encode(),
        lambda texts: "\r\n".join(["n;body", *(f"1;{text}" for text in texts)]).encode("utf-16"),
        lambda texts: gzip.compress("\n".join(["n\tbody", *(f"1\t{text}" for text in texts)]).encode()),
        lambda texts: "\n".join(json.dumps({"body": text}) for text in texts).encode(),
    ],
)
def test_standard_input(run, predict, make):
    expected = run.lines("moods", "test")
    piped = make([line["text"] for line in expected])
    assert predict(run.folder, "--task", "moods", "--input", "-", stdin=piped) == expected


def test_what_looks_like_a_table_needs_its_header_or_a_format(run, command, predict):
    arguments, piped = (run.folder, "--task", "moods", "--input", "-"), b"good, fine\nbad, poor\n"
    message = command("predict", *arguments, stdin=piped, fails=True)
    assert message.startswith("standard input:1: there is no column 'body'") and "--format" in message
    assert [line["text"] for line in predict(*arguments, "--format", "txt", stdin=piped)] == ["good, fine", "bad, poor"]


def test_truncation_is_reported_on_standard_error(run, command, predict):
    lines = predict(run.folder, "--task", "moods", "--input", "-", stdin=b"good\n" + b"very " * 30)
    assert len(lines) == 2 and "1 of 2 examples were truncated, by max_length = 24" in command.log


def test_output_is_whole_or_untouched(run, command, tmp_path, monkeypatch):
    out, arguments = tmp_path / "out" / "lines.jsonl", ("predict", run.folder, "--task", "moods", "--output")
    assert command(*arguments, out, "--input", run.file()) == ""
    assert out.read_bytes() == run.written("moods").read_bytes()
    monkeypatch.setattr(evaluation, "SORTED_BATCHES", 1)
    bad = write_jsonl(tmp_path / "bad.jsonl", [*support.read_lines(run.file()), {"body": "a", "label": "so-so"}])
    assert "bad.jsonl:8: 'so-so' is not one of" in command(*arguments, out, "--input", bad, fails=True)
    assert out.read_bytes() == run.written("moods").read_bytes() and os.listdir(out.parent) == [out.name]


def test_output_never_replaces_the_input_or_enters_the_run(run, command, tmp_path):
    arguments = ("predict", run.folder, "--task", "moods", "--input", run.file(), "--output")
    (tmp_path / "link.jsonl").symlink_to(run.file())
    before = snapshot(run.inputs)
    assert "is the input" in command(*arguments, tmp_path / "link.jsonl", fails=True)
    assert "lies in the run folder" in command(*arguments, run.folder / "results.json", fails=True)
    assert "is a folder" in command(*arguments, tmp_path, fails=True)
    assert "Cannot write" in command(*arguments, run.file() / "below", fails=True)
    assert snapshot(run.inputs) == before


@pytest.mark.parametrize(
    ("arguments", "piped", "message"),
    [
        (["predict"], b"good", "several tasks. Name one with --task: answers, first"),
        (["predict", "--task", "mod"], b"good", "Did you mean 'moods'?"),
        (["predict", "--task", "moods"], b"", "standard input is empty"),
        (["predict", "--task", "moods", "--input", "nothing.csv"], b"good", "nothing.csv does not exist"),
        (["predict", "--task", "twins"], b'{"body": "good"}', "'other' is missing"),
        (["predict", "--task", "moods"], b'{"body": "a"}\n{"body": "b"}\n{"body"\n', "standard input:3"),
        (["predict", "--task", "moods", "-o", "pool_type = max"], b"good", 'pool_type = "auto"'),
        (["predict", "--task", "moods", "-o", "strategy = ddp"], b"good", "set strategy = dp"),
        (["evaluate", "--task", "moods"], b"good", "standard input:1: there is no label"),
    ],
)
def test_mistakes(run, command, arguments, piped, message):
    assert message in command(*arguments, run.folder, "--input", "-", stdin=piped, fails=True)


def test_other_columns_and_replicas_by_overrides(run, predict, tmp_path):
    expected = run.lines("moods", "test")
    file = support.write_tsv(tmp_path / "new.tsv", ["review"], [[line["text"]] for line in expected])
    overrides = "tasks.moods.text = review, cuda = -1, strategy = dp, replicas = 2"
    support.assert_same_predictions(predict(run.folder, "--task", "moods", "--input", file, "-o", overrides), expected)
