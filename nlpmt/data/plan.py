"""Chooses the tasks and the examples of each update, from the seed, the phase and the step alone."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, islice, repeat
from typing import NamedTuple

import numpy as np

from nlpmt.hashing import child_keys, stable_key, to_unit

_SAMPLES_AT_ONCE = 4096
_MOST_SIMULATED_STEPS = 20_000


@dataclass(frozen=True, eq=False)
class Stream:
    """One task's training examples, which are shuffled again for each epoch."""

    task: str
    positions: np.ndarray
    update_size: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.positions) / self.update_size)

    def epoch(self, key: int) -> Callable[[int], np.ndarray]:
        """From a step of the epoch that has this key to its positions."""
        order = self.positions[np.argsort(child_keys(key, self.positions))]
        return lambda step: order[step * self.update_size : (step + 1) * self.update_size]


class Part(NamedTuple):
    """One task's examples in an update, over all devices and accumulation steps."""

    task: str
    positions: np.ndarray


Update = tuple[Part, ...]


@dataclass(frozen=True)
class BatchPlan:
    """Each step samples `tasks_per_step` different tasks by weight.

    With `max_epochs`, the plan has the fewest steps in which each task gets its epochs. A task that needs every
    remaining step goes first, then those with epochs left. The others fill what places remain, and so get more epochs.
    """

    seed: int
    phase: str
    streams: Sequence[Stream]
    weights: Sequence[float]
    max_epochs: float | None
    tasks_per_step: int = 1

    def __post_init__(self) -> None:
        assert 1 <= self.tasks_per_step <= len(self.streams)

    @property
    def steps_per_epoch(self) -> int:
        return self._steps_for([stream.steps_per_epoch for stream in self.streams])

    @property
    def quotas(self) -> list[int] | None:
        """The number of steps after which each task has used up its epochs."""
        if self.max_epochs is None:
            return None
        return [max(1, math.ceil(round(self.max_epochs * stream.steps_per_epoch, 9))) for stream in self.streams]

    @property
    def steps(self) -> int | None:
        """The number of updates; None if they never end."""
        return self._steps_for(quotas) if (quotas := self.quotas) else None

    def _steps_for(self, batches: Sequence[int]) -> int:
        return max(*batches, -(-sum(batches) // self.tasks_per_step))

    def updates(self, start: int = 0) -> Iterator[Update]:
        """The updates from step `start` on. Their parts are in the order of the streams."""
        epochs: dict[str, tuple[int, Callable[[int], np.ndarray]]] = {}

        def part(stream: Stream, taken: int) -> Part:
            epoch, step = divmod(taken, stream.steps_per_epoch)
            if stream.task not in epochs or epochs[stream.task][0] != epoch:
                epochs[stream.task] = epoch, stream.epoch(stable_key(self.seed, self.phase, stream.task, epoch))
            return Part(stream.task, epochs[stream.task][1](step))

        for sampled in islice(self._sampled_tasks(), start, None):
            yield tuple(part(stream, taken) for stream, taken in sampled)

    def shares(self, steps: int | None) -> list[float]:
        """For each stream, the share of the first `steps` updates that hold it. A long plan's is an estimate."""
        simulated, plan = min(steps or _MOST_SIMULATED_STEPS, _MOST_SIMULATED_STEPS), self
        if steps and self.max_epochs:
            plan = replace(self, max_epochs=self.max_epochs * (simulated / steps))
        held = Counter(stream for sampled in islice(plan._sampled_tasks(), simulated) for stream, _ in sampled)
        return [held[stream] * self.tasks_per_step / held.total() for stream in self.streams]

    def _sampled_tasks(self) -> Iterator[list[tuple[Stream, int]]]:
        """For each step: its streams, each with the number of steps that it has had before."""
        taken, quotas, steps = [0] * len(self.streams), self.quotas, self.steps
        # The floor lets a task whose weight has underflowed be sampled once the others have finished.
        weights = [max(float(weight), 1e-300) for weight in self.weights]
        for step, uniforms in zip(range(steps) if steps else count(), self._uniforms(), strict=False):
            priorities = [0] * len(taken)
            if quotas and steps:
                priorities = [(had < due) + (due - had == steps - step) for had, due in zip(taken, quotas, strict=True)]
            chosen = _sample(weights, priorities, uniforms) if uniforms else range(len(taken))
            yield [(self.streams[index], taken[index]) for index in chosen]
            for index in chosen:
                taken[index] += 1

    def _uniforms(self) -> Iterator[Sequence[float]]:
        """For each step, a number in [0, 1) for each task to be sampled; none if every task is in every step."""
        if self.tasks_per_step == len(self.streams):
            yield from repeat(())
        keys = [stable_key(self.seed, self.phase, "tasks")]
        keys += [stable_key(keys[0], draw) for draw in range(1, self.tasks_per_step)]
        for first in count(0, _SAMPLES_AT_ONCE):
            steps = np.arange(first, first + _SAMPLES_AT_ONCE)
            yield from to_unit(child_keys(np.array(keys, np.uint64), steps[:, None])).tolist()


def _sample(weights: Sequence[float], priorities: Sequence[int], uniforms: Sequence[float]) -> list[int]:
    """Sample without replacement: each time by weight, among the highest priority that is left."""
    left, chosen = list(priorities), []
    for uniform in uniforms:
        highest = max(left)
        bounds = list(accumulate(weight * (own == highest) for weight, own in zip(weights, left, strict=True)))
        chosen.append(bisect(bounds, uniform * bounds[-1]))
        left[chosen[-1]] = -1
    return sorted(chosen)
