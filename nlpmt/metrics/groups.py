"""Scores over groups of examples. The rows may come in any order, repeat, or leave a group incomplete."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from nlpmt.metrics.base import Metric, Tally, from_statistics
from nlpmt.metrics.classes import over_classes
from nlpmt.metrics.sufficient_stats import Statistics, average, mean

Pairs = Sequence[tuple[int, int]]
"""Gold and prediction, each 0 or 1."""


def _f1(pairs: Pairs) -> float:
    hits = sum(gold and predicted for gold, predicted in pairs)
    return 2 * hits / sum(map(sum, pairs)) if hits else 0.0


def _answer_f1(tally: Tally) -> Statistics:
    return over_classes("f1", tally, [1])


def _mean_over_groups(tally: Tally, score: Callable[[Pairs], float]) -> Statistics:
    """A group's score stands in its first row. A report resamples whole groups, so any of its rows would do."""
    groups = defaultdict(list)
    for row, group in enumerate(tally["group"]):
        groups[group].append(row)
    scores, counts = np.zeros((2, len(tally["group"])))
    for rows in groups.values():
        scores[rows[0]], counts[rows[0]] = score([(tally["gold"][row], tally["predicted"][row]) for row in rows]), 1
    return mean(scores, counts)


def _all_right(tally: Tally) -> Statistics:
    return _mean_over_groups(tally, lambda pairs: all(gold == predicted for gold, predicted in pairs))


QUESTION_METRICS = {
    "ans_f1": from_statistics(_answer_f1),
    "qst_f1": from_statistics(lambda tally: _mean_over_groups(tally, _f1)),
    "em": from_statistics(_all_right),
    "avg": from_statistics(lambda tally: average(_answer_f1(tally), _all_right(tally))),
}
"""For answers that are each judged true or false. `tally["group"]` names their questions."""


def _agreement(tally: Tally) -> Statistics:
    predicted = dict(zip(tally["position"], tally["predicted"], strict=True))
    pairs = [at % 2 == 0 and at + 1 in predicted for at in predicted]
    return mean([pair and predicted[at] == predicted[at + 1] for at, pair in zip(predicted, pairs, strict=True)], pairs)


PAIR_AGREEMENT = Metric(
    lambda tally: found.value() if (found := _agreement(tally)).sums().any() else -1.0, low=-1, statistics=_agreement
)
"""The share of pairs, at the positions 0 and 1, 2 and 3, and so on, that get one prediction; -1 without a pair."""
