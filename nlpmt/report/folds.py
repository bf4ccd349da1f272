"""Reads a run's cross-validation folds, and identifies the data that all the folds of a task are cut from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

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
            for task, _, _ in folds_in(run, run.results["data"]):
                if "test" not in run.results["data"][task]["splits"]:
                    self._without_test[task].add(_files_and_size(run, task))

    def checksum(self, run: FinishedRun, task: str) -> str:
        files, size = _files_and_size(run, task)
        if "test" in run.results["data"][task]["splits"]:
            known = [fewer for fewer, count in self._without_test[task] if fewer <= files and size in (count, None)]
            files = max(known, key=lambda fewer: (len(fewer), sorted(fewer)), default=files)
        return digest(sorted(files))[:8]


def _files_and_size(run: FinishedRun, task: str) -> tuple[frozenset[str], int | None]:
    """The size is that of all folds together, which a run that only evaluates does not know."""
    data = run.results["data"][task]
    sizes = [data["splits"].get(split, {}).get("examples") for split in ("train", "val")]
    return frozenset(data["files"].values()), None if None in sizes else sum(sizes)
