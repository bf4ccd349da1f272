"""A bootstrap confidence interval for the difference between two groups of runs, over examples and seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from nlpmt.metrics.sufficient_stats import Statistics

LEVEL = 0.95
RESAMPLES = 2000
WIDE = 1.5
_WEIGHTS_AT_ONCE = 4_000_000
_DENSE_COLUMNS = 16


@dataclass(frozen=True)
class Resampled:
    """One side of a comparison: each seed's score, and as `[seeds, resamples]` its score on each resample.

    With folds, both are means over the seed's folds.
    """

    scores: np.ndarray
    resamples: np.ndarray

    def repeated(self, seeds: int) -> "Resampled":
        """The first seed, so many times."""
        return Resampled(self.scores[[0] * seeds], self.resamples[[0] * seeds])

    def times(self, factor: float) -> "Resampled":
        return Resampled(factor * self.scores, factor * self.resamples)

    def __add__(self, other: "Resampled") -> "Resampled":
        """Seed by seed."""
        return Resampled(self.scores + other.scores, self.resamples + other.resamples)


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    over_seeds: bool
    """False where a side has one seed, so that only the examples vary."""
    few_seeds: bool = False
    """Whether the seeds make it over `WIDE` times as wide as the examples alone would."""


def resample(runs: Sequence[Statistics], count: int = RESAMPLES, seed: int = 0) -> np.ndarray:
    """Scores as `[runs, resamples]`. All runs see the same draws, which is what pairs them."""
    units, widths = runs[0].matrix.shape[0], [run.matrix.shape[1] for run in runs]
    stacked = sparse.vstack([run.matrix.T for run in runs], format="csr")
    stacked = stacked.toarray() if max(widths) <= _DENSE_COLUMNS else stacked
    rng, step, scores = np.random.default_rng(seed), max(1, _WEIGHTS_AT_ONCE // max(units, sum(widths))), []
    for done in range(0, count, step):
        draws = rng.integers(units, size=(min(step, count - done), units))
        draws += units * np.arange(len(draws))[:, None]
        weights = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)
        sums = np.split(stacked @ weights.T, np.cumsum(widths)[:-1])
        scores.append([run.score(own.T) for run, own in zip(runs, sums, strict=True)])
    return np.concatenate(scores, axis=1)


def resample_fold(runs: Sequence[Statistics], fold: int, count: int = RESAMPLES) -> np.ndarray:
    """As `resample`, with draws that are independent of the other folds'.

    The bootstrap's variance is too small by (n - 1) / n. That matters in a small fold, however many there are.
    """
    scores, units = resample(runs, count, seed=fold), runs[0].matrix.shape[0]
    centres = scores.mean(1, keepdims=True)
    return centres + (scores - centres) * math.sqrt(units / max(units - 1, 1))


def interval(ours: Resampled, theirs: Resampled, paired: bool) -> Interval:
    """For the mean of `ours` minus that of `theirs`. `paired` says that both have the same seeds, in one order."""
    return interval_of_sum([ours + theirs.times(-1)] if paired else [ours, theirs.times(-1)])


def interval_of_sum(sides: Sequence[Resampled]) -> Interval:
    """For the sum of the sides' means. Their seeds are independent, and their resamples are the same draws.

    Resampling three seeds gives too small a variance and too light tails, so that part is taken in closed form, with
    Student's quantile. Each part keeps its own quantile: pooled degrees of freedom undercover when the seeds happen
    to agree.
    """
    gain, tail = float(sum(side.scores.mean() for side in sides)), (1 + LEVEL) / 2
    of_examples = np.sum([side.resamples.mean(0) for side in sides], axis=0).var(ddof=1)
    least = square = ndtri(tail) ** 2 * of_examples
    if over_seeds := min(len(side.scores) for side in sides) > 1:
        seeds = np.array([len(side.scores) for side in sides])
        of_seeds = np.array([side.scores.var(ddof=1) for side in sides]) / seeds
        # That seeds err on different examples shows in both variances, and is counted once.
        of_both = sum(_disagreement(side) for side in sides)
        both = ndtri(tail) ** 2 * (of_examples - of_both)
        if of_seeds.any():
            freedom = of_seeds.sum() ** 2 / (of_seeds**2 / (seeds - 1)).sum()
            both = max(both, 0) + stdtrit(freedom, tail) ** 2 * of_seeds.sum()
        square = max(square, both)
    return Interval(gain - math.sqrt(square), gain + math.sqrt(square), over_seeds, bool(square > WIDE**2 * least))


def _disagreement(side: Resampled) -> float:
    shifts = side.resamples - side.resamples.mean(1, keepdims=True)
    return shifts.var(0, ddof=1).mean() / len(side.scores)
