"""Joins the seeds of a group into one confusion matrix, and one list of its worst errors."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

from nlpmt.runs.example_stats import ExampleStats

CLASSES_SHOWN, ERRORS_SHOWN = 12, 6
OTHER = "(others)"


@dataclass(frozen=True)
class Confusion:
    """`counts[gold][predicted]`, summed over the seeds."""

    labels: list[str]
    counts: list[list[int]]
    pooled: bool
    """The last row and column stand for the rarer classes together."""


@dataclass(frozen=True)
class Mistake:
    idx: str
    texts: list[str]
    gold: str
    predicted: str
    """By the seed whose error was largest."""
    size: float
    """The mean error of the seeds that were wrong."""
    seeds_wrong: int


def confusion(seeds: Sequence[ExampleStats]) -> Confusion | None:
    cells = [cell for seed in seeds for cell in seed.confusions]
    if not cells:
        return None
    labels = max((seed.labels for seed in seeds), key=len)
    if len(every := {label for seed in seeds for label in seed.labels}) > len(labels):
        labels = sorted(every, key=lambda label: (int(label) if label.isdecimal() else -1, label))
    frequency = Counter[str]()
    for gold, _, count in cells:
        frequency[gold] += count
    common = sorted(labels, key=lambda label: -frequency[label])[: CLASSES_SHOWN - 1]
    kept = labels if len(labels) <= CLASSES_SHOWN else [label for label in labels if label in common]
    places = {label: kept.index(label) if label in kept else len(kept) for label in labels}
    names = kept if kept is labels else [*kept, OTHER]
    counts = [[0] * len(names) for _ in names]
    for gold, predicted, count in cells:
        counts[places[gold]][places[predicted]] += count
    return Confusion(names, counts, pooled=kept is not labels)


def worst_mistakes(seeds: Sequence[ExampleStats], ids: Sequence[object]) -> list[Mistake]:
    """Ranked by the sum of the errors, so that what every seed gets wrong comes first."""
    errors = defaultdict(list)
    for error in (error for seed in seeds for error in seed.errors):
        errors[error[0]].append(error)
    totals = {position: sum(error[1] for error in own) for position, own in sorted(errors.items())}
    mistakes = []
    for position in sorted(totals, key=totals.__getitem__, reverse=True)[:ERRORS_SHOWN]:
        wrong, (_, _, texts, gold, predicted) = len(errors[position]), max(errors[position], key=itemgetter(1))
        mistakes.append(Mistake(str(ids[position]), texts, gold, predicted, totals[position] / wrong, wrong))
    return mistakes
