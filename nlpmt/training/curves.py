"""Computes the points of the training curves, from numbers that are on the host already."""

import math
from collections.abc import Sequence
from typing import Any

from nlpmt.batch import HeadOutput
from nlpmt.training.balancers.balancing import Balance
from nlpmt.training.loggers import Loggers

Sums = dict[str, tuple[float, float]]  # by name: a sum and its count


class Curves:
    """Each point covers the steps since the one before. A checkpoint holds their sums, so a stop changes no point."""

    def __init__(self, phase: str, loggers: Loggers) -> None:
        self._phase, self._loggers = phase, loggers
        self._losses: Sums = {}  # by task
        self._balance: Sums = {}  # by curve
        # Since the last validation: the weights, and for each term its cosines with later ones.
        self._weights: Sums = {}
        self._cosines: dict[str, Sums] = {}
        self._examples, self._seconds = 0, 0.0
        self._waiting: tuple[int, dict[str, float]] | None = None

    def add_loss(self, task: str, results: Sequence[HeadOutput]) -> None:
        for result in results:
            _add(self._losses, task, float(result.loss_sum), float(result.loss_count))

    def add_balance(self, balance: Balance) -> None:
        for term, weight in balance.weights.items():
            _add(self._balance, f"weight/{term}", weight)
            _add(self._weights, term, weight)
        for (first, second), cosine in balance.cosines.items():
            _add(self._balance, f"cosine/{first}/{second}", cosine)
            _add(self._cosines.setdefault(first, {}), second, cosine)

    def take_balance(self) -> dict[str, Any]:
        """For metrics.jsonl: the balancer's mean weights, and any cosines, since the last call."""
        weights, cosines, self._weights, self._cosines = self._weights, self._cosines, {}, {}
        pairs = {first: _means(own) for first, own in sorted(cosines.items())}
        return {"weights": _means(weights)} | ({"cosines": pairs} if pairs else {})

    def end_step(self, step: int, lr: float, examples: int, seconds: float) -> None:
        self._examples, self._seconds = self._examples + examples, self._seconds + seconds
        if step % self._loggers.interval == 0:
            values = {f"loss/{task}": total / count for task, (total, count) in self._losses.items() if count}
            values |= _means(self._balance)
            self._waiting = step, values | {"lr": lr, "examples_per_second": self._examples / self._seconds}
            self._losses, self._balance, self._examples, self._seconds = {}, {}, 0, 0.0

    def send(self, grad_norm: float | None) -> None:
        """A point waits for its step's gradient norm, which comes from the GPU with the next step's loss."""
        if self._waiting:
            (step, values), self._waiting = self._waiting, None
            if grad_norm is not None and math.isfinite(grad_norm):  # fp16 skips a step whose gradient overflows
                values["grad_norm"] = grad_norm
            self._loggers.log(self._phase, step, values)

    def state_dict(self) -> dict[str, Any]:
        state = {"losses": self._losses, "examples": self._examples, "seconds": self._seconds}
        return state | {"balance": self._balance, "weights": self._weights, "cosines": self._cosines}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._losses, self._examples, self._seconds = dict(state["losses"]), state["examples"], state["seconds"]
        self._balance, self._weights, self._cosines = (state.get(key, {}) for key in ("balance", "weights", "cosines"))


def _add(sums: Sums, name: str, value: float, count: float = 1) -> None:
    total, counted = sums.get(name, (0.0, 0.0))
    sums[name] = total + value, counted + count


def _means(sums: Sums) -> dict[str, float]:
    return {name: total / count for name, (total, count) in sorted(sums.items())}
