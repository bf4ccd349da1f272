import importlib.util
import json
import subprocess
import sys
from unittest import mock

import pytest
import torch
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from nlpmt import UserError
from nlpmt.training.trainer import Trainer
from nlpmt.training.update import Updater
from tests import support

RUN = """pretrain_tasks = [mood, size], target_tasks = mood, allow_reuse_of_pretraining_parameters = 1
    max_epochs = 1, val_interval = 3, target_train_val_interval = 3, log_interval = 2"""
PLUGIN = """
import json, random
import numpy as np, torch
from nlpmt import Logger, register_logger

@register_logger("notes")
class Notes(Logger):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.note("start", self.run_id, self.settings["lr"])

    def log(self, phase, step, values):
        self.note("log", phase, step, values)
        values.clear()

    def close(self, results):
        self.note("close", results and results.pop("tasks"))

    def note(self, *call):
        draws = torch.rand(1).item(), random.random(), np.random.rand()
        with (self.run_dir / "notes.jsonl").open("a") as file:
            print(json.dumps([*call, draws]), file=file)

for call in ("start", "log", "close"):
    @register_logger(f"fails-{call}")
    class Failing(Logger):
        def __init__(self, *arguments):
            self.fail("start")
        def log(self, *arguments):
            self.fail("log")
        def close(self, results):
            self.fail("close")
        def fail(self, call, first=("start", "log", "close").index(call)):
            if ("start", "log", "close").index(call) >= first:
                raise ConnectionError("no server")
"""


class Crash(BaseException):
    """Stands in for kill -9."""


def crash_and_resume(lab, *overrides):
    """The crash comes after the point of step 4, which the checkpoint of step 3 is half way to."""
    step = Trainer._step

    def crashing(trainer, update):
        if trainer.progress.step == 5:
            raise Crash
        return step(trainer, update)

    with mock.patch.object(Trainer, "_step", crashing), pytest.raises(Crash):
        lab.run(RUN, *overrides)
    assert points(lab)[-1]["step"] == 4
    return lab.run(RUN, *overrides)


def points(lab, run="run"):
    return support.read_lines(lab.run_dir(run) / "curves.jsonl")


def untimed(lines):
    return [{name: value for name, value in line.items() if name != "examples_per_second"} for line in lines]


def curves(lab):
    found = {}
    for point in points(lab):
        phase, step = point.pop("phase"), point.pop("step")
        for name, value in point.items():
            found.setdefault(f"{phase}/{name}", []).append((step, value))
    return found


def test_a_point_has_the_mean_loss_of_its_steps_and_the_rate_and_norm_of_the_last(lab, monkeypatch):
    steps, call, clip = [], Updater.__call__, Updater._clip

    def recorded(updater, *arguments):
        steps.append({})
        [result] = results = call(updater, *arguments)
        steps[-1] |= {"sum": result.loss_sum, "n": result.loss_count, "lr": updater.optimizer.param_groups[0]["lr"]}
        return results

    def measured(updater, gradients):
        steps[-1]["norm"] = torch.cat([gradient.flatten() for gradient in gradients]).double().norm().item()
        return clip(updater, gradients)

    monkeypatch.setattr(Updater, "__call__", recorded)
    monkeypatch.setattr(Updater, "_clip", measured)
    [phase] = lab.run("pretrain_tasks = mood, log_interval = 4, max_grad_norm = 0.01")["phases"]
    found, seconds = [point for point in points(lab) if "lr" in point], 0
    assert [point["step"] for point in found] == [4, 8, 12]
    for point in found:
        own = steps[point["step"] - 4 : point["step"]]
        examples = sum(step["n"] for step in own)
        assert point["loss/mood"] == pytest.approx(sum(step["sum"] for step in own) / examples)
        assert (point["lr"], point["grad_norm"]) == pytest.approx((own[-1]["lr"], own[-1]["norm"]), rel=1e-4)
        seconds += examples / point["examples_per_second"]
    assert seconds == pytest.approx(phase["train_seconds"])


def test_a_resumed_run_gives_each_point_once_and_no_logger_changes_or_ends_it(lab):
    lab.run(RUN, "run_name = unbroken, loggers = []")
    assert not (lab.run_dir("unbroken") / "tensorboard").exists()
    results = crash_and_resume(lab, lab.plugin(PLUGIN), "loggers = [fails-start, fails-log, fails-close, notes]")
    assert untimed(points(lab)) == untimed(points(lab, "unbroken"))
    support.assert_same_tensors(*(lab.tensors(run, "target-mood") for run in ("run", "unbroken")))
    calls = support.read_lines(lab.run_dir() / "notes.jsonl")
    assert [{"phase": call[1], "step": call[2], **call[3]} for call in calls if call[0] == "log"] == points(lab)
    start = ["start", (lab.run_dir() / "run_id.txt").read_text().strip(), 1e-3]
    others = [call[:-1] for call in calls if call[0] != "log"]
    assert others == [start, ["close", None], start, ["close", results["tasks"]]]
    assert len({tuple(call[-1][1:]) for call in calls}) == 1, "each draw from Python and NumPy is undone"
    for call in ("start", "log", "close"):  # once in each command
        assert lab.log().count(f"fails-{call} has failed, and the run goes on without it. ConnectionError") == 2


def test_tensorboard_has_each_point_once_also_for_a_task_in_two_phases(lab):
    with mock.patch.object(Trainer, "_save", side_effect=Crash), pytest.raises(Crash):
        lab.run(RUN, "lr = 0.5")  # another run, which stores nothing and so frees the name
    results = crash_and_resume(lab)
    board, expected = EventMultiplexer().AddRunsFromDirectory(str(lab.run_dir() / "tensorboard")).Reload(), curves(lab)
    assert [step for step, _ in expected["pretrain/lr"]] == [2, 4, 6, 8] and expected["pretrain/lr"][0][1] <= 1e-3
    expected["final"] = [(0, results["tasks"]["mood"]["val"]["metrics"]["loss"])]
    for folder, tag, name in [
        ("pretrain", "loss/size", "pretrain/loss/size"),
        ("pretrain", "lr", "pretrain/lr"),
        ("target-mood", "grad_norm", "target-mood/grad_norm"),
        ("train", "mood/mood_loss", "pretrain/train/mood/loss"),
        ("val", "mood/mood_accuracy", "pretrain/val/mood/accuracy"),
        ("target-mood/val", "mood/mood_loss", "target-mood/val/mood/loss"),
        ("final", "final/val/mood/loss", "final"),
    ]:
        found = [(event.step, event.value) for event in board.Scalars(folder, tag)]
        assert found == [(step, pytest.approx(value)) for step, value in expected[name]]
    [settings] = board.Tensors("settings", "settings")
    assert b"    lr = 0.001\n" in settings.tensor_proto.string_val[0]


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """Neither client may reach beyond this folder."""
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables |= {f"WANDB_{name}_DIR": str(tmp_path / "wandb") for name in ("CACHE", "CONFIG", "DATA")}
    for name, value in (variables | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


def test_wandb_and_mlflow_continue_one_run(lab, offline):
    results = crash_and_resume(lab, "loggers = [wandb, mlflow]")
    expected, loss = curves(lab), results["tasks"]["mood"]["val"]["metrics"]["loss"]
    assert "has failed" not in lab.log()

    client = importlib.import_module("mlflow").MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("lab").experiment_id])
    assert (run.info.run_name, run.info.status, run.data.params["lr"]) == ("run", "FINISHED", "0.001")
    assert run.data.metrics["final/val/mood/loss"] == loss
    for name, curve in expected.items():
        assert sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, name)) == curve

    files = list((lab.run_dir() / "wandb").glob("offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{(lab.run_dir() / 'run_id.txt').read_text().strip()}.wandb"}
    read = [sys.executable, "-m", "wandb", "leet", "inspect", "--json"]
    records = [
        json.loads(line) for file in sorted(files) for line in subprocess.check_output([*read, file]).splitlines()
    ]
    rows = [record["history"]["item"] for record in records if "history" in record]
    for name, curve in expected.items():
        assert [(row[f"{name.split('/')[0]}/step"], row[name]) for row in rows if name in row] == curve
    assert {record["run"]["config"]["update"]["lr"] for record in records if "run" in record} == {1e-3}
    summaries = [record["summary"].get("update", {}) for record in records if "summary" in record]
    assert [summary["final/val/mood/loss"] for summary in summaries if "final/val/mood/loss" in summary] == [loss]


def test_an_unknown_or_missing_logger_is_refused_before_any_work(lab, monkeypatch):
    with pytest.raises(UserError, match=r"no logger 'wand'\. Did you mean 'wandb'"):
        lab.run(RUN, "loggers = wand")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(UserError, match=r'pip install "\.\[mlflow\]"'):
        lab.run(RUN, "loggers = mlflow")
    assert not (lab.folder / "runs/.cache").exists()
