"""Times a step with each balancer, against the plain sum of the same tasks' gradients.

Each is a run of the command line with `tasks_per_step = all`. They get the same batches, and take turns step by step.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark.common import MAIN, exit_status, hocon, markdown_table, publish
from benchmark.turns import Command, in_turns

PLAIN_SUM = "none"


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", default="data")
    parser.add_argument("--tasks", nargs="+", default=["cola", "mrpc", "rte", "sts-b"])
    parser.add_argument("--balancers", nargs="+", default=["uncertainty", "dwa", "famo", "pcgrad", "cagrad", "upgrad"])
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--batch_size", type=int, default=32, help="of each task")
    parser.add_argument("--max_length", type=int, default=128)
    parser.add_argument("--cuda", type=int, default=0 if torch.cuda.is_available() else -1, help="-1 is the CPU")
    parser.add_argument("--warmup", type=int, default=3, help="untimed steps, at least 1")
    parser.add_argument("--steps", type=int, default=15, help="timed steps")
    parser.add_argument("--overrides", "-o", action="append", default=[], help="further settings for nlpmt")
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/balancers")
    options = parser.parse_args(arguments)
    if min(options.warmup, options.steps) < 1:
        parser.error("--warmup and --steps must be at least 1")
    return options


def command(balancer: str, options: argparse.Namespace, scratch: Path) -> Command:
    steps = options.warmup + options.steps
    settings = hocon(
        **{key: getattr(options, key) for key in ("data_dir", "batch_size", "max_length", "cuda")},
        input_module=options.model,
        pretrain_tasks=options.tasks,
        tasks_per_step="all",
        balancer=None if balancer == PLAIN_SUM else balancer,
        project_dir=options.out,
        run_dir=scratch / balancer,
        max_epochs=None,
        max_steps=steps,
        val_interval=steps,
        val_data_limit=options.batch_size,
        do_full_eval=0,
        plugins=["benchmark.stopwatch"],
    )
    return Command([MAIN, *(f"--overrides={text}" for text in (settings, *options.overrides))], {"TURN_STEPS": "1"})


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_arguments(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.out) as scratch:
        names = dict.fromkeys([PLAIN_SUM, *options.balancers])
        turns = in_turns({name: command(name, options, Path(scratch)) for name in names})
    seconds = {name: own["training"][options.warmup :] for name, own in turns.items()}
    rows = []
    for name, own in seconds.items():
        low, median, high = np.quantile(np.divide(own, seconds[PLAIN_SUM]), (0.25, 0.5, 0.75))
        rows.append((name, f"{np.median(own):.3f}", f"{median:.2f}", f"{low:.2f} to {high:.2f}"))
    about = f"{options.model} on {', '.join(options.tasks)}: medians over {options.steps} steps."
    table = markdown_table(("balancer", "seconds a step", "times the plain sum", "quartiles"), rows)
    publish(options.out, "balancers", [about, table], {"options": vars(options), "seconds": seconds})


if __name__ == "__main__":
    sys.exit(exit_status(main))
