"""Chooses the task and the examples of each update, from the seed, the phase and the step alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from nlpmt.hashing import child_keys, stable_key, to_unit

_SAMPLES_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Stream:
    """One task's training examples, which are shuffled again for each epoch."""

    task: str
    positions: np.ndarray
    update_size: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.positions) / self.update_size)


class Part(NamedTuple):
    """One task's examples in an update, over all devices and accumulation steps."""

    task: str
    positions: np.ndarray


Update = tuple[Part, ...]


@dataclass(frozen=True)
class BatchPlan:
    """Each step samples a task by weight, among those that have epochs left."""

    seed: int
    phase: str
    streams: Sequence[Stream]
    weights: Sequence[float]
    max_epochs: float | None

    @property
    def steps_per_epoch(self) -> int:
        return sum(stream.steps_per_epoch for stream in self.streams)

    @property
    def quotas(self) -> list[int] | None:
        """The number of steps after which each task has used up its epochs."""
        if self.max_epochs is None:
            return None
        return [max(1, math.ceil(round(self.max_epochs * stream.steps_per_epoch, 9))) for stream in self.streams]

    def updates(self, start: int = 0) -> Iterator[Update]:
        """The updates from step `start` on."""
        orders: dict[str, tuple[int, np.ndarray]] = {}
        for stream, taken in islice(self._sampled_tasks(), start, None):
            epoch, step = divmod(taken, stream.steps_per_epoch)
            if stream.task not in orders or orders[stream.task][0] != epoch:
                keys = child_keys(stable_key(self.seed, self.phase, stream.task, epoch), stream.positions)
                orders[stream.task] = epoch, stream.positions[np.argsort(keys)]
            first = step * stream.update_size
            yield (Part(stream.task, orders[stream.task][1][first : first + stream.update_size]),)

    def _sampled_tasks(self) -> Iterator[tuple[Stream, int]]:
        """For each step: the stream, and how many steps it has had before."""
        taken, quotas = [0] * len(self.streams), self.quotas
        # The floor lets a task whose weight has underflowed be sampled once the others have finished.
        weights = np.maximum(np.array(self.weights, float), 1e-300)
        bounds = weights.cumsum()
        key = stable_key(self.seed, self.phase, "tasks")
        for first in count(0, _SAMPLES_AT_ONCE):
            for uniform in to_unit(child_keys(key, np.arange(first, first + _SAMPLES_AT_ONCE))):
                chosen = int(bounds.searchsorted(uniform * bounds[-1], side="right"))
                yield self.streams[chosen], taken[chosen]
                taken[chosen] += 1
                if quotas and taken[chosen] == quotas[chosen]:
                    if taken == quotas:
                        return
                    weights[chosen] = 0
                    bounds = weights.cumsum()
