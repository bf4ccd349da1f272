"""Runs a published recipe through the command line, and compares its scores with the published ones.

    python benchmark/published.py --data_dir data

Repeating the command resumes it. The exit status is 1 if a score is more than its margin below the published one.
"""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark.common import MAIN, exit_status, hocon, markdown_table, publish, run_python
from nlpmt import RunError

# On dev, from the README of transformers' examples/pytorch/text-classification.
PUBLISHED = {
    "cola": {"mcc": 56.53},
    "sts-b": {"pearsonr": 88.64, "spearmanr": 88.48},
    "mrpc": {"f1": 88.85, "accuracy": 84.07},
    "rte": {"accuracy": 65.70},
}
MARGINS = {"cola": 3, "sts-b": 1, "mrpc": 2, "rte": 3}


def compare(scores: Mapping[str, Mapping[str, float]]) -> tuple[str, list[str]]:
    """A table, and the scores that fall short."""
    rows, short = [], []
    for task, metrics in scores.items():
        for metric, theirs in PUBLISHED[task].items():
            ours = 100 * metrics[metric]
            rows.append([task, metric, f"{ours:.2f}", f"{theirs:.2f}", f"{ours - theirs:+.2f}"])
            short += [f"{task} {metric}"] * (ours < theirs - MARGINS[task])
    return markdown_table(["task", "metric", "nlpmt", "published", "difference"], rows), short


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", default="data")
    parser.add_argument("--tasks", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--overrides", "-o", action="append", default=[])
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/published")
    options = parser.parse_args(argv)
    scores = {}
    for task in options.tasks:
        places = {"project_dir": options.out, "exp_dir": options.out, "run_dir": options.out / task}
        own = hocon(data_dir=options.data_dir, target_tasks=task, run_name=task, **places)
        arguments = [f"--overrides={text}" for text in (own, *options.overrides)]
        recipe = Path(__file__).with_name("published.conf")
        run_python(MAIN, "--config", recipe, *arguments, on_line=lambda _, line: print(line, end="", file=sys.stderr))
        results = json.loads((options.out / task / "results.json").read_text(encoding="utf-8"))
        scores[task] = results["tasks"][task]["val"]["metrics"]
    table, short = compare(scores)
    publish(options.out, "published", [table], {"options": vars(options), "scores": scores})
    if short:
        raise RunError(f"Too far below the published score: {', '.join(short)}.")


if __name__ == "__main__":
    sys.exit(exit_status(main))
