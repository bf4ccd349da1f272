"""Scores where the gold and the prediction of an example are sets."""

from collections.abc import Hashable, Sequence, Set

import numpy as np

from nlpmt.metrics.base import Metric, Tally, from_statistics
from nlpmt.metrics.classes import ACCURACY
from nlpmt.metrics.sufficient_stats import Statistics, by_class, class_counts, from_columns


def sides(tally: Tally, suffix: str = "") -> tuple[Sequence[Set[Hashable]], ...]:
    """The true positives, the gold and the predictions."""
    gold, predicted = tally[f"gold{suffix}"], tally[f"predicted{suffix}"]
    return [wanted & found for wanted, found in zip(gold, predicted, strict=True)], gold, predicted


def micro_average(ratio: str, suffix: str = "") -> Metric:
    """Precision, recall or F1 over the members of all the sets together. `suffix` ends the names of the columns."""
    return from_statistics(lambda tally: from_columns(ratio, *(list(map(len, side)) for side in sides(tally, suffix))))


def set_metrics(label_count: int) -> dict[str, Metric]:
    """For sets of label ids. A label that is neither gold nor predicted adds 0 to the macro average."""

    def counts(tally: Tally) -> Statistics:
        members = [[(row, label) for row, labels in enumerate(side) for label in labels] for side in sides(tally)]
        parts = [tuple(np.array(side, int).reshape(-1, 2).T) for side in members]
        return class_counts("f1", parts, len(tally["gold"]), label_count)

    return {
        "micro_f1": micro_average("f1"),
        "macro_f1": Metric(
            lambda t: sum(by_class("f1", counts(t).sums())[0].tolist()) / label_count, statistics=counts
        ),
        "em": ACCURACY,
        "precision": micro_average("precision"),
        "recall": micro_average("recall"),
    }
