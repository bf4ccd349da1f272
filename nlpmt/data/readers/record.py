"""Defines `Record`: one row, JSON object or sentence, with typed accessors whose errors name the file and line."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from nlpmt.data.readers import literals
from nlpmt.data.readers.columns import Header, describe, fold, shorten
from nlpmt.data.readers.dialect import Column
from nlpmt.data.readers.numbers import DecimalMarks, StoredNumber, plain_number, readings
from nlpmt.errors import BadRow, DataError

ABSENT: Any = object()


@dataclass
class FileInfo:
    """What the records of one file share."""

    path: Path
    decimal: str | None = None
    reread: Callable[[], Iterable["Record"]] = tuple  # reads the file's records again
    usual_decimal: str | None = "."  # the decimal mark to assume if a column does not show its own
    class_names: Callable[[Column], Sequence[str]] = lambda column: ()
    _marks: dict[Column, DecimalMarks] = field(default_factory=dict)

    def decimal_marks(self, column: Column) -> DecimalMarks:
        """What all the column's values show of its decimal mark."""
        if column not in self._marks:
            cells = ((row.where, row.value(column)) for row in self.reread() if well_formed(row) and row.has(column))
            self._marks[column] = DecimalMarks(cells)
        return self._marks[column]


@dataclass(slots=True, init=False, eq=False, repr=False)
class Record:
    """One record of a file. A column is a name, a number from 0 or, in nested data, a dotted path.

    Each accessor gives the type asked for, or raises a `UserError` that names the file and line.
    """

    _origin: FileInfo
    _place: int | str

    @property
    def where(self) -> str:
        """The file and line, for messages and `Example.where`."""
        return f"{self._origin.path}:{self._place}"

    def fail(self, problem: str) -> NoReturn:
        """Refuse the record as malformed, with its file and line before `problem`."""
        raise BadRow(f"{self.where}: {problem}") from None

    def has(self, column: Column) -> bool:
        """Whether the column exists and is not null. An empty cell is not null."""
        value = self._get(column)
        return value is not ABSENT and value is not None and value == value  # pandas writes null as NaN

    def value(self, column: Column) -> Any:
        """A table cell's string, or a JSON or Parquet value, as it is."""
        value = self._get(column)
        if value is ABSENT:
            self._missing(column)
        return value

    def text(self, column: Column) -> str:
        """The text, untouched and perhaps empty. Numbers and booleans are spelled as in JSON."""
        value = self.value(column)
        if isinstance(value, str):
            return value
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, bytes):
            try:
                return value.decode()
            except UnicodeDecodeError:
                self._wrong_type(column, "text")
        if isinstance(value, list | dict) or not self.has(column):
            self._wrong_type(column, "text")
        return str(value)

    def number(self, column: Column) -> float:
        """A finite number."""
        value = self.value(column)
        if isinstance(value, str) and not isinstance(value, StoredNumber):
            plain = plain_number(value) if self._origin.decimal != "," else None
            return self._formatted_number(column, value) if plain is None else plain
        try:
            if not isinstance(value, bool | bytes) and math.isfinite(float(value)):
                return float(value)
        except (TypeError, OverflowError):
            pass
        self._wrong_type(column, "a finite number")

    def integer(self, column: Column) -> int:
        """A whole number, which may be written as 3.0."""
        value = self.value(column)
        if type(value) is int:
            return value
        if isinstance(value, str) and len(value) < 100 and value.strip().removeprefix("-").isdecimal():
            return int(value.strip())
        number = self.number(column)
        if not number.is_integer():
            self._wrong_type(column, "a whole number")
        return int(number)

    def items(self, column: Column) -> list[Any]:
        """A list, which a table's cell holds as JSON, pandas or NumPy write it."""
        value = self.value(column)
        if literals.starts_like_literal(value):
            try:
                value = literals.parse(value)
            except ValueError as error:
                self._wrong_type(column, f'a list such as ["a", "b"] ({error})')
        if not isinstance(value, list):
            self._wrong_type(column, 'a list such as ["a", "b"]')
        return value

    def children(self, column: Column) -> list["Record"]:
        """The objects in a list, or the one object that the column holds."""
        value = literals.decoded(self.value(column))
        objects = [value] if isinstance(value, dict) else self.items(column)
        if not all(isinstance(item, dict) for item in objects):
            self._wrong_type(column, "a list of objects")
        origin = FileInfo(self._origin.path, self._origin.decimal)
        return [Object(origin, self._place, item) for item in objects]

    def class_names(self, column: Column) -> Sequence[str]:
        """All the labels that the file declares for a column, in its order. Only Parquet files can declare any."""
        return self._origin.class_names(column)

    def locate(self, column: Column) -> object:
        """Equal for two ways to name one column, such as its name and its number."""
        return column

    def _get(self, column: Column) -> Any:
        raise NotImplementedError

    def _missing(self, column: Column) -> NoReturn:
        raise NotImplementedError

    def _word_lines(self) -> Sequence[int]:
        return ()

    def _wrong_type(self, column: Column, expected: str) -> NoReturn:
        value = self.value(column)
        found = "is null" if value is None else "is empty" if value == "" else f"holds {shorten(repr(value))}"
        self.fail(f"column {column!r} {found}, but should be {expected}.")

    def _formatted_number(self, column: Column, text: str) -> float:
        values = readings(text)
        if not values:
            self._wrong_type(column, "a finite number")
        if mark := self._origin.decimal:
            if mark not in values:
                self._wrong_type(column, f'a number written with decimal = "{mark}"')
            return values[mark]
        if len(set(values.values())) == 1:
            return values.popitem()[1]
        marks = self._origin.decimal_marks(column)
        if (value := marks.settle(values, self._origin.usual_decimal)) is not None:
            return value
        # Not a BadRow: skipping would drop every row that is written this way.
        raise DataError(
            f"{self.where}: {text.strip()!r} in column {column!r} may mean {min(values.values(), key=abs):g} or "
            f"{max(values.values(), key=abs):g}, and the rest of the column does not settle it{marks.examples()}. "
            'Set decimal = "." or decimal = "," in the task\'s declaration.'
        )


@dataclass(slots=True, eq=False, repr=False)
class Row(Record):
    """A table row, Parquet row or CoNLL sentence: cells that a `Header` names."""

    _header: Header
    _cells: Sequence[Any]
    _lines: Sequence[int] = ()  # of a sentence's words
    after_blank: bool = False  # a blank row is above it

    def locate(self, column: Column) -> object:
        at = self._header.find(column)
        return column if at is None else at

    def _get(self, column: Column) -> Any:
        at = self._header.find(column)
        if at is not None:
            return self._cells[at] if at < len(self._cells) else ""
        if isinstance(column, int):
            return self._cells[column] if 0 <= column < len(self._cells) else ABSENT
        name, dot, rest = column.partition(".")
        at = self._header.find(name) if dot else None
        return ABSENT if at is None or at >= len(self._cells) else _lookup(literals.decoded(self._cells[at]), rest)

    def _word_lines(self) -> Sequence[int]:
        return self._lines

    def _missing(self, column: Column) -> NoReturn:
        if isinstance(column, str) and self._header.find(name := column.partition(".")[0]) is not None:
            self.fail(f"column {name!r} holds nothing at {column!r}.")
        raise self._header.missing(column)


@dataclass(slots=True, eq=False, repr=False)
class Object(Record):
    """A JSON object."""

    _fields: dict[str, Any]

    def locate(self, column: Column) -> object:
        alike = (key for key in self._fields if fold(key) == fold(str(column)))
        return column if column in self._fields else next(alike, column)

    def _get(self, column: Column) -> Any:
        if column in self._fields:
            return self._fields[column]
        return _lookup(self._fields, str(column))

    def _missing(self, column: Column) -> NoReturn:
        keys = describe(column, self._fields)
        if isinstance(column, int):
            raise DataError(f"{self.where}: JSON keys go by name, not by a number such as {column}. They are {keys}")
        self.fail(f"the key {column!r} is missing. The keys are {keys}")


@dataclass(slots=True, eq=False, repr=False)
class Malformed(Record):
    """Stands in for a record that could not be read, so that the caller can count it and go on."""

    _problem: str

    def _get(self, column: Column) -> NoReturn:
        self.fail(self._problem)


def well_formed(record: Record) -> bool:
    return not isinstance(record, Malformed)


def _lookup(value: Any, path: str) -> Any:
    """The value at a dotted path. A key that holds dots itself is tried first."""
    if isinstance(value, dict) and path in value:
        return value[path]
    step, dot, rest = path.partition(".")
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        inner = value[int(step)]
    elif isinstance(value, dict):
        keys = [step] if step in value else [key for key in value if fold(key) == fold(step)]
        if len(keys) != 1:
            return ABSENT
        inner = value[keys[0]]
    else:
        return ABSENT
    return _lookup(inner, rest) if dot else inner
