"""Labels that are written as flags: a column for each, a row of ones and zeros, or an object of them."""

from collections.abc import Sequence
from contextlib import suppress

from nlpmt.data import Column, Example, Record
from nlpmt.data.readers import literals
from nlpmt.errors import BadRow, DataError
from nlpmt.tasks.labels import find_label, label_key, spelling

_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def flag_in(record: Record, column: Column) -> bool:
    if (flag := _FLAGS.get(label_key(record.value(column)))) is not None:
        return flag
    with suppress(BadRow):
        if (number := record.number(column)) in (0, 1):
            return bool(number)
    record.fail(f"column {column!r} holds {spelling(record.value(column))!r}, but should be 1 or 0.")


def flagged(row: Record | Example, value: object, labels: Sequence[str]) -> list[str] | None:
    """The names that an object or a row of flags sets. None if the value is neither"""
    value = literals.decoded(value)
    if isinstance(value, dict):
        for name, flag in value.items():
            if label_key(flag) not in _FLAGS:
                row.fail(f"the label {name!r} has the value {flag!r:.40}, but a flag should be 1 or 0")
        return [name for name, flag in value.items() if _FLAGS[label_key(flag)]]
    if not (isinstance(value, list) and value[1:] and all(label_key(item) in _FLAGS for item in value)):
        return None
    if not labels or all(find_label(labels, item) is not None for item in value):
        # Two names, such as 0 and 1, unless one is repeated or they are JSON's true and false.
        if len(set(map(label_key, value))) == len(value) and not isinstance(value[0], bool):
            return None
        if not labels:
            raise DataError(f"{row.where}: the label {value!r:.60} is a row of flags. Set labels to their names.")
    if len(value) == len(labels):
        return [name for name, flag in zip(labels, value, strict=True) if _FLAGS[label_key(flag)]]
    if len(set(map(label_key, value))) < len(value):
        row.fail(f"the label is a row of {len(value)} flags, and labels has {len(labels)} names")
    return None
