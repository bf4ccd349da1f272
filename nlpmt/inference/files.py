"""Implements `predict` and `evaluate`: one task or several, from files to an output."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import tee
from typing import Any

from nlpmt.console import log
from nlpmt.data import Example
from nlpmt.errors import DataError
from nlpmt.inference import scoring
from nlpmt.inference.output import Output
from nlpmt.inference.rows import TaskRows, side_by_side
from nlpmt.inference.stored import StoredRun
from nlpmt.inference.streams import Inputs, opened
from nlpmt.inference.table import write_table
from nlpmt.runs.predictions import json_line
from nlpmt.tasks import Task
from nlpmt.tasks.inputs.layouts import Reading, examples_of


def predict_files(
    run: StoredRun, names: Sequence[str], inputs: Sequence[str], form: str | None, output: Output
) -> None:
    tasks, several = [run.task(name) for name in names], len(names) > 1
    with opened(inputs, form) as given:
        readings = {task: _one_of_several(task, given) if several else given.readings(task) for task in tasks}
        if output.format == "jsonl":
            for task in run.in_turn(tasks):
                for line in _lines(run, task, examples_of(task, readings[task]), given):
                    output.file.write(json_line({"task": task.name} | line if several else line).encode())
            return
        rows = {task: TaskRows(task, readings[task], given.scratch / f"task-{at}") for at, task in enumerate(tasks)}
        for task in run.in_turn(tasks):
            examples, again = tee(rows[task].examples())
            rows[task].store(zip(again, _lines(run, task, examples, given), strict=True))
        given.refuse_changes()  # the rows are read again
        write_table(output, partial(side_by_side, list(rows.values())), names)
        given.refuse_changes()


def score_files(run: StoredRun, names: Sequence[str], inputs: Sequence[str], form: str | None) -> dict[str, Any]:
    """One task's scores, or those of several by name."""
    tasks, several = [run.task(name) for name in names], len(names) > 1
    readings, scores = {}, {}
    with opened(inputs, form) as given:
        for task in tasks:
            with _naming(task, several):
                readings[task] = given.readings(task)
        for task in run.in_turn(tasks):
            with _naming(task, several):
                scores[task.name] = scoring.score(run, task, examples_of(task, readings[task]), log.warning, str(given))
    return {name: scores[name] for name in names} if several else scores[names[0]]


def _lines(run: StoredRun, task: Task, examples: Iterator[Example], given: Inputs) -> Iterator[dict[str, Any]]:
    count = 0
    for line in scoring.predict(run, task, examples, log.warning):
        count += 1
        yield line
    if not count:
        raise DataError(f"There is no example of {task.name} in {given}.")
    log.info("Predicted %s example%s for %s.", f"{count:,}", "s" * (count != 1), task.name)


def _one_of_several(task: Task, given: Inputs) -> list[Reading]:
    """The input is checked to its end before any task is run. Its labels may be another task's."""

    def checked(with_labels: bool) -> list[Reading]:
        readings = given.readings(task, with_labels)
        deque(examples_of(task, readings), maxlen=0)
        return readings

    try:
        return checked(with_labels=True)
    except DataError as error:
        with _naming(task, several=True):
            readings = checked(with_labels=False)
        log.info("%s leaves the labels aside, since they are not its own. %s", task.name, error)
        return readings


@contextmanager
def _naming(task: Task, several: bool) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        if several:
            raise DataError(f"For the task {task.name}: {error}") from None
        raise
