"""Scores a split: each example once, after the gather."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from nlpmt import interrupts
from nlpmt.batch import Batch, HeadOutput, Outputs, Ragged, gather, take
from nlpmt.console import progress
from nlpmt.data.dataset import Dataset
from nlpmt.errors import Interrupted, RunError
from nlpmt.model import ForwardSpec
from nlpmt.parallel import Strategy
from nlpmt.tasks.base import Task, tally_of

SORTED_BATCHES = 64  # so many batches at a time are sorted by length
TOKENS_PER_PASS = {"cpu": 2048, "cuda": 32768}  # for each replica
# With `shards`, these two stand in for what follows from the replicas and from batch_size, which may change in a run.
TOKENS_PER_SHARD = {"cpu": 1024, "cuda": 8192}
FIXED_BATCH_SIZE = 32


@dataclass
class Score:
    """The result of one pass over a split. Only the main process has the `tally` behind it."""

    n: int
    seconds: float
    metrics: dict[str, float]
    tally: dict[str, list[Any]] = field(default_factory=dict)


def evaluate(
    model: nn.Module,
    strategy: Strategy,
    task: Task,
    data: Dataset,
    positions: np.ndarray | None = None,
    each_batch: Callable[[Outputs, Batch], object] | None = None,
    before_pass: Callable[[], object] | None = None,
) -> Score:
    """Score all of `data`, or the given positions. The task's metric state is empty before and after.

    The main process hands each batch with its outputs to `each_batch`, in order. Before each forward pass, every
    process calls `before_pass`, by default `stop_if_asked`.
    """
    before_pass = before_pass or partial(stop_if_asked, strategy)
    positions = np.arange(len(data)) if positions is None else positions
    model.eval()
    loss_sum = loss_count = 0.0
    blank = _peek(task) if strategy.is_main else None
    started = time.perf_counter()
    with progress(f"Evaluating {task.name}", len(positions)) as advance:
        for rows in in_batches(positions, stretch_size(strategy, task)):
            stretch = data.batch(rows)
            result = _run_by_length(stretch, strategy, task, before_pass, advance)
            loss_sum, loss_count = loss_sum + float(result.loss_sum), loss_count + float(result.loss_count)
            for part in in_batches(np.arange(len(rows)), _batch_size(strategy, task)) if strategy.is_main else ():
                out, batch = take(result.outputs, part), take(stretch, part)
                if data.summary.labelled:
                    task.update_metrics(out, batch)
                if each_batch:
                    each_batch(out, batch)
    seconds = time.perf_counter() - started
    tally = dict(tally_of(task))

    def read() -> dict[str, float]:
        metrics, left = read_metrics(task, loss_sum, loss_count), _peek(task)
        if left and left != blank and left.items() <= metrics.items():
            raise RunError(f"{task.name}: get_metrics(reset=True) must forget what it has seen, or scores would mix.")
        return metrics

    return Score(len(positions), seconds, strategy.on_main(read) if data.summary.labelled else {}, tally)


def stretch_size(strategy: Strategy, task: Task) -> int:
    """How many examples at a time are sorted by length."""
    return SORTED_BATCHES * _batch_size(strategy, task)


def _batch_size(strategy: Strategy, task: Task) -> int:
    return FIXED_BATCH_SIZE if strategy.setup.shards else task.options.batch_size


def _tokens_at_once(strategy: Strategy, task: Task, longest: int) -> int:
    if shards := strategy.setup.shards:
        return TOKENS_PER_SHARD[strategy.device.type] * shards
    # With no activations to keep, twice the largest training batch is safe. A CPU does best on what fits its cache.
    return min(TOKENS_PER_PASS[strategy.device.type] * strategy.setup.replicas, 2 * task.options.batch_size * longest)


def _run_by_length(
    stretch: Batch, strategy: Strategy, task: Task, before_pass: Callable[[], object], advance: Callable[..., None]
) -> HeadOutput:
    """Run examples of like length together, and return their result in the order given."""
    tokens = stretch["input_ids"].lengths.numpy()
    order = np.argsort(-tokens, kind="stable")  # if memory is too short, that shows at once
    passes = (tokens[order].cumsum() - 1) // _tokens_at_once(strategy, task, int(tokens.max()))
    results = []
    for rows in np.split(order, np.flatnonzero(np.diff(passes)) + 1):
        before_pass()
        batch = take(stretch, rows)
        results.append(strategy.evaluate(batch, ForwardSpec(task.head_name)))
        _check_finite(results[-1], task, batch["idx"])
        advance(len(rows), len(rows))
    whole = gather(results)
    return whole._replace(outputs=take(whole.outputs, np.argsort(order)))


def _peek(task: Task) -> dict[str, float] | None:
    """The scores as they stand. A task that keeps them outside its tally may fail to reset them."""
    if (scores := current_metrics(task)) is None:
        return None
    return {name: value for name, value in scores.items() if name != "loss"}


def current_metrics(task: Task) -> dict[str, float] | None:
    """The task's scores, without a reset; None if it cannot give them yet."""
    with suppress(Exception):  # with little or nothing seen, a plugin's code may well divide by zero
        return {name: float(value) for name, value in task.get_metrics().items()}
    return None


def in_batches(positions: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(positions, range(size, len(positions), size))


def read_metrics(task: Task, loss_sum: float, loss_count: float) -> dict[str, float]:
    """The task's scores and its mean loss; reading them empties its metric state."""
    metrics = {name: float(value) for name, value in task.get_metrics(reset=True).items()}
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise RunError(f"The metric {name} of {task.name} is {value}.")
    return metrics | {"loss": loss_sum / loss_count if loss_count else 0.0}


def stop_if_asked(strategy: Strategy, flag: bool = False) -> bool:
    """Raise Interrupted in every process if any has a signal. The same all-reduce returns whether any set `flag`."""
    signum, flagged = divmod(strategy.largest(2 * interrupts.pending() + flag), 2)
    if signum:
        raise Interrupted(signum, in_order=True)
    return bool(flagged)


def _check_finite(result: HeadOutput, task: Task, ids: list[object]) -> None:
    tensors = [column.values if isinstance(column, Ragged) else column for column in result.outputs.values()]
    if not math.isfinite(result.loss_sum) or any(tensor.isnan().any() for tensor in tensors):
        raise RunError(f"{task.name}: the model's output is not finite, in a batch with the example {ids[0]}.")
