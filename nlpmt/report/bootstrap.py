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


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    over_seeds: bool
    """False where a side has one seed, so that only the examples vary."""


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
    """For the mean of `ours` minus that of `theirs`. `paired` says that both have the same seeds, in one order.

    Resampling three seeds gives too small a variance and too light tails, so that part is taken in closed form, with
    Student's quantile. Each part keeps its own quantile: pooled degrees of freedom undercover when the seeds happen
    to agree.
    """
    gain, tail = float(ours.scores.mean() - theirs.scores.mean()), (1 + LEVEL) / 2
    of_examples = (ours.resamples.mean(0) - theirs.resamples.mean(0)).var(ddof=1)
    square = ndtri(tail) ** 2 * of_examples
    if over_seeds := min(len(ours.scores), len(theirs.scores)) > 1:
        sides = [ours, theirs]
        if paired:
            sides = [Resampled(ours.scores - theirs.scores, ours.resamples - theirs.resamples)]
        seeds = np.array([len(side.scores) for side in sides])
        of_seeds = np.array([side.scores.var(ddof=1) for side in sides]) / seeds
        # That seeds err on different examples shows in both variances, and is counted once.
        of_both = sum(_disagreement(side) for side in sides)
        both = ndtri(tail) ** 2 * (of_examples - of_both)
        if of_seeds.any():
            freedom = of_seeds.sum() ** 2 / (of_seeds**2 / (seeds - 1)).sum()
            both = max(both, 0) + stdtrit(freedom, tail) ** 2 * of_seeds.sum()
        square = max(square, both)
    return Interval(gain - math.sqrt(square), gain + math.sqrt(square), over_seeds)


def _disagreement(side: Resampled) -> float:
    shifts = side.resamples - side.resamples.mean(1, keepdims=True)
    return shifts.var(0, ddof=1).mean() / len(side.scores)
