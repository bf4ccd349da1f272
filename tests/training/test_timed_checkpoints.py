import itertools
import shutil
from types import SimpleNamespace

import pytest

from nlpmt.training import trainer
from nlpmt.training.checkpoints import CheckpointStore
from tests import support

RUN = "pretrain_tasks = [mood, size], max_epochs = 1, val_interval = 4, log_interval = 3"
ALWAYS = "checkpoint_minutes = 1e-12"


@pytest.fixture
def saves(monkeypatch):
    """The step of each checkpoint that is written, and whether it has been validated."""
    made, save = [], CheckpointStore.save

    def recorded(store, state, *tensors):
        step, validations = state["progress"]["step"], state["progress"]["validations"]
        made.append((step, step in (entry[0] for entry in validations)))
        save(store, state, *tensors)

    monkeypatch.setattr(CheckpointStore, "save", recorded)
    return made


def assert_same_run(lab, run):
    for file in ("model", "optimizer"):
        support.assert_same_tensors(lab.tensors(run, file=file), lab.tensors("unbroken", file=file))
    assert len({(lab.run_dir(name) / "metrics.jsonl").read_text() for name in (run, "unbroken")}) == 1
    assert lab.store(run).steps() == lab.store("unbroken").steps()


@pytest.mark.parametrize("settings", ["precision = fp16", "keep_all_checkpoints = 1"])
def test_they_change_nothing_and_each_resumes_to_the_same_end(settings, lab, saves, monkeypatch):
    lab.run(RUN, settings, "run_name = unbroken")
    assert saves == [(4, True), (8, True), (9, True)]
    prune = CheckpointStore.prune

    def copying(store, keep_last):
        prune(store, keep_last)
        assert (selected := store.selected()) is None or selected.folder.exists()
        if saves[-1] in ((2, False), (4, False), (7, False)):  # as a kill at this moment would leave it
            shutil.copytree(lab.run_dir(), lab.run_dir(f"at-{saves[-1][0]}"))

    with monkeypatch.context() as patched:
        patched.setattr(CheckpointStore, "prune", copying)
        lab.run(RUN, settings, ALWAYS)
    assert [step for step, validated in saves if not validated] == list(range(1, 10))
    assert_same_run(lab, "run")
    for step in (2, 4, 7):
        lab.run(RUN, settings, f"run_name = at-{step}")
        assert f"Resuming pretrain at step {step}." in lab.log(f"at-{step}")
        assert_same_run(lab, f"at-{step}")


def test_the_clock_starts_anew_at_each_save_and_also_runs_in_a_validation(lab, saves, monkeypatch):
    # A minute passes at each look at the clock: one before each step or validation, and one before each of its passes.
    clock = SimpleNamespace(monotonic=itertools.count(0, 60).__next__, perf_counter=trainer.time.perf_counter)
    monkeypatch.setattr(trainer, "time", clock)
    lab.run("pretrain_tasks = mood, max_steps = 10, val_interval = 5, val_data_limit = 1, checkpoint_minutes = 3.5")
    assert saves == [(3, False), (5, True), (8, False), (10, True)]
    saves.clear()
    lab.run("run_name = b, pretrain_tasks = mood, max_steps = 2, val_data_limit = 1, checkpoint_minutes = 3.5")
    assert saves == [(2, False), (2, True)]
