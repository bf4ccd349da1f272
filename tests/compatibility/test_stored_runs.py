"""What an earlier release stored opens whole. If one of these fails, mend the product and not the stored files."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import nlpmt
from nlpmt import cli
from nlpmt.runs.entry import load_config
from nlpmt.sweep.driver import sweep
from nlpmt.training.trainer import Trainer
from tests import support
from tests.compatibility.make_runs import LORA

VAL = Path("data/val.jsonl")
TOLERANCE = 1e-3  # room for other processors and libraries; wrong masks in one step move a weight by 7e-3


@pytest.fixture
def expected(stored):
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def steps(monkeypatch):
    """The phase and the number of each step that is trained."""
    made, step = [], Trainer._step

    def recorded(trainer, update):
        made.append((trainer.phase.name, trainer.progress.step + 1))
        return step(trainer, update)

    monkeypatch.setattr(Trainer, "_step", recorded)
    return made


def lines(run):
    return support.read_lines(run / "predictions/echo_val.jsonl")


def results(run):
    return json.loads((run / "results.json").read_text())


def last_weights(run, phase):
    return load_file(max(run.glob(f"checkpoints/{phase}/step-*")) / "model.safetensors")


def assert_close(first, second):
    support.assert_same_predictions(first, second, TOLERANCE)


def test_every_kind_of_task_predicts_as_it_did(stored, expected):
    shutil.rmtree("model")
    run = nlpmt.load(stored / "finished")
    assert_close({task: run.predict(task, VAL) for task in run.tasks}, expected["predictions"])


@pytest.mark.parametrize("name", ["finished", "lora"])
def test_a_run_gives_its_own_lines_and_scores(name, stored):
    shutil.rmtree("model")
    run = nlpmt.load(stored / name)
    assert_close(run.predict("echo", VAL), lines(stored / name))
    assert_close(run.evaluate("echo", VAL)["metrics"], results(stored / name)["tasks"]["echo"]["val"]["metrics"])


def test_a_key_that_a_run_does_not_record_had_its_default(stored):
    assert "label_scale" not in (stored / "finished/run.json").read_text()
    message = "trained with (twins.)?label_scale = 1,"
    with pytest.raises(nlpmt.UserError, match=message):
        nlpmt.load(stored / "finished", overrides="twins.label_scale = 10")
    scoring = "run_name = other, pretrain_tasks = none, target_tasks = twins, do_target_task_training = 0"
    with pytest.raises(nlpmt.UserError, match=message):
        nlpmt.run("stored.conf", [scoring, f'load_eval_checkpoint = "{stored}/finished", label_scale = 10'])


@pytest.mark.parametrize("name", ["finished", "lora"])
def test_a_run_exports(name, stored):
    assert cli.main(["export", str(stored / name), "--task", "echo", "--to", "exported"]) == 0
    model = transformers.AutoModelForSequenceClassification.from_pretrained("exported").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained("exported")
    for line in lines(stored / name):
        with torch.no_grad():
            [found] = model(**tokenizer(line["text"], return_tensors="pt")).logits.softmax(-1).tolist()
        assert_close({model.config.id2label[i]: share for i, share in enumerate(found)}, line["probabilities"])


@pytest.mark.parametrize(
    "loading",
    [
        "load_target_train_checkpoint = runs/stored/finished",
        "load_eval_checkpoint = runs/stored/finished, do_target_task_training = 0",
    ],
)
def test_another_run_loads_its_checkpoints(loading, stored):
    nlpmt.run("stored.conf", ["run_name = child, do_pretrain = 0", loading])
    assert_close(lines(stored / "child"), lines(stored / "finished"))


def test_a_report_counts_the_finished_runs_and_lists_the_other(stored):
    assert cli.main(["report", str(stored), "--to", "out"]) == 0
    rows = list(csv.DictReader(Path("out/report-runs.csv").read_text().splitlines()))
    states = {row["run"]: row["state"] for row in rows}
    assert states == {"finished": "counted", "lora": "counted", "interrupted": "unfinished"}
    scores = {row["metric"]: float(row["value"]) for row in rows if row["run"] == "finished"}
    assert scores == results(stored / "finished")["tasks"]["echo"]["val"]["metrics"]
    assert "not checked" not in Path("out/report.md").read_text()


@pytest.mark.parametrize(("name", "overrides"), [("finished", "run_name = finished"), ("lora", LORA)])
def test_a_finished_run_is_not_trained_again(name, overrides, stored, steps):
    before = results(stored / name)
    again = nlpmt.run("stored.conf", overrides)
    assert not steps and again["phases"] == before["phases"]
    assert_close(again["tasks"]["echo"]["val"]["metrics"], before["tasks"]["echo"]["val"]["metrics"])


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("stored.conf", "run_name = interrupted"),
        ("runs/stored/interrupted/params.conf", "project_dir = runs, data_dir = data"),
    ],
)
def test_an_interrupted_run_goes_on_from_its_step_to_the_same_end(config, overrides, stored, expected, steps):
    nlpmt.run(config, overrides)
    phases = results(stored / "finished")["phases"]
    whole = [(phase["name"], step + 1) for phase in phases for step in range(phase["steps"])]
    assert steps == whole[expected["stopped_at"] :]
    for phase in phases:
        resumed, unbroken = (last_weights(stored / name, phase["name"]) for name in ("interrupted", "finished"))
        support.assert_same_tensors(resumed, unbroken, TOLERANCE)
    assert_close(lines(stored / "interrupted"), lines(stored / "finished"))


def test_unnamed_runs_and_sweeps_look_for_their_runs_under_the_same_names(expected):
    assert load_config("stored.conf").run_name == expected["unnamed_run"]
    [run] = sweep(["stored.conf"], [expected["sweep"]["overrides"]], dry_run=True)
    assert run.name == expected["sweep"]["run"]
