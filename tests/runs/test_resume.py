import errno
import json
import os
import shutil
import signal

import pytest
from filelock import FileLock

from nlpmt import Interrupted, RunError, UserError, cli, storage
from nlpmt.training import checkpoints, trainer
from tests import support

RUN = """pretrain_tasks = [mood, size], target_tasks = echo, max_epochs = 1
    val_interval = 3, target_train_val_interval = 2"""
STEPS = 9 + 4


class Crash(BaseException):
    """Stands in for kill -9."""


@pytest.fixture
def steps(monkeypatch):
    """The updates made, with their rates; `steps.then` is called after each."""

    class Log(list):
        then = staticmethod(lambda: None)

    made, step = Log(), trainer.Trainer._step

    def recorded(self, update):
        loss = step(self, update)
        [part] = update
        made.append((part.task, part.positions.tolist(), self.updater.optimizer.param_groups[0]["lr"]))
        made.then()
        return loss

    monkeypatch.setattr(trainer.Trainer, "_step", recorded)
    return made


def validations(lab, run):
    """All of metrics.jsonl, in which each validation must have training scores to compare."""
    lines = support.read_lines(lab.run_dir(run) / "metrics.jsonl")
    assert lines and all(any("train" in task for task in line["tasks"].values()) for line in lines)
    return lines


def assert_same_run(lab, first="run", second="unbroken"):
    for phase in ("pretrain", "target-echo"):
        for file in ("model", "optimizer"):
            support.assert_same_tensors(lab.tensors(first, phase, file), lab.tensors(second, phase, file))
    assert lab.predictions("echo", first) == lab.predictions("echo", second)
    assert validations(lab, first) == validations(lab, second)


@pytest.mark.parametrize(
    "settings", ["", "optimizer = bert_adam, lr_patience = 0, patience = 5", "split_invariant = 0", "precision = fp16"]
)
def test_stopping_after_every_step_changes_nothing(settings, lab, steps):
    lab.run(RUN, settings, "run_name = unbroken")
    expected = list(steps)
    steps.clear()
    steps.then = lambda: os.kill(os.getpid(), signal.SIGTERM)
    for _ in range(STEPS):
        with pytest.raises(Interrupted):
            lab.run(RUN, settings)
        assert not (lab.run_dir() / "results.json").exists()
    lab.run(RUN, settings)
    assert steps == expected and len(steps) == STEPS
    assert_same_run(lab)


def test_a_crash_at_any_write_changes_nothing(lab, monkeypatch):
    """Every attempt gets one synced file further than it needs to repeat itself, and nothing is cleaned up."""
    lab.run(RUN, "run_name = unbroken")
    sync, remove, state = storage._sync, storage.remove, {"left": 0}

    def failing_sync(path):
        state["left"] -= 1
        if state["left"] < 0:
            raise Crash
        sync(path)

    monkeypatch.setattr(storage, "_sync", failing_sync)
    monkeypatch.setattr(storage, "remove", lambda path: state["left"] < 0 or remove(path))
    for allowed in range(1, 99):
        state["left"] = allowed
        try:
            lab.run(RUN)
            break
        except Crash:
            continue
    assert allowed > 12
    assert_same_run(lab)
    assert len((lab.run_dir().parent / "results.tsv").read_text().splitlines()) == 2


def crash_after(lab, steps, count, *overrides):
    def crash():
        if len(steps) == count:
            raise Crash

    steps.clear()
    steps.then = crash
    with pytest.raises(Crash):
        lab.run(RUN, *overrides)
    steps.clear()
    steps.then = lambda: None


@pytest.mark.parametrize("file", ["model.safetensors", "optimizer.safetensors", "state.json", "manifest.json"])
def test_a_damaged_checkpoint_falls_back_on_the_one_before(file, lab, steps):
    lab.run(RUN, "select = last, run_name = unbroken")
    crash_after(lab, steps, 7, "select = last")
    newest = lab.store().at(6).folder / file
    os.truncate(newest, newest.stat().st_size // 2)
    lab.run(RUN, "select = last")
    assert len(steps) == STEPS - 3
    assert "is damaged" in lab.log() and (lab.store().folder / "damaged-step-00000006" / file).exists()
    assert_same_run(lab)


def test_a_full_disk_loses_nothing(lab, steps, monkeypatch):
    lab.run(RUN, "run_name = unbroken")
    crash_after(lab, steps, 4)

    def full(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(checkpoints, "save_file", full)
        with pytest.raises(RunError, match=r"No space left.*intact"):
            lab.run(RUN)
    assert [path.name for path in lab.store().folder.iterdir()] == ["step-00000003"]
    lab.run(RUN)
    assert_same_run(lab)


def test_a_finished_run_trains_nothing_even_when_more_is_written(lab, steps):
    first = lab.run(RUN)
    assert lab.run(RUN) == first == json.loads((lab.run_dir() / "results.json").read_text())
    again = lab.run(RUN, 'write_preds = "train,val"')
    assert again["tasks"]["echo"]["val"]["metrics"] == first["tasks"]["echo"]["val"]["metrics"]
    assert len(lab.predictions("echo", split="train")) == 14 and len(steps) == STEPS
    assert len((lab.run_dir().parent / "results.tsv").read_text().splitlines()) == 1


def test_deleted_checkpoints_are_not_trained_again(lab, steps):
    first = lab.run(RUN, "delete_checkpoints_when_done = 1")
    assert not (lab.run_dir() / "checkpoints").exists()
    assert lab.run(RUN, "delete_checkpoints_when_done = 1") == first and len(steps) == STEPS
    with pytest.raises(UserError, match="checkpoints were deleted"):
        lab.run(RUN, 'write_preds = "train,val"')


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ("lr = 2e-3", "lr: was 0.001, now 0.002"),
        ("batch_size = 8", "was 4, now 8"),
        ("random_seed = 1", "was 1234, now 1"),
    ],
)
def test_a_changed_setting_is_refused_and_shown(change, shown, lab, steps):
    crash_after(lab, steps, 4)
    before = (lab.run_dir() / "params.conf").read_text()
    with pytest.raises(UserError, match=f"(?s){shown}.*keep_heads = 1.*load_pretrain_checkpoint"):
        lab.run(RUN, change)
    assert (lab.run_dir() / "params.conf").read_text() == before


def test_changed_data_or_weights_are_refused(lab, tiny_model):
    model = f'input_module = "{shutil.copytree(tiny_model(), lab.folder / "model")}"'
    lab.run(RUN, model)
    file = lab.data / "size/val.tsv"
    original = file.read_text()
    file.write_text(original.replace("pos", "pas", 1))
    with pytest.raises(UserError, match="size val examples: was"):
        lab.run(RUN, model)
    file.write_text(original)
    support.build_model(lab.folder / "model", initializer_range=0.2)
    with pytest.raises(UserError, match="the weights of input_module: was"):
        lab.run(RUN, model)


def test_a_model_folder_may_move_if_its_weights_are_the_same(lab, steps, tiny_model):
    lab.run(RUN, "run_name = unbroken")
    model, other = shutil.copytree(tiny_model(), lab.folder / "model"), lab.folder / "other"
    crash_after(lab, steps, 4, f'input_module = "{model}"')
    with pytest.raises(UserError, match="input_module: was"):  # while the first is still there, it is another model
        lab.run(RUN)
    moved = model.rename(lab.folder / "moved")
    with pytest.raises(UserError, match="the weights of input_module: was"):
        lab.run(RUN, f'input_module = "{support.build_model(other, initializer_range=0.2)}"')
    lab.run(RUN, f'input_module = "{moved}"')
    assert len(steps) == STEPS - 3
    assert_same_run(lab)


def test_what_may_change_changes_only_rounding(lab, steps):
    lab.run(RUN, "run_name = unbroken")
    crash_after(lab, steps, 4)
    moved = shutil.move(lab.data, lab.folder / "moved")
    split = "batch_size = 1, accumulation_steps = 4, strategy = dp, replicas = 2"
    lab.run(RUN, f'data_dir = "{moved}", packing = off, gradient_checkpointing = 1', split)
    support.assert_same_predictions(lab.predictions("echo"), lab.predictions("echo", "unbroken"))
    support.assert_same_predictions(validations(lab, "run"), validations(lab, "unbroken"))


def test_a_change_of_precision_is_allowed_with_a_warning(lab, steps):
    crash_after(lab, steps, 4)
    lab.run(RUN, "precision = bf16")
    assert "began in fp32 and goes on in bf16" in lab.log()


def test_a_run_that_stored_nothing_frees_its_name(lab, steps):
    crash_after(lab, steps, 1)
    assert lab.run(RUN, "lr = 2e-3")["phases"][0]["steps"] == 9


def test_a_drawn_seed_is_recorded_and_kept(lab, steps):
    crash_after(lab, steps, 4, "random_seed = -1")
    seed = lab.run(RUN, "random_seed = -1")["setup"]["seed"]
    assert 1 <= seed <= 10000 and f"random_seed = {seed}\n" in (lab.run_dir() / "params.conf").read_text()
    lab.run(RUN, f"random_seed = {seed}, run_name = unbroken")
    assert_same_run(lab)


def test_load_model_0_overwrites_nothing(lab, steps):
    crash_after(lab, steps, 4)
    with pytest.raises(UserError, match="load_model = 0"):
        lab.run(RUN, "load_model = 0")
    assert lab.store().steps() == [3]


def test_two_processes_cannot_share_a_folder(lab, capsys):
    lab.run_dir().mkdir(parents=True)
    with FileLock(lab.run_dir() / ".lock"):
        assert cli.main(lab.arguments(RUN)) == 2
    assert "Another process is running" in capsys.readouterr().err
