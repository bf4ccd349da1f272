"""Records that are made of other records."""

from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from nlpmt.data.readers.dialect import Column
from nlpmt.data.readers.record import ABSENT, Record


class View(Record):
    """Passes everything on to a record."""

    __slots__ = ("_record",)

    def __init__(self, record: Record) -> None:
        self._origin, self._place, self._record = record._origin, record._place, record

    def locate(self, column: Column) -> object:
        return self._record.locate(column)

    def _get(self, column: Column) -> Any:
        return self._record._get(column)

    def _missing(self, column: Column) -> NoReturn:
        self._record._missing(column)

    def _word_lines(self) -> Sequence[int]:
        return self._record._word_lines()


class Watched(View):
    """Adds each column that is read to `asked`."""

    def __init__(self, record: Record, asked: set[Column]) -> None:
        super().__init__(record)
        self._asked = asked

    def _get(self, column: Column) -> Any:
        self._asked.add(column)
        return super()._get(column)


class Nulled(View):
    """These columns are null."""

    def __init__(self, record: Record, columns: Collection[Column]) -> None:
        super().__init__(record)
        self._nulled = {record.locate(column) for column in columns}

    def _get(self, column: Column) -> Any:
        return None if self.locate(column) in self._nulled else super()._get(column)


class Replaced(View):
    """One column has another value."""

    def __init__(self, record: Record, column: Column, value: Any) -> None:
        super().__init__(record)
        self._column, self._value = column, value

    def _get(self, column: Column) -> Any:
        return self._value if column == self._column else super()._get(column)


class Nested(View):
    """An object inside a record, with those of the record's columns that it lacks."""

    def __init__(self, record: Record, parent: Record) -> None:
        super().__init__(record)
        self._parent = parent

    def _get(self, column: Column) -> Any:
        value = super()._get(column)
        return self._parent._get(column) if value is ABSENT else value


class TokenRows(View):
    """A sentence with a row for each token. The `listed` columns are lists of texts; others are the first row's."""

    def __init__(self, rows: Sequence[Record], listed: Collection[Column], has_id: bool) -> None:
        super().__init__(rows[0])
        self._rows, self._listed, self._has_id = rows, listed, has_id

    def _get(self, column: Column) -> Any:
        if (value := super()._get(column)) is ABSENT or column not in self._listed:
            return value
        return [row.text(column).strip() if row.has(column) else None for row in self._rows]

    def _word_lines(self) -> Sequence[int]:
        return [line for row in self._rows if isinstance(line := row._place, int)]


def word_lines(record: Record) -> Sequence[int]:
    """The line of each word, for a sentence that has one on each line."""
    return record._word_lines()
