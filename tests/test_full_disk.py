"""The kernel's limit on the size of a file stands in for a full disk: a write fails in the same way, half done."""

import re
import resource
from contextlib import ExitStack
from functools import partial

import pytest

from nlpmt import RunError, cli, process_state
from nlpmt.training.loggers.tensorboard import TensorBoardLogger
from nlpmt.training.trainer import Trainer
from tests import support

RUN = "pretrain_tasks = mood, max_epochs = 1, val_interval = 3"


def files_of_at_most(size):
    get, put = (partial(function, resource.RLIMIT_FSIZE) for function in (resource.getrlimit, resource.setrlimit))
    return process_state.restored(get, put, (size, get()[1]))


def the_one_message(capsys):
    """The file that it names."""
    out, errors = capsys.readouterr()
    assert "Traceback" not in out + errors and errors.count("Error") == 1
    return re.fullmatch(r"Error: Cannot write (\S+): File too large\. .*make room.*", errors.splitlines()[-1])[1]


def test_at_each_stage_of_a_run_and_in_export_and_predict(lab, capsys, monkeypatch):
    quiet = 'local_log_path = "/dev/null"'
    for size, place in ((1_000, r"runs/\.cache/mood-train-\w+\.arrow"), (50_000, "checkpoints/pretrain/step-00000003")):
        with files_of_at_most(size):
            assert cli.main(lab.arguments(RUN, quiet)) == 1
        assert re.search(f"{place}$", the_one_message(capsys))

    for interval, file in ((1, "curves.jsonl"), (99, "metrics.jsonl")):
        with ExitStack() as stack, monkeypatch.context() as patched:

            def filling(trainer, update, step=Trainer._step, stack=stack):
                if trainer.progress.step == 4:
                    stack.enter_context(files_of_at_most((lab.run_dir() / "metrics.jsonl").stat().st_size + 20))
                return step(trainer, update)

            patched.setattr(Trainer, "_step", filling)
            with pytest.raises(RunError, match=f"Cannot write {lab.run_dir() / file}: File too large"):
                lab.run(RUN, quiet, f"log_interval = {interval}")
    lab.run(RUN)
    lab.run(RUN, "run_name = unbroken")
    support.assert_same_tensors(lab.tensors(), lab.tensors("unbroken"))
    assert len({(lab.run_dir(run) / "metrics.jsonl").read_text() for run in ("run", "unbroken")}) == 1

    capsys.readouterr()
    with files_of_at_most(50_000):
        assert cli.main(["export", str(lab.run_dir()), "--to", str(lab.folder / "export")]) == 1
    assert the_one_message(capsys) == str(lab.folder / "export") and not list(lab.folder.glob("*export*"))

    (texts := lab.folder / "texts.txt").write_text("good\n" * 2000)
    output = lab.folder / "predictions.jsonl"
    with files_of_at_most(200_000):  # enough for a stretch of the tokenised input
        assert cli.main(["predict", str(lab.run_dir()), "--input", str(texts), "--output", str(output)]) == 1
    assert the_one_message(capsys) == str(output) and not list(lab.folder.glob("*predictions*"))


def test_tensorboard_names_its_file_for_the_warning(tmp_path):
    logger = TensorBoardLogger(tmp_path, "id", {})
    with files_of_at_most(10), pytest.raises(RunError, match=r"Cannot write \S+/tensorboard/pretrain/events\.out"):
        logger.log("pretrain", 10, {"lr": 0.1})
