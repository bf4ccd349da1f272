"""`--task`, repeated or as `all`."""

import json
import weakref

import pandas as pd
import pytest

from nlpmt.inference import restore
from nlpmt.training import checkpoints
from tests.inference.runs import KINDS, write_jsonl


@pytest.fixture
def loads(monkeypatch):
    """For each encoder that is built, how many earlier ones are still in memory; and the weight files that are read."""
    found, built = {"alive": [], "read": [], "checksummed": []}, []

    def encoder(*arguments, build=restore.Encoder, **options):
        found["alive"].append(sum(any(own() is not None for own in references) for references in built))
        new = build(*arguments, **options)
        built.append([weakref.ref(parameter) for parameter in new.parameters()])
        return new

    def noting(name, call):
        return lambda path: (found[name].extend([path] * (path.name == "model.safetensors")), call(path))[1]

    monkeypatch.setattr(restore, "Encoder", encoder)
    monkeypatch.setattr(checkpoints, "load_file", noting("read", checkpoints.load_file))
    monkeypatch.setattr(checkpoints, "file_checksum", noting("checksummed", checkpoints.file_checksum))
    return found


def test_all_tasks_read_standard_input_with_one_encoder(run, predict, loads):
    lines = predict(run.folder, "--task", "all", "--input", "-", stdin=run.file().read_bytes())
    assert lines == [{"task": task} | line for task in sorted(KINDS) for line in run.lines(task)]
    assert [len(found) for found in loads.values()] == [1, 1, 1]


def test_a_table_has_columns_for_each_task(run, command, tmp_path):
    tasks = ["--task", "twins", "--task", "moods", "--task", "twins"]
    command("predict", run.folder, *tasks, "--input", run.file("test"), "--output", tmp_path / "out.parquet")
    frame = pd.read_parquet(tmp_path / "out.parquet")
    assert list(frame.columns[5:]) == ["twins_prediction", "moods_prediction", "moods_confidence"]
    for task in ("twins", "moods"):
        assert list(frame[f"{task}_prediction"]) == [line["prediction"] for line in run.lines(task, "test")]


def test_evaluate_gives_scores_by_task(run, command):
    scores = json.loads(command("evaluate", run.folder, "--task", "twins", "--task", "pets", "--input", run.file()))
    assert list(scores) == ["twins", "pets"]
    assert all(own["metrics"] == run.results["tasks"][task]["val"]["metrics"] for task, own in scores.items())


def test_the_labels_of_one_task_do_not_stop_another(run, predict, command):
    piped = b"body,label\ngood film,pos\nbad,neg\n"
    lines = predict(run.folder, "--task", "moods", "--task", "pets", "--input", "-", stdin=piped)
    assert [line["label"] for line in lines] == ["pos", "neg", None, None]
    assert "pets leaves the labels aside" in command.log


def test_input_that_one_task_cannot_read_is_refused_before_any_work(run, command, loads):
    message = command(
        "predict", run.folder, "--task", "moods", "--task", "twins", "--input", "-", stdin=b"a", fails=True
    )
    assert message.startswith("For the task twins: standard input") and not loads["read"]


def test_tasks_that_cut_the_input_differently_share_no_table(run, command, tmp_path):
    file = write_jsonl(tmp_path / "new.jsonl", [{"body": "good", "qas": [{"question": "a"}, {"question": "b"}]}])
    arguments = ("--task", "moods", "--task", "answers", "--input", file, "--output", tmp_path / "out.csv")
    assert "divide the input into different rows" in command("predict", run.folder, *arguments, fails=True)


def test_one_encoder_at_a_time_and_a_task_named_all(lab, predict, request):
    own = 'tasks.all { kind = classification, train = "mood/train.tsv", val = "mood/val.tsv", label = other }'
    lab.run(own, "pretrain_tasks = [all, size], target_tasks = echo, max_steps = 1, echo.max_steps = 1")
    file = write_jsonl(lab.folder / "new.jsonl", [{"text": "good", "text_b": "film"}])
    loads = request.getfixturevalue("loads")
    lines = predict(lab.run_dir(), "--task", "all", "--task", "echo", "--task", "size", "--input", file)
    assert [line["task"] for line in lines] == ["all", "size", "echo"] and loads["alive"] == [0, 0]
    assert ["task" in line for line in predict(lab.run_dir(), "--task", "all", "--input", file)] == [False]
