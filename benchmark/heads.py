"""Measures the training speed of three heads on one table, against one head and against three separate tasks.

    python benchmark/heads.py

The table has generated texts, two columns of classes, and one of numbers of which a third is blank. The three runs take
short turns, so that a machine whose speed drifts slows all alike.
"""

import argparse
import csv
import random
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark import generated
from benchmark.common import MAIN, exit_status, hocon, markdown_table, publish
from benchmark.turns import Command, in_turns
from nlpmt.config import EncoderOptions
from nlpmt.model import Backbone

HEADS = {
    "topic": {"kind": "classification", "label": "topic"},
    "urgent": {"kind": "classification", "label": "urgent"},
    "minutes": {"kind": "regression", "label": "minutes"},
}
ONE, THREE, APART = "One head", "Three heads", "Three separate tasks"
TURN_STEPS = 3  # so that the rows of a turn, less a third, are whole batches


def write_table(path: Path, rows: int, options: argparse.Namespace) -> None:
    chance, tokenizer = random.Random(0), Backbone(EncoderOptions(input_module=options.model)).tokenizer
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["body", *HEADS])
        for number, example in enumerate(generated.examples(options.lengths, rows, tokenizer)):
            text = " ".join(filter(None, (example.text, example.text_b)))
            writer.writerow([text, chance.randrange(10), example.label, chance.random() if number % 3 else ""])


def commands(folder: Path, options: argparse.Namespace) -> dict[str, Command]:
    """In each turn, each run gets through the same number of the table's rows."""
    table = {"train": "train.csv", "val": "val.csv", "text": "body"}
    apart = {name: table | head | {"missing_labels": [""]} for name, head in HEADS.items()}
    sides: dict[str, tuple[dict[str, Any], int]] = {
        ONE: ({"topic": apart["topic"]}, TURN_STEPS),
        THREE: ({"tickets": table | {"heads": HEADS}}, TURN_STEPS),
        APART: (apart, 3 * TURN_STEPS - TURN_STEPS // 3),
    }
    found = {}
    for name, (tasks, steps) in sides.items():
        settings = hocon(
            tasks=tasks,
            pretrain_tasks=list(tasks),
            **dict.fromkeys(("data_dir", "project_dir"), folder),
            run_dir=folder / name,
            input_module=options.model,
            batch_size=options.batch_size,
            cuda=options.cuda,
            max_epochs=1 + options.epochs,
            val_interval=10**9,
            do_full_eval=False,
            plugins=["benchmark.stopwatch"],
        )
        found[name] = Command([MAIN, f"--overrides={settings}"], {"TURN_STEPS": str(steps)})
    return found


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--lengths", default="sts-b", help=f"those of {', '.join(generated.LENGTHS)}, or one number")
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--turns", type=int, default=10, help=f"in an epoch, of {TURN_STEPS} batches each")
    parser.add_argument("--epochs", type=int, default=3, help="timed, after one to warm up")
    parser.add_argument("--cuda", type=int, default=-1)
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/heads")
    options = parser.parse_args(argv)
    if min(options.batch_size, options.turns, options.epochs) < 1:
        parser.error("--batch_size, --turns and --epochs must be 1 or more")
    options.out.mkdir(parents=True, exist_ok=True)
    rows = options.turns * TURN_STEPS * options.batch_size
    with tempfile.TemporaryDirectory(dir=options.out) as scratch:
        write_table(Path(scratch, "train.csv"), rows, options)
        write_table(Path(scratch, "val.csv"), 3, options)
        seconds = {name: own["training"] for name, own in in_turns(commands(Path(scratch), options)).items()}
    speeds = {name: options.epochs * rows / sum(own[options.turns :]) for name, own in seconds.items()}
    table = [[name, f"{speed:,.0f}", f"{speeds[THREE] / speed:.2f}"] for name, speed in speeds.items()]
    header = ["Run", "Rows of the table per second", "Three heads are this many times as fast"]
    publish(options.out, "heads", [markdown_table(header, table)], {"options": vars(options), "seconds": seconds})


if __name__ == "__main__":
    sys.exit(exit_status(main))
