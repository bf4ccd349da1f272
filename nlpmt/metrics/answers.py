"""Scores of answer strings: SQuAD's F1 and exact match."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence

from nlpmt.metrics.base import Metric, from_statistics
from nlpmt.metrics.sufficient_stats import average, mean

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")


def answer_words(text: str) -> list[str]:
    """The words that count: in lower case, without ASCII punctuation or English articles."""
    return _ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def exact_match(prediction: str, gold: str) -> float:
    return float(answer_words(prediction) == answer_words(gold))


def string_f1(prediction: str, gold: str) -> float:
    """F1 of the words in common, repeats included; 0 where there are none, even between two empty strings."""
    predicted, wanted = Counter(answer_words(prediction)), Counter(answer_words(gold))
    common = (predicted & wanted).total()
    return 2 * common / (predicted.total() + wanted.total()) if common else 0.0


def best_scores(prediction: str, golds: Sequence[str], may_abstain: bool) -> tuple[float, float]:
    """The best F1 and the best exact match over a question's gold answers.

    As in SQuAD 2.0, a question without any scores 1 for an empty prediction and 0 for another; and where a model may
    abstain, a gold answer that has no words counts for none.
    """
    golds = [gold for gold in golds if not may_abstain or answer_words(gold)]
    if not golds:
        return (exact_match(prediction, ""),) * 2
    return max(string_f1(prediction, gold) for gold in golds), max(exact_match(prediction, gold) for gold in golds)


def answer_columns(questions: Iterable[tuple[str, Sequence[str]]], may_abstain: bool) -> dict[str, list[float]]:
    """The tally of some questions, each given as its prediction and its gold answers."""
    scores = [best_scores(prediction, golds, may_abstain) for prediction, golds in questions]
    return {"f1": [f1 for f1, _ in scores], "em": [em for _, em in scores]}


ANSWER_METRICS = {
    "f1": Metric.mean(lambda tally: tally["f1"]),
    "em": Metric.mean(lambda tally: tally["em"]),
    "avg": from_statistics(lambda tally: average(mean(tally["f1"]), mean(tally["em"]))),
}
"""Over a tally of `answer_columns`."""
