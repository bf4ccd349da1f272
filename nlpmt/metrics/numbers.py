"""Scores of real numbers: correlations and mean errors."""

import math
import warnings
from statistics import fmean

import numpy as np

from nlpmt.metrics.base import Metric, Tally
from nlpmt.metrics.sufficient_stats import Statistics, average, from_columns, mean


def _sides(tally: Tally) -> tuple[np.ndarray, np.ndarray]:
    return np.array(tally["gold"], float), np.array(tally["predicted"], float)


def _pearson(x: np.ndarray, y: np.ndarray) -> Statistics:
    x, y = (values - values.mean() if np.ptp(values) else 0 * values for values in (x, y))
    return from_columns("pearson", np.ones(len(x)), x, y, x * x, y * y, x * y)


def _spearman(x: np.ndarray, y: np.ndarray) -> Statistics:
    """Ranks change with the sample, so this is the correlation plus each example's first-order effect on it."""
    if not (np.ptp(x) and np.ptp(y)):
        return mean(np.zeros(len(x)))
    a, b = (0.5 - _above(values, np.ones(len(x))) for values in (x, y))
    covariance = a * b + _above(x, b) + _above(y, a)
    first, second = a * a + 2 * _above(x, a), b * b + 2 * _above(y, b)
    scale = math.sqrt((a * a).mean() * (b * b).mean())
    rho = (a * b).mean() / scale
    effect = covariance / scale - rho / 2 * (first / (a * a).mean() + second / (b * b).mean())
    return mean(rho + effect - effect.mean())


def _above(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each value, the weight of the larger ones and half that of the equal ones, over the number of values."""
    places = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(places, weights)
    return (totals.sum() - totals.cumsum() + totals / 2)[places] / len(values)


def _correlation(*methods: str) -> Metric:
    """The mean of SciPy's correlations of these names; 0 with one example, or with one value throughout."""

    def compute(tally: Tally) -> float:
        from scipy import stats  # takes a second

        if not all(map(np.ptp, sides := _sides(tally))):
            return 0.0
        with warnings.catch_warnings(action="ignore"):  # an untrained head is nearly constant
            return fmean(getattr(stats, method)(*sides).statistic for method in methods)

    parts = [{"pearsonr": _pearson, "spearmanr": _spearman}[method] for method in methods]
    return Metric(compute, low=-1, statistics=lambda tally: average(*(part(*_sides(tally)) for part in parts)))


def _mean_error(power: int) -> Metric:
    def errors(tally: Tally) -> np.ndarray:
        return np.abs(np.subtract(*_sides(tally))) ** power

    return Metric(lambda tally: errors(tally).mean(), 0, math.inf, False, lambda tally: mean(errors(tally)))


REGRESSION_METRICS = {
    "corr": _correlation("pearsonr", "spearmanr"),
    "pearsonr": _correlation("pearsonr"),
    "spearmanr": _correlation("spearmanr"),
    "mse": _mean_error(2),
    "mae": _mean_error(1),
}
