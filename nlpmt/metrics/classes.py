"""Scores of class ids: accuracy, precision, recall, F1 and Matthews correlation."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from nlpmt.metrics.base import Metric, Tally, from_statistics
from nlpmt.metrics.sufficient_stats import Statistics, average, class_counts, mean

PerClass = dict[str, dict[str, float]]
OF_ONE_CLASS = ("f1", "precision", "recall", "acc_f1")  # where there is a positive class


def correct(tally: Tally) -> list[bool]:
    return [gold == predicted for gold, predicted in zip(tally["gold"], tally["predicted"], strict=True)]


def over_classes(formula: str, tally: Tally, classes: Sequence[int] | None = None) -> Statistics:
    """Counts only the given classes; by default, all that occur."""
    sides = [np.asarray(tally[side]).tolist() for side in ("gold", "predicted")]
    columns = {name: column for column, name in enumerate(classes or dict.fromkeys(sides[0] + sides[1]))}
    gold, predicted = (np.fromiter(map(columns.get, side, repeat(-1)), int) for side in sides)
    hits = np.where(gold == predicted, gold, -1)
    parts = [(np.flatnonzero(ids >= 0), ids[ids >= 0]) for ids in (hits, gold, predicted)]
    return class_counts(formula, parts, len(gold), len(columns))


ACCURACY = Metric.mean(correct)


def class_metrics(class_count: int, positive: int | None = None, only_present: bool = False) -> dict[str, Metric]:
    """Precision, recall and F1 are those of the `positive` class, by default the second of two, or macro averages.

    With `only_present`, these leave out a class that is neither gold nor predicted. An undefined ratio is 0.
    """

    def macro(name: str) -> Callable[[Tally], Statistics]:
        if only_present:
            return partial(over_classes, f"{name}_of_present")
        return partial(over_classes, name, classes=range(class_count))

    positive = 1 if positive is None and class_count == 2 else positive
    ratios = {
        name: macro(name) if positive is None else partial(over_classes, name, classes=[positive])
        for name in ("precision", "recall", "f1")
    }
    return {
        "accuracy": ACCURACY,
        **{name: from_statistics(statistics) for name, statistics in ratios.items()},
        "macro_f1": from_statistics(macro("f1")),
        "acc_f1": from_statistics(lambda tally: average(mean(correct(tally)), ratios["f1"](tally))),
        "mcc": from_statistics(partial(over_classes, "mcc"), low=-1),
    }


def per_class(names: Mapping[Any, str], *sides: Iterable[Hashable], only_present: bool = True) -> PerClass:
    """`sides` are the classes of the true positives, of the gold and of the predictions."""
    hits, gold, predicted = map(Counter, sides)
    return {
        name: {
            "precision": hits[own] / (predicted[own] or 1),
            "recall": hits[own] / (gold[own] or 1),
            "f1": 2 * hits[own] / (gold[own] + predicted[own] or 1),
            "support": gold[own],
        }
        for own, name in names.items()
        if gold[own] or predicted[own] or not only_present
    }


def category_correlations(tally: Tally, categories: Sequence[str]) -> dict[str, float]:
    """Matthews correlation for each category and each tag in it. `tally["tags"]` maps categories to a row's tags."""

    def over(rows: Sequence[int]) -> float:
        return over_classes("mcc", {side: [tally[side][row] for row in rows] for side in ("gold", "predicted")}).value()

    scores = {}
    for category in categories:
        tagged = {row: tags[category] for row, tags in enumerate(tally["tags"]) if tags.get(category)}
        if tagged:
            scores[category] = over(list(tagged))
        for tag in sorted({tag for tags in tagged.values() for tag in tags}):
            scores[f"{category}__{tag}"] = over([row for row, tags in tagged.items() if tag in tags])
    return scores
