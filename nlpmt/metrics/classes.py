"""Scores of class ids: accuracy, precision, recall, F1 and Matthews correlation."""

from collections.abc import Sequence
from functools import partial
from itertools import repeat

import numpy as np

from nlpmt.metrics.base import Metric, Tally, from_statistics
from nlpmt.metrics.sufficient_stats import Statistics, average, class_counts, mean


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


def class_metrics(class_count: int) -> dict[str, Metric]:
    """Of two classes, the second is the positive one; more are macro-averaged. An undefined ratio is 0."""
    every = range(class_count)
    scored = [1] if class_count == 2 else every
    ratios = {name: partial(over_classes, name, classes=scored) for name in ("precision", "recall", "f1")}
    return {
        "accuracy": ACCURACY,
        **{name: from_statistics(statistics) for name, statistics in ratios.items()},
        "macro_f1": from_statistics(partial(over_classes, "f1", classes=every)),
        "acc_f1": from_statistics(lambda tally: average(mean(correct(tally)), ratios["f1"](tally))),
        "mcc": from_statistics(partial(over_classes, "mcc"), low=-1),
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
