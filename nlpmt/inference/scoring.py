"""Predicts and scores new examples with the evaluator that training uses."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nlpmt import storage
from nlpmt.batch import Batch, Outputs
from nlpmt.data import Example
from nlpmt.data.dataset import Dataset
from nlpmt.errors import DataError
from nlpmt.inference.stored import StoredRun
from nlpmt.parallel import Strategy
from nlpmt.parallel.gpu import kernel_settings
from nlpmt.tasks import Task
from nlpmt.tasks.base import overview_of, per_class_of
from nlpmt.tasks.inputs.fields import Fields
from nlpmt.tasks.preparation import tokenise
from nlpmt.training import evaluation
from nlpmt.training.memory import for_prediction, memory_advice

Warn = Callable[[str], None]


def predict(run: StoredRun, task: Task, examples: Iterator[Example], warn: Warn) -> Iterator[dict[str, Any]]:
    """A prediction line for each example, in order and in bounded memory."""
    tokenizer = run.tokenizer(task)
    done = truncated = 0
    batches: deque[tuple[Outputs, Batch]] = deque()
    with TemporaryDirectory(prefix="nlpmt-") as scratch, _started(run, task) as strategy:
        path = Path(scratch, "inputs.arrow")
        stretch = evaluation.stretch_size(strategy, task)  # so that it rounds as in the run
        while some := list(islice(examples, stretch)):
            with storage.naming(path):
                summary = tokenise(task, tokenizer, iter(some), path, "inputs", with_gold=all(map(task.has_gold, some)))
            model = run.model(task)
            if not done:
                strategy.prepare(model)
            data = Dataset(path, replace(summary, labelled=False), first=done)  # a stretch has no score of its own
            with kernel_settings(strategy.setup.precision):  # not around the caller's own code
                evaluation.evaluate(model, strategy, task, data, each_batch=lambda *both: batches.append(both))
            while batches:  # lines take many times the memory of the outputs
                yield from task.prediction_lines(*batches.popleft())
            done, truncated = done + summary.examples, truncated + summary.truncated
            path.unlink()  # still mapped, so it must not be written over
    _report(task, tokenizer.max_length, truncated, done, warn)


def score(run: StoredRun, task: Task, examples: Iterator[Example], warn: Warn, source: str) -> dict[str, Any]:
    """The number of labelled examples, and their scores as `results.json` has them."""
    if (first := next(examples, None)) is None:
        raise DataError(f"There is no example of {task.name} in {source}.")
    read = count()  # advanced once for each example
    labelled = (own for own, _ in zip(chain([first], examples), read, strict=False) if task.has_gold(own))
    tokenizer = run.tokenizer(task)
    with TemporaryDirectory(prefix="nlpmt-") as scratch, _started(run, task) as strategy:
        path = Path(scratch, "inputs.arrow")
        with storage.naming(path):
            summary = tokenise(task, tokenizer, labelled, path, "inputs")
        if not summary.examples:
            raise DataError(
                f"{first.where}: there is no label, so nothing can be scored. Give the labels in the column "
                f"{Fields(task).choice_of('label')}, or use predict."
            )
        model, data = run.model(task), Dataset(path, summary)
        strategy.prepare(model)
        task.get_metrics(reset=True)  # an earlier call may have been interrupted
        with kernel_settings(strategy.setup.precision):
            found = evaluation.evaluate(model, strategy, task, data)
        overview, details = overview_of(task), per_class_of(task, found.tally, data)
        for warning in overview.scoring_warnings({"test": data}):
            warn(f"{task.name}: {warning}")
    _report(task, tokenizer.max_length, summary.truncated, found.n, warn)
    scores = {"task": task.name, "n": found.n, "truncated": summary.truncated, "metrics": found.metrics}
    if unlabelled := next(read) - found.n:
        warn(f"{task.name}: {unlabelled:,} examples have no label, and only the other {found.n:,} are scored.")
        scores["unlabelled"] = unlabelled
    return scores | overview.scored_with() | details


@contextmanager
def _started(run: StoredRun, task: Task) -> Iterator[Strategy]:
    strategy = run.strategy()
    with memory_advice(strategy.setup, f"while predicting {task.name}", for_prediction(strategy.setup, task)), strategy:
        yield strategy


def _report(task: Task, max_length: int, cut: int, total: int, warn: Warn) -> None:
    if cut:
        per_text = f" and max_seq_len = {limit}" if (limit := task.options.inputs.max_seq_len) else ""
        warn(f"{task.name}: {cut:,} of {total:,} examples were truncated, by max_length = {max_length}{per_text}.")
