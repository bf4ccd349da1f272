"""Writes a run's results: predictions and their statistics, rows of results.tsv, and last of all results.json."""

import importlib.metadata
import json
import platform
import re
import resource
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from nlpmt import storage
from nlpmt.console import log, table
from nlpmt.data.example import to_builtin
from nlpmt.metrics import ReportSection
from nlpmt.model.multitask import LayerMix
from nlpmt.parallel import Setup
from nlpmt.run_files import FORMAT, HASH_SHOWN, PREDICTIONS, predictions_file
from nlpmt.runs import example_stats
from nlpmt.runs.arithmetic import LIBRARIES
from nlpmt.runs.example_stats import ExampleStats
from nlpmt.runs.folder import RunFolder, phase_stores
from nlpmt.runs.run_plan import RunPlan
from nlpmt.tasks import Task
from nlpmt.training.checkpoints import Checkpoint
from nlpmt.training.evaluation import Score
from nlpmt.training.progress import main_value
from nlpmt.version import __version__


class Results:
    """Collects the scores of the last phase, in the main process."""

    def __init__(self, run_plan: RunPlan, setup: Setup, arithmetic: Mapping[str, Any]) -> None:
        self.run_plan, self.config, self.setup, self.arithmetic = run_plan, run_plan.config, setup, arithmetic
        self.tasks: dict[str, dict[str, Any]] = {}
        self.scored_with: dict[str, dict[str, Any]] = {}
        self.rows: dict[str, str] = {}
        self.files: list[str] = []

    def add(
        self, task: Task, split: str, score: Score, checkpoint: Checkpoint, sha256: str, mix: LayerMix | None
    ) -> None:
        if score.metrics:
            entry = {"n": score.n, "seconds": score.seconds, "metrics": score.metrics}
            self.tasks.setdefault(task.name, {})[split] = entry
        self.scored_with[task.name] = {
            "kind": task.kind,
            "val_metric": task.main_metric,
            "higher_is_better": task.higher_is_better,
            "checkpoint": self._relative(checkpoint.folder),
            "weights_sha256": sha256,
        } | ({"layer_weights": mix.logits.softmax(0).tolist(), "layer_gamma": mix.gamma.item()} if mix else {})
        if split == "val":
            self.rows[task.name] = _jiant_row(task, score)
            log.debug("%s", self.rows[task.name])
        if split in self.config.write_preds:
            lines = "".join(json_line(line) for line in score.lines)
            others = task.benchmark_files(score.lines, split, self.config.write_strict_glue_format)
            for name, text in {predictions_file(task.name, split): lines, **others}.items():
                if name in self.files:  # two tasks with one leaderboard name
                    name = f"{task.name}_{name}"
                storage.write_text(self.config.run_dir / name, text)
                self.files.append(name)
            if score.metrics:
                stats = stats_of(task, score, partial(log.warning, "%s: %s", task.name))
                example_stats.save(stats, self.config.run_dir / predictions_file(task.name, split))

    def write(self, folder: RunFolder, stamp: str) -> dict[str, Any]:
        plan, setup = self.run_plan, self.setup
        parent = plan.parent or (plan.scored if plan.scored.run_dir != plan.own.path else None)
        results: dict[str, Any] = {
            "format": FORMAT,
            "exp_name": self.config.exp_name,
            "run_name": self.config.run_name,
            "setup": {
                "strategy": setup.strategy,
                "replicas": setup.replicas,
                "device": setup.device_type,
                "precision": setup.precision,
                "packed": self.arithmetic["packed"],
                "seed": self.config.random_seed,
                "shards": setup.shards,
                "arithmetic": dict(self.arithmetic),
            },
            "phases": self._phases(),
            "tasks": dict(sorted(self.tasks.items())),
            "scored_with": self.scored_with,
            "model": {"name": plan.backbone.name, "commit": plan.backbone.commit},
            "parent": str(parent.run_dir or parent.path) if parent and parent is not plan.own else None,
            "data": {name: data.provenance() for name, data in plan.data.items() if data.splits},
            "versions": {"nlpmt": __version__, "python": platform.python_version()}
            | {name: importlib.metadata.version(name) for name in LIBRARIES},
            "peak_memory_bytes": _peak_memory(setup),
            "files": self.files,
        }
        if earlier_arithmetic := folder.record.get("earlier_arithmetic"):
            results["setup"]["earlier_arithmetic"] = earlier_arithmetic
        if self.files and self.config.write_strict_glue_format and all(map(_is_predictions_file, self.files)):
            log.warning("write_strict_glue_format has no effect: no leaderboard takes these tasks.")
        if earlier := folder.stored_results():
            _carry_over(earlier, results, folder)
        example_stats.remove_orphans(self.config.run_dir, results["files"])
        rows = [row for _, row in sorted(self.rows.items())]
        _append_rows(self.config.exp_dir / "results.tsv", self.config.run_name, rows)
        folder.update(finished=None)
        storage.write_json(folder.results_path, results)
        folder.update(finished=stamp)
        return results

    def _phases(self) -> list[dict[str, Any]]:
        """Those that have run to their end in this folder, now or earlier. By name, they come in order."""
        phases = []
        for name, store in phase_stores(self.config.run_dir).items():
            progress = store.at(store.steps()[-1]).state["progress"]
            if progress["stopped_by"]:
                kept = ("examples", "train_seconds", "stopped_by", "task_steps", "selected_step", "selected_metrics")
                head = {"name": name, "tasks": sorted(progress["selected_metrics"]), "steps": progress["step"]}
                phases.append(head | {key: progress[key] for key in kept})
        return phases

    def _relative(self, path: Path) -> str:
        own = self.run_plan.own.path
        return str(path.relative_to(own) if path.is_relative_to(own) else path)


def stats_of(task: Task, score: Score, complain: Callable[[str], object]) -> ExampleStats:
    """A plugin's code that fails here costs a part of the report, and not the run's results."""
    try:
        stats = example_stats.apply_section(task.report_section, score.lines)
    except Exception as error:
        complain(f"its report_section cannot read its predictions ({error!r}), so a report will list no errors.")
        stats = example_stats.apply_section(ReportSection(), score.lines)
    for name, metric in task.available_metrics().items():
        try:
            stats.higher_is_better[name] = metric.higher_is_better
            if metric.statistics and name in score.metrics and score.tally:
                found = metric.statistics(score.tally)
                if (rows := found.matrix.shape[0]) != score.n:
                    raise ValueError(f"it has {rows} rows for {score.n} examples")
                stats.statistics[name] = found
        except Exception as error:
            complain(f"{name} gives no per-example statistics ({error!r}), so a report will give it no interval.")
    stats.higher_is_better |= {name: False for name in task.lower_is_better if name not in stats.higher_is_better}
    return stats


def _is_predictions_file(name: str) -> bool:
    return name.startswith(f"{PREDICTIONS}/")


def _carry_over(earlier: Mapping[str, Any], results: dict[str, Any], folder: RunFolder) -> None:
    """What an earlier command scored stays, unless this one has scored other checkpoints."""
    others = [name for name in earlier["files"] if name not in results["files"] and (folder.path / name).exists()]
    if results["scored_with"] and not _same_weights(earlier["scored_with"], results["scored_with"]):
        folder.remove_files(others)
        return
    results["files"] += others
    for key in ("tasks", "scored_with", "data", "parent"):
        results[key] = _merged(earlier[key], results[key])


def _same_weights(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Stored results may have no `weights_sha256`, and are then judged by the rest."""
    return earlier.keys() == now.keys() and all(
        {"weights_sha256": entry["weights_sha256"], **earlier[task]} == entry for task, entry in now.items()
    )


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict) and "metrics" not in new:
        return {key: _merged(old.get(key), new.get(key)) for key in old | new}
    return old if new is None else new


def final_table(results: Mapping[str, Any]) -> str:
    """The final scores; and for tasks that were only trained, those of the checkpoint that their phase handed on."""
    scores = [
        (task, f"val, in {phase['name']}", None, metrics)
        for phase in results["phases"]
        for task, metrics in phase["selected_metrics"].items()
        if task not in results["tasks"]
    ]
    for task, splits in results["tasks"].items():
        scores += [(task, split, score["n"], score["metrics"]) for split, score in splits.items()]
    hashes = {task: entry.get("weights_sha256", "")[:HASH_SHOWN] for task, entry in results["scored_with"].items()}
    rows = [
        (task, split, n, metric, value, hashes.get(task)) if i == 0 else (None, None, None, metric, value, None)
        for task, split, n, metrics in scores
        for i, (metric, value) in enumerate(metrics.items())
        if "__" not in metric  # a diagnostic has one for each of its tags
    ]
    return table(("task", "split", "n", "metric", "score", "weights"), rows)


def json_line(line: Mapping[str, Any]) -> str:
    text = json.dumps(line, ensure_ascii=False, default=to_builtin)
    # Some readers take these three for line ends.
    return text.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029") + "\n"


def _jiant_row(task: Task, score: Score) -> str:
    average = 0.0 if task.diagnostic else main_value(task.name, task.main_metric, score)
    values = {"micro_avg": average, "macro_avg": average}
    values |= {f"{task.name}_{metric}": value for metric, value in score.metrics.items() if metric != "loss"}
    return ", ".join(f"{name}: {value:.3f}" for name, value in values.items())


def _append_rows(path: Path, run_name: str, rows: list[str]) -> None:
    """Parallel runs take turns, and a row that is there already is not repeated."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(".results.lock")):
        before = path.read_bytes() if path.exists() else b""
        lines = [f"{storage.escape_formula(run_name)}\t{row}".encode() for row in rows]
        if new := [line + b"\n" for line in lines if line not in before.splitlines()]:
            with storage.atomic(path) as scratch:
                scratch.write_bytes(b"".join([before, b"\n" * (before[-1:] not in (b"", b"\n")), *new]))


def _peak_memory(setup: Setup) -> dict[str, int]:
    """Of the main process, since it started."""
    peaks = {"host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)}
    with suppress(OSError):  # on Linux, the figure above is never less than the memory of the parent process
        if own := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            peaks["host"] = int(own[1]) * 1024
    if setup.device_type == "cuda":
        peaks["gpu"] = max(torch.cuda.max_memory_allocated(device) for device in setup.devices)
    return peaks
