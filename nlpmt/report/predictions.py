"""Reads a trial's prediction file."""

import json
from typing import Any

from nlpmt.report.trials import ScoredTrial
from nlpmt.run_files import predictions_file

Line = dict[str, Any]
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)
"""What lines raise that do not have the shape of their kind."""


class Unusable(Exception):
    """The predictions give no interval. The message says why."""


def read_predictions(trial: ScoredTrial) -> list[Line]:
    name = predictions_file(trial.task, trial.split)
    try:
        rows = (trial.run.path / name).read_bytes().splitlines()
    except OSError as error:
        raise Unusable(f"{name}: {error.strerror}") from None
    try:
        lines = json.loads(b"[" + b",".join(rows) + b"]")  # one call is much faster than one for each line
    except ValueError:
        lines = list(map(_parsed, rows))
    for number, line in enumerate(lines, 1):
        if not (isinstance(line, dict) and "idx" in line and "prediction" in line and "label" in line):
            raise Unusable(f"{name}, line {number}, is not a prediction")
    if len(lines) != trial.examples or not lines:
        raise Unusable(f"{name} has {len(lines):,} lines for {trial.examples:,} examples")
    return lines


def _parsed(row: bytes) -> Any:
    try:
        return json.loads(row)
    except ValueError:
        return None
