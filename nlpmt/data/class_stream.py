"""A stream whose updates hold several examples of each of their classes, for a loss that needs positives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nlpmt.batch import positions_within
from nlpmt.data.plan import Stream
from nlpmt.hashing import child_keys, stable_key


@dataclass(frozen=True, eq=False)
class ClassStream(Stream):
    """Each class is cut into runs of about `per_class` examples, and an update is as many whole runs as fit into it.

    An epoch holds every example once. The sizes of each update's runs are fixed, so that all epochs have as many steps.
    Which run of that size fills a place is shuffled, as are the examples of a class and the order of the updates.
    """

    classes: np.ndarray  # of each position
    per_class: int

    @cached_property
    def _runs(self) -> np.ndarray:
        """Their sizes, class after class. Only a class of one example has a run of one."""
        _, counts = np.unique(self.classes, return_counts=True)
        runs = np.maximum(1, np.minimum(-(-counts // self.per_class), counts // 2))
        size, larger = np.divmod(counts, runs)
        return size.repeat(runs) + (positions_within(runs) < larger.repeat(runs))

    @cached_property
    def _places(self) -> np.ndarray:
        """The sizes of the runs, update after update."""
        return self._runs[_shuffled(0, len(self._runs))]

    @cached_property
    def _bounds(self) -> list[int]:
        """Where each update starts among an epoch's examples, and where the last ends."""
        bounds, end = [0], 0
        for size in self._places.tolist():
            if end + size - bounds[-1] > self.update_size:
                bounds.append(end)
            end += size
        return [*bounds, end]

    @property
    def steps_per_epoch(self) -> int:
        return len(self._bounds) - 1

    def epoch(self, key: int) -> Callable[[int], np.ndarray]:
        runs, places, bounds = self._runs, self._places, self._bounds
        by_class = self.positions[np.lexsort((child_keys(key, self.positions), self.classes))]
        chosen = np.empty_like(runs)
        chosen[np.argsort(places, kind="stable")] = np.lexsort((_shuffled(stable_key(key, "runs"), len(runs)), runs))
        order = by_class[(runs.cumsum() - runs)[chosen].repeat(places) + positions_within(places)]
        steps = _shuffled(stable_key(key, "updates"), self.steps_per_epoch)
        return lambda step: order[bounds[steps[step]] : bounds[steps[step] + 1]]


def _shuffled(key: int, count: int) -> np.ndarray:
    return np.argsort(child_keys(key, np.arange(count)))
