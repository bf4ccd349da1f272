"""The `Metric`: a score, with its range, its direction and its per-example statistics."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nlpmt.errors import RunError
from nlpmt.metrics.sufficient_stats import Statistics, jackknife, mean

Tally = Mapping[str, list[Any]]
"""Columns collected since the last reset: `gold`, `predicted`, and whatever else the task adds."""


@dataclass(frozen=True)
class Metric:
    """A function of the tally, with its range and direction. A task offers it in `available_metrics`.

    `compute` gets the columns that `Task.tally` gave, joined over all the batches since the last reset. It returns one
    score, or any number of them by name. A metric made by `mean` or `from_sums` also has per-example `statistics`,
    from which a report gives it confidence intervals.
    """

    compute: Callable[[Tally], float | Mapping[str, float]]
    low: float = 0.0
    high: float = 1.0
    higher_is_better: bool = True
    statistics: Callable[[Tally], Statistics] | None = None

    @classmethod
    def mean(cls, values: Callable[[Tally], ArrayLike], **bounds: Any) -> "Metric":
        """The mean of `values(tally)`, a number for each example. `bounds` are `low`, `high` and `higher_is_better`."""
        return from_statistics(lambda tally: mean(_per_example(values, tally)), **bounds)

    @classmethod
    def from_sums(
        cls, rows: Callable[[Tally], ArrayLike], score: Callable[[np.ndarray], float], **bounds: Any
    ) -> "Metric":
        """`score` of the sum of `rows(tally)`, which holds an array for each example, such as its cell in a table."""
        table = partial(_per_example, rows)
        return cls(lambda t: score(table(t).sum(0)), statistics=lambda t: jackknife(table(t), score), **bounds)

    def scores(self, name: str, tally: Tally) -> dict[str, float]:
        """The named scores; a single one is called `name`. A score outside the range is a `RunError`."""
        value = self.compute(tally)
        scores = {key: float(score) for key, score in (value if isinstance(value, Mapping) else {name: value}).items()}
        for key, score in scores.items():
            if math.isnan(score) or not self.low - 1e-9 <= score <= self.high + 1e-9:
                raise RunError(f"The metric {key} is {score}, outside its range: low={self.low}, high={self.high}.")
        return {key: min(max(score, self.low), self.high) for key, score in scores.items()}


def _per_example(function: Callable[[Tally], ArrayLike], tally: Tally) -> np.ndarray:
    found = np.asarray(function(tally), float)
    if found.shape[:1] not in [(len(column),) for column in tally.values()]:
        raise RunError(f"A metric's {function!r} must give one row for each example, not the shape {found.shape}.")
    return found


def from_statistics(statistics: Callable[[Tally], Statistics], **bounds: Any) -> Metric:
    return Metric(lambda tally: statistics(tally).value(), statistics=statistics, **bounds)
