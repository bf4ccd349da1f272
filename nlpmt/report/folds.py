"""Reads a run's cross-validation folds, and identifies the data that all the folds of a task are cut from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nlpmt.hashing import digest
from nlpmt.report.runs import FinishedRun


class Fold(NamedTuple):
    task: str
    number: int
    total: int


def folds_in(run: FinishedRun, tasks: Iterable[str]) -> frozenset[Fold]:
    """The fold of each of these tasks that has folds."""
    totals = {task: run.settings.get(f"{task}.folds") for task in tasks}
    return frozenset(Fold(task, run.settings[f"{task}.fold"], total) for task, total in totals.items() if total)


def training_folds(run: FinishedRun, task: str) -> frozenset[Fold]:
    """The task's own fold, and those of the tasks that share its file: it does not train on what they hold out."""
    if not _withheld(run, task):
        return folds_in(run, [task])
    files = _files(run, task)
    return folds_in(run, [other for other in run.tasks if files & _files(run, other) or not _files(run, other)])


def fold_text(folds: Sequence[Fold]) -> str:
    """One number, unless the tasks behind a score were at different folds."""
    if len({fold.number for fold in folds}) == 1:
        return str(folds[0].number)
    return " + ".join(f"{fold.number} of {fold.task}" for fold in folds)


class FoldedData:
    """Hashes a task's files, since the hashes of its train and val examples differ by fold.

    A run lists its test file only if it predicted that split. A run that did not shows which files are the others.
    """

    def __init__(self, runs: Iterable[FinishedRun]) -> None:
        self._without_test: dict[str, set[tuple[frozenset[str], int | None]]] = defaultdict(set)
        for run in runs:
            for task, data in run.results["data"].items():
                if "test" not in data["splits"]:
                    self._without_test[task].add((_files(run, task), _size(run, task)))

    def checksum(self, run: FinishedRun, task: str) -> str:
        files, size = _files(run, task), _size(run, task)
        if "test" in _splits(run, task):
            known = [fewer for fewer, count in self._without_test[task] if fewer <= files and size in (count, None)]
            files = max(known, key=lambda fewer: (len(fewer), sorted(fewer)), default=files)
        return digest(sorted(files))[:8]

    def training_checksum(self, run: FinishedRun, task: str) -> str:
        """Also covers how other tasks' val splits reduce the training data."""
        cuts = sorted((fold.task, fold.total) for fold in training_folds(run, task))
        return digest(self.checksum(run, task), cuts)[:8] if _withheld(run, task) else self.checksum(run, task)


def _files(run: FinishedRun, task: str) -> frozenset[str]:
    """Their hashes. Empty if the run did not read the task."""
    return frozenset(map(str, run.results["data"].get(task, {}).get("files", {}).values()))


def _splits(run: FinishedRun, task: str) -> dict[str, dict[str, Any]]:
    return run.results["data"].get(task, {}).get("splits", {})


def _withheld(run: FinishedRun, task: str) -> int:
    return _splits(run, task).get("train", {}).get("withheld", 0)


def _size(run: FinishedRun, task: str) -> int | None:
    """Of all the folds together, which a run that only evaluates does not know."""
    splits = _splits(run, task)
    if not {"train", "val"} <= splits.keys():
        return None
    return sum(splits[split].get("examples", 0) for split in ("train", "val")) + _withheld(run, task)
