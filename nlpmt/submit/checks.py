"""Validates a leaderboard file strictly, since the data readers accept what a leaderboard does not."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nlpmt.errors import DataError
from nlpmt.submit.boards import FileSpec

_HEADER = "index\tprediction"
_SCORE = re.compile(r"\d+(\.\d+)?", re.ASCII)
_INDEX = re.compile(r"\d{1,18}", re.ASCII)


class _Entry(NamedTuple):
    line: int
    idx: object
    label: object = None


def check(spec: FileSpec, path: Path, content: bytes, remedy: str) -> None:
    """Raise a DataError unless the file has one valid prediction for each official test example.

    `remedy` says how to have a damaged file written again.
    """
    try:
        lines = content.decode().removesuffix("\n").split("\n")
        *groups, predictions = [list(_table(lines))] if spec.name.endswith(".tsv") else _objects(spec, lines)
        for entry in predictions:
            if expected := _expected(spec, entry.label):
                raise _BadLine(entry.line, f"the prediction {entry.label!r} should be {expected}")
        nouns = [*("passages", "questions")[: len(groups)], "predictions"]
        levels = zip(nouns, [*groups, predictions], [*spec.groups, spec.size], strict=True)
        for noun, entries, size in reversed(list(levels)):
            if len(entries) != size:
                raise DataError(
                    f"{path} has {len(entries):,} {noun}, and the official test split of {spec.task} has {size:,}. "
                    "Predict the whole official test file, in a new run."
                )
            _check_ids(entries, in_order=spec.name.endswith(".tsv"))
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. {remedy}") from None
    except _BadLine as fault:
        raise DataError(f"{path}:{fault.args[0]}: {fault.args[1]}. {remedy}") from None


class _BadLine(Exception):
    """A line, and what is wrong with it."""


def _table(lines: Sequence[str]) -> Iterator[_Entry]:
    if lines[0] != _HEADER:
        raise _BadLine(1, f"the header is {lines[0][:40]!r}, and should be {_HEADER!r}")
    for number, line in enumerate(lines[1:], 2):
        index, _, label = line.partition("\t")
        yield _Entry(number, int(index) if _INDEX.fullmatch(index) else index, label)


def _objects(spec: FileSpec, lines: Sequence[str]) -> list[list[_Entry]]:
    """The predictions; before them, for a nested file, its passages and its questions."""
    passages, questions, predictions = [], [], []
    for number, line in enumerate(lines, 1):
        try:
            row = json.loads(line)
            if not spec.groups:
                predictions.append(_Entry(number, row["idx"], row["label"]))
                continue
            passages.append(_Entry(number, row["idx"]))
            for question in row["passage"]["questions"]:
                questions.append(_Entry(number, question["idx"]))
                predictions += [_Entry(number, answer["idx"], answer["label"]) for answer in question["answers"]]
        except (ValueError, KeyError, TypeError, RecursionError):
            keys = "idx and passage.questions, with their answers" if spec.groups else "idx and label"
            raise _BadLine(number, f"this should be a JSON object with {keys}") from None
    return [passages, questions, predictions] if spec.groups else [predictions]


def _expected(spec: FileSpec, label: object) -> str | None:
    """What a prediction should be, if it is not that. Types count, since to Python true is 1."""
    if spec.labels:
        valid = type(label) is type(spec.labels[0]) and label in spec.labels
        return None if valid else f"one of {', '.join(map(repr, spec.labels))}"
    if spec.scale:
        valid = isinstance(label, str) and bool(_SCORE.fullmatch(label)) and float(label) <= spec.scale
        return None if valid else f"a number from 0 to {spec.scale:g}"
    return None if isinstance(label, str) and label.strip() else "a text"


def _check_ids(entries: Sequence[_Entry], in_order: bool) -> None:
    seen: dict[object, int] = {}
    for position, (line, idx, _) in enumerate(entries):
        if type(idx) is not int or not 0 <= idx < len(entries):
            raise _BadLine(line, f"the id {idx!r} is not one of the official test split's, 0 to {len(entries) - 1}")
        if idx in seen:
            raise _BadLine(line, f"the id {idx} is on line {seen[idx]} already")
        if in_order and idx != position:
            raise _BadLine(line, f"the index is {idx}, and should be {position}")
        seen[idx] = line
