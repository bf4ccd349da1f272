"""Stores runs of the present format: `python -m tests.compatibility.make_runs`.

Run it once, when `run_files.FORMAT` goes up. The folders of earlier formats stand for what users have on their disks:
they are never made again or edited, and the tests go over all of them.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import nlpmt
from nlpmt import run_files
from nlpmt.runs.entry import load_config
from nlpmt.sweep.cells import Cells
from nlpmt.sweep.driver import Sweep
from nlpmt.training.trainer import Trainer
from tests import support
from tests.inference.runs import record, write_jsonl

# Every kind of head, and both training phases. With `select = last` and this epsilon, another machine's rounding can
# neither pick another checkpoint nor grow.
CONFIG = """\
project_dir = runs, exp_name = stored, data_dir = data, input_module = model, cuda = -1
pretrain_tasks = [moods, twins, pets, pick, words, first, answers, lm], target_tasks = echo
batch_size = 4, max_epochs = 1, max_length = 24, classifier_hid_dim = 4
lr = 0.01, adam_epsilon = 1e-4, select = last

files { train = train.jsonl, val = val.jsonl, text = body }
tasks {
  moods = ${files} { kind = classification, class_weights = balanced }
  twins = ${files} { kind = regression, text_b = other, label = score }
  pets = ${files} { kind = multilabel }
  pick = ${files} { kind = multiple_choice, label = position }
  words = ${files} { kind = tagging, label = tags }
  first = ${files} { kind = span_classification }
  answers = ${files} { kind = extractive_qa }
  lm = ${files} { kind = masked_lm }
  echo = ${files} { kind = classification }
}
"""
STOPPED_AT = 9
LORA = "run_name = lora, pretrain_tasks = none, lora { rank = 2 }"
SWEEP = "pretrain_tasks = none, sweep { grid { lr = [0.02] }, seeds = [1] }"


def write_inputs():
    Path("stored.conf").write_text(CONFIG)
    Path("data").mkdir()
    rows = [record(*pair) for pair in support.sentences(12, "stored")]
    write_jsonl(Path("data/train.jsonl"), rows[:8])
    write_jsonl(Path("data/val.jsonl"), rows[8:])
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 24}
    support.build_model("model", initializer_range=0.3, **sizes)


def run_until_stopped():
    step = Trainer._step

    def stopping(trainer, update):
        loss = step(trainer, update)
        if trainer.progress.step == STOPPED_AT:
            os.kill(os.getpid(), signal.SIGTERM)
        return loss

    with mock.patch.object(Trainer, "_step", stopping), contextlib.suppress(nlpmt.Interrupted):
        nlpmt.run("stored.conf", "run_name = interrupted")


def write_runs():
    nlpmt.run("stored.conf", "run_name = finished")
    nlpmt.run("stored.conf", LORA)
    run_until_stopped()
    finished = nlpmt.load("runs/stored/finished")
    sweep = Sweep(Cells(["stored.conf"], [SWEEP]), dry_run=True)
    expected = {
        "stopped_at": STOPPED_AT,
        "unnamed_run": load_config("stored.conf").run_name,
        "sweep": {"overrides": SWEEP, "run": sweep.runs.add(sweep.planned)[0].name},
        "predictions": {task: finished.predict(task, Path("data/val.jsonl")) for task in finished.tasks},
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def main():
    home = Path(__file__).parent.resolve() / f"format-{run_files.FORMAT}"
    if home.exists():
        sys.exit(f"{home} exists. Stored runs are never made again.")
    # The runs name the folder that they are made in, and TensorBoard's files name the host.
    with (
        tempfile.TemporaryDirectory(prefix="stored-", dir="/tmp") as scratch,
        contextlib.chdir(scratch),
        mock.patch("socket.gethostname", return_value="host"),
    ):
        write_inputs()
        write_runs()
        shutil.copytree(scratch, home, ignore=shutil.ignore_patterns(".cache"), copy_function=shutil.copyfile)
    home.chmod(0o755)


if __name__ == "__main__":
    main()
