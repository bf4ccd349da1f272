"""Reads a trial's prediction file."""

from typing import Any

from nlpmt.report.trials import ScoredTrial
from nlpmt.run_files import predictions_file
from nlpmt.runs.reader import UnreadableFile

Line = dict[str, Any]
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)
"""What lines raise that do not have the shape of their kind."""


class Unusable(Exception):
    """The predictions give no interval. The message says why."""


def read_predictions(trial: ScoredTrial) -> list[Line]:
    name = predictions_file(trial.task, trial.split)
    try:
        lines = trial.run.folder.predictions(trial.task, trial.split)
    except UnreadableFile as error:
        raise Unusable(error.brief) from None
    if len(lines) != trial.examples or not lines:
        raise Unusable(f"{name} has {len(lines):,} lines for {trial.examples:,} examples")
    return lines
