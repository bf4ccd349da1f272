"""Computes the points of the training curves, from numbers that are on the host already."""

import math
from collections.abc import Sequence
from typing import Any

from nlpmt.batch import HeadOutput
from nlpmt.training.loggers import Loggers


class Curves:
    """Each point covers the steps since the one before. A checkpoint holds their sums, so a stop changes no point."""

    def __init__(self, phase: str, loggers: Loggers) -> None:
        self._phase, self._loggers = phase, loggers
        self._losses: dict[str, tuple[float, float]] = {}  # by task: the sum and the count
        self._examples, self._seconds = 0, 0.0
        self._waiting: tuple[int, dict[str, float]] | None = None

    def add_loss(self, task: str, results: Sequence[HeadOutput]) -> None:
        for result in results:
            total, count = self._losses.get(task, (0.0, 0.0))
            self._losses[task] = total + float(result.loss_sum), count + float(result.loss_count)

    def end_step(self, step: int, lr: float, examples: int, seconds: float) -> None:
        self._examples, self._seconds = self._examples + examples, self._seconds + seconds
        if step % self._loggers.interval == 0:
            values = {f"loss/{task}": total / count for task, (total, count) in self._losses.items() if count}
            self._waiting = step, values | {"lr": lr, "examples_per_second": self._examples / self._seconds}
            self._losses, self._examples, self._seconds = {}, 0, 0.0

    def send(self, grad_norm: float | None) -> None:
        """A point waits for its step's gradient norm, which comes from the GPU with the next step's loss."""
        if self._waiting:
            (step, values), self._waiting = self._waiting, None
            if grad_norm is not None and math.isfinite(grad_norm):  # fp16 skips a step whose gradient overflows
                values["grad_norm"] = grad_norm
            self._loggers.log(self._phase, step, values)

    def state_dict(self) -> dict[str, Any]:
        return {"losses": self._losses, "examples": self._examples, "seconds": self._seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._losses, self._examples, self._seconds = dict(state["losses"]), state["examples"], state["seconds"]
