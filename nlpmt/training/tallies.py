"""The training scores since the last validation. A checkpoint holds them, so that a stop does not change them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from nlpmt.batch import Batch, HeadOutput, size
from nlpmt.metrics.sets import PackedSet
from nlpmt.tasks.base import Task, tally_of
from nlpmt.training.evaluation import Score, current_metrics, read_metrics

_CONTAINERS = {kind.__name__: kind for kind in (tuple, set, frozenset, dict)}


@dataclass
class _Totals:
    examples: int = 0
    loss_sum: float = 0.0
    loss_count: float = 0.0


class Tallies:
    """Every process adds up the losses. Only the main one, for which `scores` is true, updates the tasks' metrics."""

    def __init__(self, tasks: Mapping[str, Task], scores: bool) -> None:
        self._tasks, self._scores = tasks, scores
        self._totals: dict[str, _Totals] = defaultdict(_Totals)
        self._closed: dict[str, Score] = {}

    def add(self, name: str, batches: Sequence[Batch], results: Sequence[HeadOutput]) -> None:
        totals = self._totals[name]
        for batch, result in zip(batches, results, strict=True):
            totals.examples += size(batch)
            totals.loss_sum += float(result.loss_sum)
            totals.loss_count += float(result.loss_count)
            if self._scores:
                self._tasks[name].update_metrics(result.outputs, batch)

    def mean_loss(self, name: str) -> float:
        return self._totals[name].loss_sum / (self._totals[name].loss_count or 1)

    def close(self) -> dict[str, Score]:
        """The scores, which frees the tasks' metrics for a validation. They are kept until `clear`."""
        while self._totals:
            name, totals = self._totals.popitem()
            metrics = read_metrics(self._tasks[name], totals.loss_sum, totals.loss_count)
            self._closed[name] = Score(totals.examples, 0.0, metrics)
        return self._closed

    def clear(self) -> None:
        self._totals.clear()
        self._closed = {}

    def state_dict(self) -> dict[str, Any]:
        running = {}
        for name, totals in self._totals.items():
            with suppress(TypeError):  # a plugin's tally may hold any object
                task = self._tasks[name]
                tally = {column: _to_json(values) for column, values in tally_of(task).items()}
                running[name] = {"totals": asdict(totals), "tally": tally, "metrics": current_metrics(task)}
        closed = {name: {"n": s.n, "seconds": s.seconds, "metrics": s.metrics} for name, s in self._closed.items()}
        return {"running": running, "closed": closed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A task that keeps its metrics outside its tally starts again from nothing."""
        self._closed = {name: Score(**score) for name, score in state["closed"].items()}
        for name, saved in state["running"].items() if self._scores else ():
            tally = tally_of(self._tasks[name])
            tally.update({column: _from_json(values) for column, values in saved["tally"].items()})
            if saved["metrics"] is not None and current_metrics(self._tasks[name]) == saved["metrics"]:
                self._totals[name] = _Totals(**saved["totals"])
            else:
                tally.clear()


def _to_json(value: Any) -> Any:
    """Containers other than lists are wrapped in an object that names their type."""
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) is list:
        return [_to_json(item) for item in value]
    if isinstance(value, PackedSet):
        return {"bits": f"{value.bits:x}"}
    if type(value) not in _CONTAINERS.values():
        raise TypeError(type(value))
    return {type(value).__name__: _to_json(list(value.items() if isinstance(value, dict) else value))}


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        [(kind, items)] = value.items()
        return PackedSet(int(items, 16)) if kind == "bits" else _CONTAINERS[kind](_from_json(items))
    return [_from_json(item) for item in value] if isinstance(value, list) else value
