"""A score as a function of sums over the examples, so that a bootstrap resample is one matrix product."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse


@dataclass(frozen=True)
class Statistics:
    """`matrix` has a row for each example. The score is the mean of the `terms`, over the sums of its columns."""

    matrix: sparse.csr_array
    terms: Sequence[tuple[str, int]]
    """Each names one of `FORMULAS`, and how many of the next columns that reads."""

    def score(self, sums: np.ndarray) -> np.ndarray:
        """From `[resamples, columns]` to a score for each resample."""
        parts = np.split(sums, np.cumsum([width for _, width in self.terms])[:-1], axis=1)
        return np.mean([FORMULAS[name](part) for (name, _), part in zip(self.terms, parts, strict=True)], axis=0)

    def sums(self) -> np.ndarray:
        """`[1, columns]`, over all the examples. They are exact, so that the order of the examples changes no bit."""
        columns = self.matrix.tocsc()
        return np.array([[math.fsum(columns.data[start:end].tolist()) for start, end in pairwise(columns.indptr)]])

    def value(self) -> float:
        return float(self.score(self.sums())[0])

    def summed_by(self, units: np.ndarray, count: int) -> "Statistics":
        """`count` rows, each the sum of the rows that `units` assigns to it."""
        members = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))), (count, len(units)))
        return Statistics(members @ self.matrix, self.terms)


def from_columns(formula: str, *columns: ArrayLike) -> Statistics:
    return Statistics(sparse.csr_array(np.array(columns, float).T), [(formula, len(columns))])


def mean(values: ArrayLike, counts: ArrayLike | None = None) -> Statistics:
    """The sum of the values over that of the counts, which are 1 by default."""
    return from_columns("mean", values, np.ones(np.shape(values)) if counts is None else counts)


def class_counts(formula: str, parts: Sequence[tuple[np.ndarray, ...]], rows: int, classes: int) -> Statistics:
    """`parts` are the true positives, the gold and the predictions, each given as its rows and its classes."""
    blocks = [sparse.csr_array((np.ones(len(places[0])), places), (rows, classes)) for places in parts]
    return Statistics(sparse.csr_array(sparse.hstack(blocks)), [(formula, 3 * classes)])


def average(*parts: Statistics) -> Statistics:
    """The mean of several scores that have one term each."""
    matrix = sparse.csr_array(sparse.hstack([part.matrix for part in parts]))
    return Statistics(matrix, [term for part in parts for term in part.terms])


def jackknife(rows: np.ndarray, score: Callable[[np.ndarray], float]) -> Statistics:
    """Any function of the sums of `rows`, to first order: as the mean of its jackknife pseudo-values."""
    sums, (distinct, places) = rows.sum(0), np.unique(rows, axis=0, return_inverse=True)
    left_out = np.array([score(sums - row) if len(rows) > 1 else 0.0 for row in distinct])[places.ravel()]
    return mean(score(sums) + (len(rows) - 1) * (left_out.mean() - left_out))


def by_class(ratio: str, sums: np.ndarray) -> np.ndarray:
    """Each class's precision, recall or F1, from the sums of `class_counts`."""
    hits, gold, predicted = np.split(sums, 3, axis=1)
    return _ratio(hits, {"precision": predicted, "recall": gold, "f1": (gold + predicted) / 2}[ratio])


def _over_present(ratio: str, sums: np.ndarray) -> np.ndarray:
    """The mean over the classes that are gold or predicted, as in scikit-learn."""
    _, gold, predicted = np.split(sums, 3, axis=1)
    totals = np.array([math.fsum(row) for row in by_class(ratio, sums).tolist()])  # whatever the classes' order
    return _ratio(totals, np.count_nonzero(gold + predicted, axis=1))


def _matthews(sums: np.ndarray) -> np.ndarray:
    hits, gold, predicted = np.split(sums, 3, axis=1)
    total = gold.sum(1)
    spread = (total**2 - np.square(gold).sum(1)) * (total**2 - np.square(predicted).sum(1))
    return _ratio(hits.sum(1) * total - (gold * predicted).sum(1), np.sqrt(spread))


def _pearson(sums: np.ndarray) -> np.ndarray:
    x, y, xx, yy, xy = (sums[:, 1:] / sums[:, :1]).T
    return _ratio(xy - x * y, np.sqrt(np.maximum((xx - x * x) * (yy - y * y), 0)))


def _bleu(sums: np.ndarray) -> np.ndarray:
    """From the lengths of output and reference, then the matched and all n-grams by order. Smoothed as in NIST's."""
    (length, wanted), (hits, totals) = sums[:, :2].T, np.split(sums[:, 2:], 2, axis=1)
    precisions = _ratio(np.where(hits > 0, hits, 0.5 ** (hits == 0).cumsum(1)), totals)
    brevity = np.exp(np.minimum(0, 1 - _ratio(wanted, length)))
    return hits.any(1) * brevity * precisions.prod(1) ** (1 / hits.shape[1])


def _chrf(sums: np.ndarray) -> np.ndarray:
    """From the n-grams of output and reference and those that match, for each order in turn. Beta is 2."""
    given, wanted, hits = (sums[:, part::3] for part in range(3))
    orders = np.count_nonzero(given * wanted, axis=1)
    precision, recall = (_ratio(_ratio(hits, whole).sum(1), orders) for whole in (given, wanted))
    return _ratio(5 * precision * recall, 4 * precision + recall)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """0 where it is undefined."""
    return np.divide(part, whole, out=np.zeros(part.shape), where=whole != 0)


FORMULAS: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda sums: _ratio(*sums.T),
    "exp_mean": lambda sums: np.exp(_ratio(*sums.T)),
    "precision": lambda sums: by_class("precision", sums).mean(1),
    "recall": lambda sums: by_class("recall", sums).mean(1),
    "f1": lambda sums: by_class("f1", sums).mean(1),
    **{f"{ratio}_of_present": partial(_over_present, ratio) for ratio in ("precision", "recall", "f1")},
    "mcc": _matthews,
    "pearson": _pearson,
    "bleu": _bleu,
    "chrf": _chrf,
}
"""Run folders store these names, so each keeps its meaning."""
