"""Checks that the devices do not change a run: trains each task in each mode, and compares the predictions.

    python benchmark/parity.py --config benchmark/parity.conf --tasks mrpc rte --modes single dp:2 ddp:2

The exit status is 1 if a run fails, a metric leaves its range, or a mode differs from the first by more than the
tolerance. With `shards` there is no tolerance: the hashes of the weights, the bytes of the predictions and all scores
must be equal. Repeating the command skips the cells that are finished.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import nlpmt
from benchmark.common import describe_hardware, escaped
from benchmark.modes import run_in_mode
from nlpmt.catalogue import task_names
from nlpmt.hashing import digest, file_digest
from nlpmt.run_files import HASH_SHOWN, METRICS, predictions_file
from nlpmt.runs.entry import load_config

# Kept apart from the tasks' own declarations, so that a plugin's scores are checked too.
RANGES = {
    r"(^|_)(acc|accuracy|f1|precision|recall|em|avg|exact_match)($|_)": (0.0, 1.0),
    r"(^|_)(mcc|corr|pearsonr|spearmanr|gender_parity)$": (-1.0, 1.0),
    r"loss|mse|mae|perplexity": (0.0, float("inf")),
}
INPUTS = ("idx", "label", "text", "text_b", "choices", "spans", "group", "meta")  # the other fields are model outputs


@dataclass
class Cell:
    """One task, trained with one seed in one mode."""

    task: str
    seed: int
    mode: str
    metric: str = ""
    score: float | None = None
    n: int = 0
    steps: int = 0
    examples_per_second: float = 0.0
    distinct: int = 0  # predictions; one would mean that the model learnt nothing to compare
    differing: int = 0
    ties: int = 0  # differing predictions whose probabilities are all within the tolerance
    gap: float = 0.0
    shards: int | None = None
    hashes: dict[str, str] = field(default_factory=dict)  # of the weights, the predictions and the scores
    problems: list[str] = field(default_factory=list)


def plan_runs(options: argparse.Namespace) -> Iterator[tuple[list[str], str]]:
    """Each run's scored tasks and their overrides. `a+b` trains jointly; a diagnostic joins its head's task."""
    entries: list[list[str]] = []
    for entry in options.tasks:
        config = load_config(options.config, [*options.overrides, _task_lists(entry.split("+"), scoring=True)])
        entries += [list(config.target_tasks)] if "+" in entry else [[name] for name in config.target_tasks]
    names = task_names(config.declarations)
    runs: dict[tuple[str, ...], set[str]] = {}
    for entry in entries:
        trained = tuple(sorted({names.lenders.get(name, name) for name in entry}))
        runs.setdefault(trained, set(trained)).update(entry)
    for trained, scored in runs.items():
        yield sorted(scored), _task_lists(sorted(scored), trained if len(trained) > 1 else ())


def _task_lists(scored: Sequence[str], joint: Sequence[str] = (), scoring: bool = False) -> str:
    """Overrides for the task lists. With `scoring`, any task is valid, even a diagnostic without its head's task."""
    text = f"target_tasks = {json.dumps(list(scored))}, pretrain_tasks = {json.dumps(list(joint))}"
    switches = f"do_pretrain = {int(bool(joint))}, do_target_task_training = {int(not joint and not scoring)}"
    return f"{text}, {switches}, do_full_eval = 1" + (", load_eval_checkpoint = unread" if scoring else "")


def run_cells(options: argparse.Namespace, tasks: Sequence[str], lists: str, seed: int) -> list[Cell]:
    cells = []
    reference: dict[str, tuple[Cell, list[Any]]] = {}
    for mode in options.modes:
        name = re.sub(r"[^\w.+=-]+", "_", f"{'+'.join(tasks)[:100]}-seed{seed}-{mode}")
        place = f"project_dir = {json.dumps(str(options.out))}, exp_name = cells, run_name = {json.dumps(name)}"
        written = f"random_seed = {seed}, write_preds = val, delete_checkpoints_when_done = 1"
        run_dir = options.out / "cells" / name
        try:
            results = run_in_mode(mode, options.config, [*options.overrides, lists, place, written], run_dir)
        except nlpmt.RunError as error:
            cells += [Cell(task, seed, mode, problems=[f"the run failed: {error}"]) for task in tasks]
            continue
        for task in tasks:
            path = run_dir / predictions_file(task, "val")
            lines = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
            cell = read_cell(Cell(task, seed, mode), results, lines)
            cell.hashes = {
                "weights": results["scored_with"][task].get("weights_sha256", ""),
                "predictions": file_digest(path),
                "scores": digest(results["tasks"][task]["val"]["metrics"], file_digest(run_dir / METRICS)),
            }
            first, expected = reference.setdefault(task, (cell, lines))
            compare(cell, lines, first, expected, options.tolerance)
            if cell.shards and cell.shards == first.shards:
                unequal = [what for what, found in cell.hashes.items() if found != first.hashes[what]]
                cell.problems += [f"its {what} do not have the bits of {first.mode}" for what in unequal]
            cells.append(cell)
    return cells


def read_cell(cell: Cell, results: Mapping[str, Any], lines: Sequence[Mapping[str, Any]]) -> Cell:
    scored, [phase] = results["tasks"][cell.task]["val"], results["phases"]
    cell.metric = results["scored_with"][cell.task]["val_metric"]
    cell.score, cell.n, cell.steps = scored["metrics"][cell.metric], scored["n"], phase["steps"]
    cell.examples_per_second = phase["examples"] / phase["train_seconds"]
    cell.shards = results["setup"].get("shards")
    cell.distinct = len({json.dumps(line["prediction"]) for line in lines})
    for name, value in scored["metrics"].items():
        for pattern, (low, high) in RANGES.items():
            if "__" not in name and re.search(pattern, name) and not low <= value <= high:
                cell.problems.append(f"{name} = {value} is outside {low} to {high}")
    return cell


def compare(cell: Cell, lines: Sequence[Any], first: Cell, expected: Sequence[Any], tolerance: float) -> None:
    if cell.n != first.n or [line["idx"] for line in lines] != [line["idx"] for line in expected]:
        cell.problems.append(f"it scored other examples than {first.mode}")
        return
    for line, other in zip(lines, expected, strict=True):
        ours, theirs = (list(_floats({k: v for k, v in each.items() if k not in INPUTS})) for each in (line, other))
        gap = max((abs(a - b) for a, b in zip(ours, theirs, strict=False)), default=0.0)
        cell.gap = max(cell.gap, gap)
        is_number = isinstance(line["prediction"], float)
        if gap > tolerance if is_number else line["prediction"] != other["prediction"]:
            cell.differing += 1
            cell.ties += bool(ours) and gap <= tolerance
    if cell.differing > cell.ties:
        cell.problems.append(f"{cell.differing - cell.ties} predictions differ from those of {first.mode}")
    if cell.gap > tolerance:
        cell.problems.append(f"outputs are up to {cell.gap:.1e} from those of {first.mode}")
    assert cell.score is not None and first.score is not None
    if not cell.differing and abs(cell.score - first.score) > 10 * tolerance * max(1.0, abs(first.score)):
        cell.problems.append(f"the same predictions score {cell.score}, and {first.score} under {first.mode}")


def _floats(value: Any) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _floats(item)


def markdown(cells: Sequence[Cell], modes: Sequence[str], hardware: str) -> str:
    def text(cell: Cell) -> str:
        if cell.score is None:
            return "**failed**"
        against = f"{cell.differing}{f' ({cell.ties} tied)' if cell.ties else ''} · {cell.gap:.0e}"
        parts = [f"{cell.score:.4f}", *[against] * (cell.mode != modes[0] and (cell.gap > 0 or not cell.shards))]
        parts += [cell.hashes["weights"][:HASH_SHOWN]] if cell.shards else []
        parts.append(f"{cell.examples_per_second:.0f}/s")
        return f"**{' · '.join(parts)}**" if cell.problems else " · ".join(parts)

    rows = [["task", "seed", "metric", "steps", "n", "distinct", *map(escaped, modes)], ["---"] * (6 + len(modes))]
    for key in dict.fromkeys((cell.task, cell.seed) for cell in cells):
        row = [cell for cell in cells if (cell.task, cell.seed) == key]
        facts = (*key, row[0].metric, row[0].steps, row[0].n, row[0].distinct)
        rows.append([*(escaped(str(fact)) for fact in facts), *map(text, row)])
    problems = [escaped(f"{c.task}, seed {c.seed}, {c.mode}: {problem}") for c in cells for problem in c.problems]
    legend = f"Each cell: score · predictions that differ from {escaped(modes[0])} · largest gap · training examples/s."
    if any(cell.shards for cell in cells):
        legend += " With shards, the hash of the weights stands before the speed, and a gap of 0 is left out."
    verdict = [f"- {problem}" for problem in problems] or ["Every mode agrees with the first."]
    if constant := dict.fromkeys(cell.task for cell in cells if cell.distinct == 1):
        verdict += ["", escaped(f"These predict one answer throughout, which shows little: {', '.join(constant)}.")]
    return "\n".join(
        [*(f"| {' | '.join(row)} |" for row in rows), "", legend, f"Hardware: {hardware}.", "", *verdict, ""]
    )


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", "-c", nargs="+", action="extend", required=True)
    parser.add_argument("--overrides", "-o", action="append", default=[])
    parser.add_argument("--tasks", nargs="+", required=True, help="names or groups; a+b trains the two jointly")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1234])
    modes = "STRATEGY[:REPLICAS], nodes:N or KILLED..RESUMED, each with any [,KEY=VALUE]; the first is the reference"
    parser.add_argument("--modes", nargs="+", default=["single", "dp:2", "ddp:2"], help=modes)
    parser.add_argument("--tolerance", type=float, default=1e-4)
    parser.add_argument("--out", type=Path, default=Path("runs/parity"), help="for the runs, parity.md and parity.json")
    options = parser.parse_args(argv)
    options.out, options.modes = options.out.resolve(), list(dict.fromkeys(options.modes))
    try:
        runs = list(plan_runs(options))
        cells = [
            cell for tasks, lists in runs for seed in options.seeds for cell in run_cells(options, tasks, lists, seed)
        ]
    except (nlpmt.UserError, nlpmt.Interrupted) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, nlpmt.UserError) else 128 + error.signum
    hardware = describe_hardware()
    report = markdown(cells, options.modes, hardware)
    (options.out / "parity.md").write_text(report, encoding="utf-8")
    record = {"hardware": hardware, "tolerance": options.tolerance, "cells": [asdict(cell) for cell in cells]}
    (options.out / "parity.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    print(report)
    return int(any(cell.problems for cell in cells))


if __name__ == "__main__":
    sys.exit(main())
