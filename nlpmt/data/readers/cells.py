"""Lists all the cells of a record, so that they can be written out again."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nlpmt.data.readers import literals
from nlpmt.data.readers.columns import Header
from nlpmt.data.readers.record import Object, Record, Row
from nlpmt.data.readers.views import Nested, TokenRows, View

Heading = tuple[str, int]  # a column's name, and how many columns before it have that name too


class FileRow(NamedTuple):
    place: int | str  # its line, or its number in a Parquet file
    cells: dict[Heading, Any]
    is_token: bool = False


def file_rows(record: Record, number: int) -> list[FileRow]:
    """One row, or one for each token of a sentence that its file has that way. `number` counts the records."""
    numbered = {("sentence_id", 0): number}  # takes the place of the blank lines
    if isinstance(record, TokenRows):
        rows = (own for row in record._rows for own in file_rows(row, number))
        return [FileRow(row.place, row.cells if record._has_id else row.cells | numbered, True) for row in rows]
    if isinstance(record, Row) and record._lines:
        cells = _cells(record) | numbered
        return [
            FileRow(line, {key: cell[at] if isinstance(cell, list) else cell for key, cell in cells.items()}, True)
            for at, line in enumerate(record._lines)
        ]
    if isinstance(record, View) and not isinstance(record, Nested):
        return file_rows(record._record, number)
    return [FileRow(record._place, _cells(record))]


def headings(names: Iterable[str]) -> list[Heading]:
    seen, found = Counter[str](), []
    for name in names:
        found.append((name, seen[name]))
        seen[name] += 1
    return found


def _cells(record: Record) -> dict[Heading, Any]:
    if isinstance(record, Object):
        return {(name, 0): value for name, value in record._fields.items()}
    if isinstance(record, Row):
        cells, width = list(record._cells), record._header.width
        while len(cells) > width and cells[-1] == "":
            cells.pop()
        cells += [""] * (width - len(cells))
        return dict(zip(_headings_of(record._header, len(cells)), cells, strict=True))
    if isinstance(record, Nested):  # the object's own fields take the place of the column that lists it
        own, around = _cells(record._record), _cells(record._parent)
        fields = {name: value for (name, _), value in own.items()}
        kept = {key: cell for key, cell in around.items() if not _lists(literals.decoded(cell), fields)}
        return kept | {(name, sum(name == other for other, _ in around)): value for name, value in fields.items()}
    record.fail("the row cannot be read")


def _lists(cell: Any, fields: dict[str, Any]) -> bool:
    return fields in (cell if isinstance(cell, list) else [cell])


@lru_cache(maxsize=16)
def _headings_of(header: Header, width: int) -> Sequence[Heading]:
    """A column without a name goes by its number, as in a declaration."""
    names = {at: name for name, at in header.aliases.items()} | dict(enumerate(header.names))
    return headings(names.get(at, str(at)) for at in range(width))
