"""Scores a split: each example once, after the gather."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from nlpmt import interrupts
from nlpmt.batch import Batch, HeadOutput, Outputs, gather, size, take, values_of
from nlpmt.console import progress
from nlpmt.data.by_sequence import by_sequence, summed_by_example
from nlpmt.data.dataset import Dataset
from nlpmt.data.joint import JointDataset
from nlpmt.errors import Interrupted, RunError
from nlpmt.joint_batch import by_head
from nlpmt.model import ForwardSpec
from nlpmt.parallel import Strategy
from nlpmt.tasks.base import Task, tally_of, trained_as
from nlpmt.training.allocator import HeapTrimmer
from nlpmt.training.whole_split import EmbeddedCorpora, WholeSplit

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
    handlers = {task.name: each_batch} if each_batch else {}
    return evaluate_together(model, strategy, [task], data, positions, handlers, before_pass)[task.name]


def evaluate_together(
    model: nn.Module,
    strategy: Strategy,
    tasks: Sequence[Task],
    data: Dataset | JointDataset,
    positions: np.ndarray | None = None,
    each_batch: Mapping[str, Callable[[Outputs, Batch], object]] | None = None,
    before_pass: Callable[[], object] | None = None,
    corpora: EmbeddedCorpora | None = None,
) -> dict[str, Score]:
    """As `evaluate`, for one task or for several heads on one encoder pass. The handlers and scores go by task."""
    before_pass = before_pass or partial(stop_if_asked, strategy)
    positions = np.arange(len(data)) if positions is None else positions
    model.eval()
    spec, members = forward_spec(tasks), data.members if isinstance(data, JointDataset) else {tasks[0].name: data}
    scorers = {
        task.name: _Scorer(task, strategy, members[task.name].summary.labelled, (each_batch or {}).get(task.name))
        for task in tasks
    }
    started = time.perf_counter()
    task, at_once = tasks[0], stretch_size(strategy, tasks[0])
    in_passes = _run_by_sequence if task._independent_sequences else _run_by_length
    run = partial(in_passes, strategy=strategy, tasks=tasks, before_pass=before_pass, after_pass=HeapTrimmer())
    whole = WholeSplit(task, strategy, at_once, run, {} if corpora is None else corpora)
    if isinstance(data, Dataset) and (found := whole.evaluate(model, data, positions)):
        for rows in in_batches(np.arange(len(positions)), at_once):
            loss = (0.0, 0.0) if rows[0] else found[:2]
            scorers[task.name].add(data.batch(positions[rows]), HeadOutput(*loss, take(found.outputs, rows)))
    else:
        rows_run = len(positions)
        if task._independent_sequences:
            rows_run = int(members[task.name].ragged("sequence_lengths").lengths.numpy()[positions].sum())
        with progress(f"Evaluating {spec.head if spec.heads else task.name}", rows_run) as advance:
            for stretch in map(data.batch, in_batches(positions, at_once)):
                result = run(stretch, advance)
                parts = by_head(stretch, result.outputs, spec.heads) if spec.heads else {task.name: (stretch, result)}
                for name, own in parts.items():
                    scorers[name].add(*own)
    seconds = time.perf_counter() - started
    return {name: scorer.score(seconds) for name, scorer in scorers.items()}


def forward_spec(tasks: Sequence[Task]) -> ForwardSpec:
    """Of one task, or of several heads of one declaration."""
    if len(tasks) == 1:
        return ForwardSpec(tasks[0].head_name)
    return ForwardSpec(trained_as(tasks[0]), heads=tuple(task.name for task in tasks))


class _Scorer:
    """Hands one task its gathered results."""

    def __init__(
        self, task: Task, strategy: Strategy, labelled: bool, each_batch: Callable[[Outputs, Batch], object] | None
    ) -> None:
        self.task, self.strategy, self.labelled, self.each_batch = task, strategy, labelled, each_batch
        self.examples, self.loss_sum, self.loss_count = 0, 0.0, 0.0
        self.blank = _peek(task) if strategy.is_main else None

    def add(self, stretch: Batch, result: HeadOutput) -> None:
        self.examples += size(stretch)
        self.loss_sum += float(result.loss_sum)
        self.loss_count += float(result.loss_count)
        if self.strategy.is_main:
            for part in in_batches(np.arange(size(stretch)), _batch_size(self.strategy, self.task)):
                out, batch = take(result.outputs, part), take(stretch, part)
                if self.labelled:
                    self.task.update_metrics(out, batch)
                if self.each_batch:
                    self.each_batch(out, batch)

    def score(self, seconds: float) -> Score:
        tally = dict(tally_of(self.task))
        return Score(self.examples, seconds, self.strategy.on_main(self._read) if self.labelled else {}, tally)

    def _read(self) -> dict[str, float]:
        task = self.task
        metrics, left = read_metrics(task, self.loss_sum, self.loss_count), _peek(task)
        if left and left != self.blank and left.items() <= metrics.items():
            raise RunError(f"{task.name}: get_metrics(reset=True) must forget what it has seen, or scores would mix.")
        return metrics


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
    stretch: Batch,
    advance: Callable[..., None],
    strategy: Strategy,
    tasks: Sequence[Task],
    before_pass: Callable[[], object],
    after_pass: Callable[[], object],
) -> HeadOutput:
    """Run examples of like length together, and return their result in the order given."""
    tokens, spec = stretch["input_ids"].lengths.numpy(), forward_spec(tasks)
    order = np.argsort(-tokens, kind="stable")  # if memory is too short, that shows at once
    passes = (tokens[order].cumsum() - 1) // _tokens_at_once(strategy, tasks[0], int(tokens.max()))
    results = []
    for rows in np.split(order, np.flatnonzero(np.diff(passes)) + 1):
        before_pass()
        batch = take(stretch, rows)
        results.append(strategy.evaluate(batch, spec))
        _check_finite(results[-1], spec.head if spec.heads else tasks[0].name, batch["idx"])
        after_pass()
        advance(len(rows), len(rows))
    whole = gather(results)
    return whole._replace(outputs=take(whole.outputs, np.argsort(order)))


def _run_by_sequence(
    stretch: Batch,
    advance: Callable[..., None],
    strategy: Strategy,
    tasks: Sequence[Task],
    before_pass: Callable[[], object],
    after_pass: Callable[[], object],
) -> HeadOutput:
    """Spread an example's sequences over the passes, so that a whole book takes no more memory than a short text."""
    result = _run_by_length(by_sequence(stretch), advance, strategy, tasks, before_pass, after_pass)
    return result._replace(outputs=summed_by_example(result.outputs, stretch))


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


def _check_finite(result: HeadOutput, task: str, ids: list[object]) -> None:
    tensors = map(values_of, result.outputs.values())
    if not math.isfinite(result.loss_sum) or any(tensor.isnan().any() for tensor in tensors):
        raise RunError(f"{task}: the model's output is not finite, in a batch with the example {ids[0]}.")
