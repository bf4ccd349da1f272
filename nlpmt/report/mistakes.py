"""Joins the runs of a group into one confusion matrix or list of confused classes, and one list of its worst errors."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

from nlpmt.runs.example_stats import ExampleStats

CLASSES_SHOWN, PAIRS_SHOWN, ERRORS_SHOWN = 12, 12, 6


@dataclass(frozen=True)
class Confusion:
    """`counts[gold][predicted]`, summed over the runs."""

    labels: list[str]
    counts: list[list[int]]


@dataclass(frozen=True)
class ConfusedPairs:
    """Takes the place of a matrix that would be too large. The counts are summed over the runs."""

    pairs: list[tuple[str, str, int, float]]
    """The most frequent: gold, predicted, their count, and its share of the gold class."""
    wrong: int
    decisions: int


@dataclass(frozen=True)
class Mistake:
    idx: str
    texts: list[str]
    gold: str
    predicted: str
    """By the run whose error was largest."""
    size: float
    """The mean error of the runs that were wrong."""
    runs_wrong: int
    runs: int
    """Those that scored this example."""


def confusion(runs: Sequence[ExampleStats]) -> Confusion | None:
    """None where there are no classes, or too many."""
    if len(labels := _labels(runs)) > CLASSES_SHOWN or not (cells := _cells(runs)):
        return None
    return Confusion(labels, [[cells[gold, predicted] for predicted in labels] for gold in labels])


def confused_pairs(runs: Sequence[ExampleStats]) -> ConfusedPairs | None:
    """None unless there are too many classes for a matrix."""
    if len(_labels(runs)) <= CLASSES_SHOWN:
        return None
    cells, support = _cells(runs), Counter[str]()
    for (gold, _), count in cells.items():
        support[gold] += count
    wrong = [(gold, other, count, count / support[gold]) for (gold, other), count in cells.items() if gold != other]
    pairs = heapq.nsmallest(PAIRS_SHOWN, wrong, key=lambda pair: (-pair[2], -pair[3], pair[:2]))
    return ConfusedPairs(pairs, sum(pair[2] for pair in wrong), support.total())


def _labels(runs: Sequence[ExampleStats]) -> list[str]:
    labels = max((run.labels for run in runs), key=len)
    if len(every := {label for run in runs for label in run.labels}) > len(labels):
        return sorted(every, key=lambda label: (int(label) if label.isdecimal() else -1, label))
    return labels


def _cells(runs: Sequence[ExampleStats]) -> Counter[tuple[str, str]]:
    cells = Counter[tuple[str, str]]()
    for gold, predicted, count in (cell for run in runs for cell in run.confusions):
        cells[gold, predicted] += count
    return cells


def worst_mistakes(sets: Sequence[tuple[Sequence[object], Sequence[ExampleStats]]]) -> list[Mistake]:
    """Each set has the ids of some examples, such as a fold's, and the runs that scored them.

    Ranked by the mean error over those runs, so that what every run gets wrong comes first.
    """
    found = (ranked for ids, runs in sets for ranked in _mistakes(ids, runs))
    return [mistake for _, mistake in heapq.nlargest(ERRORS_SHOWN, found, key=itemgetter(0))]


def _mistakes(ids: Sequence[object], runs: Sequence[ExampleStats]) -> Iterator[tuple[float, Mistake]]:
    errors = defaultdict(list)
    for error in (error for run in runs for error in run.errors):
        errors[error[0]].append(error)
    for position, own in sorted(errors.items()):
        total, (_, _, texts, gold, predicted) = sum(error[1] for error in own), max(own, key=itemgetter(1))
        mistake = Mistake(str(ids[position]), texts, gold, predicted, total / len(own), len(own), len(runs))
        yield total / len(runs), mistake
