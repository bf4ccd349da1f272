"""Implements `nlpmt.load`: prediction and evaluation with a trained run, from Python."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from nlpmt.data import Example
from nlpmt.inference import scoring
from nlpmt.inference.stored import StoredRun
from nlpmt.inference.streams import examples_in
from nlpmt.tasks import Task
from nlpmt.tasks.inputs.objects import from_objects


def load(run_dir: str | Path, overrides: str | Sequence[str] = ()) -> "TrainedRun":
    """Open a run folder for prediction. It needs neither the training data nor the hub, and is never written to.

    `overrides` are those of `--overrides`, such as `"cuda = -1"` or the new place of a plugin. A mistake in the folder,
    the overrides or later in the inputs raises `UserError`.
    """
    return TrainedRun(StoredRun(run_dir, [overrides] if isinstance(overrides, str) else overrides))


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

        `task` may be None if the run has one. `inputs` is a `pathlib.Path` of a file, a pandas data frame, or an
        iterable of: strings; pairs of strings; for tagging, lists of words; dicts whose keys are the task's columns or
        the fields of `Example`; or `Example`s. A lone string, dict or Example counts as a list of one. Truncation is
        reported as a warning.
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
    return nullcontext(from_objects(task, inputs))
