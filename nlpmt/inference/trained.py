"""Implements `nlpmt.load`: prediction and evaluation with a trained run, from Python."""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nlpmt.data import Example
from nlpmt.data.readers.parquet import names_of
from nlpmt.data.tables import DataInMemory, features_of
from nlpmt.inference import scoring
from nlpmt.inference.stored import StoredRun
from nlpmt.inference.streams import examples_in
from nlpmt.runs.arguments import Overrides, override_texts
from nlpmt.tasks import Task
from nlpmt.tasks.inputs.layouts import InputFile, examples_of, reading_of
from nlpmt.tasks.inputs.objects import from_objects


def load(run_dir: str | Path, overrides: Overrides = ()) -> "TrainedRun":
    """Open a run folder for prediction. It needs neither the training data nor the hub, and is never written to.

    `overrides` are as for `run`, such as `{"cuda": -1}` or the new place of a plugin. A mistake in the folder, the
    overrides or later in the inputs raises `UserError`.
    """
    return TrainedRun(StoredRun(run_dir, override_texts(overrides)))


class TrainedRun:
    """What `nlpmt.load` returns. A task's weights load when it is first used, and then stay in memory."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run

    def __repr__(self) -> str:
        return f"<TrainedRun {self._run.folder}: {', '.join(self.tasks)}>"

    @property
    def tasks(self) -> tuple[str, ...]:
        """The names of the run's tasks."""
        return self._run.names

    def predict(self, task: str | None, inputs: Any) -> list[dict[str, Any]]:
        """A prediction line for each example, in order, as in the run's own prediction files.

        `task` may be None if the run has one. `inputs` is a `pathlib.Path` of a file, a pandas data frame, a
        `datasets.Dataset`, or an iterable of: strings; pairs of strings; for tagging, lists of words; dicts whose keys
        are the task's columns or the fields of `Example`; or `Example`s. A lone string, dict or Example counts as a
        list of one. Truncation is reported as a warning.
        """
        return list(self.stream(task, inputs))

    def stream(self, task: str | None, inputs: Any) -> Iterator[dict[str, Any]]:
        """As `predict`, but it takes inputs and yields lines in chunks, in bounded memory."""
        chosen = self._run.task(task)
        with _examples(chosen, inputs) as examples:
            yield from scoring.predict(self._run, chosen, examples, warnings.warn)

    def evaluate(self, task: str | None, inputs: Any) -> dict[str, Any]:
        """Score the labelled ones among inputs as for `predict`. Returns what the command `evaluate` prints."""
        chosen = self._run.task(task)
        with _examples(chosen, inputs) as examples:
            return scoring.score(self._run, chosen, examples, warnings.warn, "the inputs")


def _examples(task: Task, inputs: Any) -> AbstractContextManager[Iterator[Example]]:
    paths = inputs if isinstance(inputs, list | tuple) else [inputs]
    if paths and all(isinstance(path, os.PathLike) for path in paths):
        return examples_in(task, [Path(path) for path in paths])
    class_names = (set(names_of(feature)) for feature in features_of(inputs).values())
    if task.declaration and any(names.issuperset(task.labels) for names in class_names):
        return _with_class_names(task, inputs)
    return nullcontext(from_objects(task, inputs))


@contextmanager
def _with_class_names(task: Task, dataset: Any) -> Iterator[Iterator[Example]]:
    """A Dataset's rows hold the numbers of their classes, so it is read as it would be for training."""
    with TemporaryDirectory(prefix="nlpmt-") as scratch:
        DataInMemory(dataset, "inputs").write(path := Path(scratch, "inputs.parquet"))
        yield examples_of(task, [reading_of(task, InputFile(path, "inputs"), Path(scratch))])
