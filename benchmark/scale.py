"""Measures how time and memory grow with the size and number of tasks, on generated data.

    python benchmark/scale.py

The largest needs about 3 GB of disk. Use an otherwise idle machine.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import psutil

from benchmark.common import MAIN, exit_status, hocon, markdown_table, publish, run_python
from nlpmt.config import EncoderOptions
from nlpmt.model.backbone import Backbone

MANY_TASKS = 30
VALIDATED = "***** Step"


def write_pairs(path: Path, count: int, words: Sequence[str]) -> None:
    """Two texts of 4 to 16 words, and a label."""
    rng, vocabulary = np.random.default_rng(0), np.array(words, object)
    with path.open("w", encoding="utf-8") as file:
        file.write("a\tb\tlabel\n")
        for first in range(0, count, 10_000):
            rows = min(10_000, count - first)
            texts, lengths = rng.choice(vocabulary, (rows, 2, 16)).tolist(), rng.integers(4, 17, (rows, 2))
            for number, ((a, b), (in_a, in_b)) in enumerate(zip(texts, lengths.tolist(), strict=True)):
                file.write(f"{' '.join(a[:in_a])}\t{' '.join(b[:in_b])}\t{('no', 'yes')[number % 2]}\n")


def run(options: argparse.Namespace, train: str, steps: int, tasks: int = 1, **more: Any) -> dict[str, float]:
    columns = {"text": "a", "text_b": "b", "label": "label"}
    declared = {"kind": "classification", "train": train, "val": "val.tsv", **columns}
    names, run_dir = [f"t{number}" for number in range(tasks)], options.out / "run"
    places = {"data_dir": options.out, "project_dir": options.out, "run_dir": run_dir}
    shutil.rmtree(run_dir, ignore_errors=True)
    settings = hocon(
        tasks=dict.fromkeys(names, declared), pretrain_tasks=names, max_steps=steps, max_epochs=-1, **places
    )
    private_bytes: list[int] = []

    def measure_workers(pid: int, line: str) -> None:
        if VALIDATED in line:
            private_bytes.extend(
                sum(area.anonymous for area in worker.memory_maps()) for worker in psutil.Process(pid).children()
            )

    model = hocon(input_module=options.model, cuda=-1, val_interval=steps, **more)
    process = run_python(MAIN, "-o", settings, "-o", model, on_line=measure_workers)
    results = json.loads((run_dir / "results.json").read_text(encoding="utf-8"))
    [phase] = results["phases"]
    return {
        "prepared": process.seconds_until("t0 val:") - process.seconds_until("Devices:"),
        "validated": process.seconds_until(VALIDATED),
        "peak": results["peak_memory_bytes"]["host"] / 1e9,
        "step": 1000 * phase["train_seconds"] / phase["steps"],
        "private": max(private_bytes, default=0) / 1e9,
    }


def measure_size(options: argparse.Namespace, pairs: int, words: Sequence[str]) -> dict[str, float]:
    write_pairs(options.out / "train.tsv", pairs, words)
    shutil.rmtree(options.out / ".cache", ignore_errors=True)
    first, second = run(options, "train.tsv", options.steps), run(options, "train.tsv", 1)
    cache_bytes = sum(path.stat().st_size for path in (options.out / ".cache").iterdir())
    ddp = run(options, "train.tsv", 20, strategy="ddp", replicas=2)
    return {
        "Preparation, s": first["prepared"],
        "Preparation, µs a pair": 1e6 * first["prepared"] / pairs,
        "Cache on disk, GB": cache_bytes / 1e9,
        "Peak memory, GB": first["peak"],
        "Step, ms": first["step"],
        "Second start, to the end of step 1, s": second["validated"],
        "Own memory of one of two ddp workers, GB": ddp["private"],
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2", help="small, so that overheads show")
    parser.add_argument("--pairs", nargs="+", type=int, default=[400_000, 4_000_000])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/scale")
    options = parser.parse_args(argv)
    options.out.mkdir(parents=True, exist_ok=True)
    vocabulary = Backbone(EncoderOptions(input_module=options.model)).tokenizer.get_vocab()
    words = sorted(word for word in vocabulary if word.isascii() and word.isalpha())
    write_pairs(options.out / "val.tsv", 32, words)
    write_pairs(options.out / "small.tsv", 1024, words)

    sizes = {f"{pairs:,} pairs": measure_size(options, pairs, words) for pairs in options.pairs}
    variants = {
        "one task": run(options, "small.tsv", options.steps),
        f"{MANY_TASKS} tasks": run(options, "small.tsv", options.steps, MANY_TASKS),
        "one task, frozen encoder": run(options, "small.tsv", options.steps, transfer_paradigm="frozen"),
    }
    shutil.rmtree(options.out / ".cache")
    (options.out / "train.tsv").unlink()
    rows = [[name, *(f"{size[name]:.2f}" for size in sizes.values())] for name in next(iter(sizes.values()))]
    steps = markdown_table(["", *variants], [["Step, ms", *(f"{own['step']:.1f}" for own in variants.values())]])
    publish(options.out, "scale", [markdown_table(["", *sizes], rows), steps], {"sizes": sizes, "variants": variants})


if __name__ == "__main__":
    sys.exit(exit_status(main))
