"""Writes a run's results: predictions and their statistics, rows of results.tsv, and last of all results.json."""

import importlib.metadata
import platform
import re
import resource
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from nlpmt import storage
from nlpmt.batch import Batch, Outputs
from nlpmt.console import log, table
from nlpmt.data.dataset import Dataset
from nlpmt.errors import printable
from nlpmt.metrics.classes import OF_ONE_CLASS
from nlpmt.model.multitask import LayerMix
from nlpmt.parallel import Setup
from nlpmt.run_files import FORMAT, HASH_SHOWN, PREDICTIONS, predictions_file
from nlpmt.runs import example_stats
from nlpmt.runs.arithmetic import LIBRARIES
from nlpmt.runs.data_report import also_in_training
from nlpmt.runs.folder import NO_TRAINING, RunFolder, is_untrained, phase_stores
from nlpmt.runs.predictions import PredictionWriter, StatsCollector
from nlpmt.runs.run_plan import RunPlan
from nlpmt.tasks import Task
from nlpmt.tasks.base import details_of, overview_of
from nlpmt.tasks.preparation import TaskData
from nlpmt.training.checkpoints import Checkpoint
from nlpmt.training.evaluation import Score
from nlpmt.training.progress import main_value
from nlpmt.version import __version__

Handler = Callable[[Outputs, Batch], object]
Evaluate = Callable[[Mapping[str, Dataset], Mapping[str, Handler]], dict[str, Score]]
"""Scores some tasks on one pass, each on its dataset, and hands their batches to their handlers."""


class Results:
    """Collects the scores of the last phase, in the main process."""

    def __init__(self, run_plan: RunPlan, setup: Setup, arithmetic: Mapping[str, Any]) -> None:
        self.run_plan, self.config, self.setup, self.arithmetic = run_plan, run_plan.config, setup, arithmetic
        self.tasks: dict[str, dict[str, Any]] = {}
        self.scored_with: dict[str, dict[str, Any]] = {}
        self.rows: dict[str, str] = {}
        self.files: list[str] = []

    def add(
        self, data: TaskData, split: str, score: Score, checkpoint: Checkpoint, sha256: str, mix: LayerMix | None
    ) -> None:
        task = data.task
        if score.metrics:
            entry = {"n": score.n, "seconds": score.seconds, "metrics": score.metrics}
            self.tasks.setdefault(task.name, {})[split] = entry | details_of(task, score.tally, data.scored(split))
        self.scored_with[task.name] = {
            "kind": task.kind,
            "val_metric": task.main_metric,
            "higher_is_better": task.higher_is_better,
            **overview_of(task).scored_with(),
            "checkpoint": self._relative(checkpoint.folder),
            "weights_sha256": sha256,
        } | ({"layer_weights": mix.logits.softmax(0).tolist(), "layer_gamma": mix.gamma.item()} if mix else {})
        if split == "val":
            self.rows[task.name] = _jiant_row(task, score)
            log.debug("%s", self.rows[task.name])

    def score(self, tasks: Mapping[str, TaskData], split: str, evaluate: Evaluate, write: bool) -> dict[str, Score]:
        """Score a split, and `write` its predictions with their statistics. A partly labelled one takes two passes."""
        paths = {name: self.config.run_dir / predictions_file(name, split) for name in tasks if write}
        collectors = {name: StatsCollector(tasks[name].task, partial(log.warning, "%s: %s", name)) for name in paths}
        writers: dict[str, PredictionWriter] = {}

        def handle(name: str, first_pass: bool, out: Outputs, batch: Batch) -> None:
            lines = tasks[name].task.prediction_lines(out, batch)
            writers[name].write(lines if first_pass else ())
            collectors[name].add(lines if tasks[name][split].summary.labelled or not first_pass else ())

        with ExitStack() as stack:
            for name, path in paths.items():
                file = stack.enter_context(stack.enter_context(storage.atomic(path)).open("wb"))
                writers[name] = PredictionWriter(tasks[name].task, file)
            whole = {name: data.evaluated(split) for name, data in tasks.items()}
            scores = evaluate(whole, {name: partial(handle, name, True) for name in paths})
        if parts := {name: data.labelled_parts[split] for name, data in tasks.items() if split in data.labelled_parts}:
            scores |= evaluate(parts, {name: partial(handle, name, False) for name in paths})
        for name, path in paths.items():
            self.files.append(predictions_file(name, split))
            self._write_benchmark_files(writers[name], split)
            if scores[name].metrics:
                example_stats.save(collectors[name].stats(scores[name]), path)
        return scores

    def _write_benchmark_files(self, writer: PredictionWriter, split: str) -> None:
        task = writer.task
        for name, text in task.benchmark_files(writer.lines, split, self.config.write_strict_glue_format).items():
            if name in self.files:  # two tasks with one leaderboard name
                name = f"{task.name}_{name}"
            storage.write_text(self.config.run_dir / name, text)
            self.files.append(name)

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
            "data": {name: _provenance(data) for name, data in plan.data.items() if data.splits},
            "versions": {"nlpmt": __version__, "python": platform.python_version()}
            | {name: importlib.metadata.version(name) for name in LIBRARIES},
            "peak_memory_bytes": _peak_memory(setup),
            "files": self.files,
        }
        if untrained := [
            head for head in plan.tasks if is_untrained(self.config.run_dir, self.config.trained_as(head))
        ]:
            results["untrained"] = untrained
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
            if progress["stopped_by"] not in (None, NO_TRAINING):
                kept = ("examples", "train_seconds", "stopped_by", "task_steps", "selected_step", "selected_metrics")
                head = {"name": name, "tasks": sorted(progress["selected_metrics"]), "steps": progress["step"]}
                phases.append(head | {key: progress[key] for key in kept})
        return phases

    def _relative(self, path: Path) -> str:
        own = self.run_plan.own.path
        return str(path.relative_to(own) if path.is_relative_to(own) else path)


def _provenance(data: TaskData) -> dict[str, Any]:
    found = data.provenance()
    for split in data.splits.keys() - {"train"} if "train" in data.splits else ():
        if count := len(also_in_training(data, split, data)):
            found["splits"][split]["also_in_training"] = count
    return found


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
    """Stored results may have no `weights_sha256`, and are then judged by the checkpoint."""
    return earlier.keys() == now.keys() and all(
        earlier[task].get(key, entry[key]) == entry[key]
        for task, entry in now.items()
        for key in ("checkpoint", "weights_sha256")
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

    def named(task: str, metric: str) -> str:
        positive = results["scored_with"].get(task, {}).get("positive_label")
        return metric if positive is None or metric not in OF_ONE_CLASS else f"{metric} of {printable(positive)}"

    rows = [
        (task, split, n, named(task, metric), value, hashes.get(task))
        if i == 0
        else (None, None, None, named(task, metric), value, None)
        for task, split, n, metrics in scores
        for i, (metric, value) in enumerate(metrics.items())
        if "__" not in metric  # a diagnostic has one for each of its tags
    ]
    return table(("task", "split", "n", "metric", "score", "weights"), rows)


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
