"""Chooses how a column's values are written: as text in a CSV file, and under one Arrow type in a Parquet file."""

import json
from collections import defaultdict
from typing import Any

import pyarrow as pa

_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_EXACT_IN_FLOAT = 1 << 53


def as_text(value: Any) -> str | None:
    """Lists, objects, numbers and booleans are spelled as in JSON."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | tuple | dict | int | float):
        return json.dumps(value, ensure_ascii=False, default=as_text)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def plain_values(column: pa.Array | list[Any]) -> list[Any]:
    """Python has no type for nanoseconds, and would show a float32 with digits that it does not have."""
    if isinstance(column, list):
        return column
    as_string = pa.types.is_temporal(column.type) or column.type == pa.float32()
    return (column.cast(pa.string()) if as_string else column).to_pylist()


class ColumnType:
    """Finds the Arrow type that holds all of a column's values unchanged. Arrow's own inference would merge objects
    with different keys, and take `true` for a number."""

    def __init__(self) -> None:
        self._stored: set[pa.DataType] = set()
        self._classes: set[type] = set()
        self._largest = 0
        self._inner: dict[str | None, ColumnType] = defaultdict(ColumnType)  # an object's fields, or a list's items
        self._mixed = False

    def add_all(self, column: pa.Array | list[Any]) -> None:
        if not isinstance(column, list):
            self._stored.add(column.type)
            return
        for value in column:
            if value is not None and not self._mixed:
                self._add(value)

    def _add(self, value: Any) -> None:
        if isinstance(value, dict):
            self._mixed = not value or bool(self._inner and self._inner.keys() != value.keys())
            for key, item in value.items():
                self._inner[key].add_all([item])
        elif isinstance(value, list):
            self._inner[None].add_all(value)
        elif type(value) is int:
            self._largest = max(self._largest, value, ~value)
        self._classes.add(type(value))

    def arrow(self) -> pa.DataType | None:
        """None if there is no such type."""
        found = {*self._stored, self._of_values()} - {pa.null()}
        return None if len(found) > 1 else next(iter(found), pa.null())

    def _of_values(self) -> pa.DataType | None:
        inner = {key: own.arrow() for key, own in self._inner.items()}
        if self._mixed or self._largest >= 1 << 63 or any(own is None for own in inner.values()):
            return None
        if self._classes == {int, float} and self._largest <= _EXACT_IN_FLOAT:
            return pa.float64()
        if len(self._classes) != 1:
            return None if self._classes else pa.null()
        [cls] = self._classes
        return pa.list_(inner[None]) if cls is list else pa.struct(inner) if cls is dict else _SCALARS.get(cls)
