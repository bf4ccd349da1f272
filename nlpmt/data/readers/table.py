"""Reads CSV and TSV tables, and plain text."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from nlpmt.data.readers.columns import Header, fold
from nlpmt.data.readers.dialect import DETECT, Dialect
from nlpmt.data.readers.layout import TableLayout, detect_layout, names_in_header
from nlpmt.data.readers.numbers import readings
from nlpmt.data.readers.record import FileInfo, Malformed, Record, Row
from nlpmt.data.readers.rows import QUOTE_REMEDY, RawRow, could_be_rows, split_rows
from nlpmt.data.readers.source import TextFile, nonempty, open_source

_TOTAL_LABELS = frozenset({"Total", "TOTAL", "Totals", "Grand Total", "Grand total", "Sum"})


def read_table(path: Path, dialect: Dialect = DETECT) -> Iterator[Record]:
    """One record for each row of a CSV or TSV file."""
    return _table(open_source(path, dialect.encoding), dialect)


def read_text(path: Path, dialect: Dialect = DETECT) -> Iterator[Record]:
    """One record for each line that is not blank, with the column `text`."""
    return _lines(open_source(path, dialect.encoding), dialect)


def read_text_or_table(path: Path, dialect: Dialect = DETECT) -> Iterator[Record]:
    """Plain text, unless the dialect or a header shows that the file is a table."""
    source = open_source(path, dialect.encoding)
    wanted = {fold(column) if isinstance(column, str) else column for column in dialect.columns}
    beyond_text = any(isinstance(column, int) and column > 0 for column in wanted) or not wanted & {"text", 0}
    if dialect.separator or dialect.header or (wanted and (beyond_text or names_in_header(source, dialect))):
        return _table(source, dialect)
    return _lines(source, dialect)


def _lines(source: TextFile, dialect: Dialect) -> Iterator[Record]:
    origin = FileInfo(source.path, dialect.decimal, lambda: _lines(source, dialect))
    header = Header(str(source.path), ["text"], 1)
    for number, line in source.nonblank_lines():
        if problem := source.decoding_problem(line):
            yield Malformed(origin, number, problem)
        else:
            yield Row(origin, number, header, [line.rstrip("\r\n")])


def _table(source: TextFile, dialect: Dialect) -> Iterator[Record]:
    layout = detect_layout(source, dialect)
    rows = partial(split_rows, source, layout.syntax, layout.skip)
    undecodable = source.decoding_problem if source.damaged else None
    return nonempty(source.path, table_records(source.path, rows, layout, dialect, undecodable))


def table_records(
    path: Path,
    rows: Callable[[], Iterator[RawRow]],
    layout: TableLayout,
    dialect: Dialect,
    undecodable: Callable[[str], str | None] | None = None,
) -> Iterator[Record]:
    """`rows` reads those below the header. `undecodable` finds the invalid bytes of a file that has some."""
    # Locales that separate with semicolons write one thousand as 1.000, so the point cannot be assumed there.
    beside_commas = dialect.fallback is not None and dialect.fallback.decimal == "," and layout.syntax.separator != ","
    commas = layout.syntax.separator == ";" or beside_commas
    reread = partial(table_records, path, rows, layout, dialect, undecodable)
    origin = FileInfo(path, dialect.decimal, reread, None if commas else ".")
    header = Header(f"{path}:{max(1, layout.skip)}", layout.names, layout.width)
    width = layout.width
    totals_line = cache(lambda: _totals_line(rows(), layout))
    repeated = layout.names if width > 1 else None
    after_blank = False
    for number, lines, cells in rows():
        if cells is None:
            problem: str | None = f"a quoted cell does not end where it should. {QUOTE_REMEDY}"
        elif not cells or (not cells[0].strip() and not "".join(cells).strip()):
            after_blank = True
            continue
        elif cells[0] in _TOTAL_LABELS and number == totals_line():
            problem = "this row sums up the others, and is not an example. Remove it."
        elif len(cells) == width and len(lines) == 1 and cells != repeated and not undecodable:
            problem = None
        else:
            problem = (undecodable("".join(lines)) if undecodable else None) or _row_problem(
                cells, lines, layout, dialect
            )
        yield (
            Malformed(origin, number, problem) if problem else Row(origin, number, header, cells or (), (), after_blank)
        )
        after_blank = False


def _row_problem(cells: list[str], lines: list[str], layout: TableLayout, dialect: Dialect) -> str | None:
    """Why a row does not fit the table. Empty columns at its end are ignored."""
    if cells == layout.names and layout.width > 1:
        return "the header is repeated here. Remove this line."
    guessed = dialect.quoting is None and layout.syntax.separator == "\t"
    if guessed and len(lines) > 1 and layout.width > 1 and could_be_rows(lines, layout.width):
        return f"a quote joins {len(lines)} lines that may each be a row. Set quoting = 1 or quoting = 0."
    if len(cells) >= layout.width:
        if dialect.extra_fields or not "".join(cells[layout.width :]).strip():
            return None
        remedy = f"Put quotes around a cell that holds {layout.syntax.separator!r}, or remove the extra field."
    else:
        if layout.names and not "".join(layout.names[len(cells) :]).strip():
            return None
        remedy = "Add what is missing, or look for a line break inside a cell."
    row = "the row" if len(lines) == 1 else f"the row, which a quote carries over {len(lines)} lines,"
    fields = "1 field" if len(cells) == 1 else f"{len(cells)} fields"
    return f"{row} has {fields}, but {'the header has' if layout.names else 'most rows have'} {layout.width}. {remedy}"


def _totals_line(rows: Iterator[RawRow], layout: TableLayout) -> int | None:
    """The line of the last row, if all the cells after its first are empty or the sums of their columns."""
    sums = [0.0] * layout.width
    line, last = None, list[str]()
    for number, _, cells in rows:
        if cells and len(cells) == layout.width and "".join(cells).strip():
            for at, cell in enumerate(last):
                sums[at] += min(readings(cell).values(), key=abs, default=0.0)
            line, last = number, cells
    filled = [(readings(cell).values(), total) for cell, total in zip(last[1:], sums[1:], strict=False) if cell.strip()]
    matches = all(any(math.isclose(value, total, rel_tol=1e-3) for value in values) for values, total in filled)
    return line if matches and any(total not in (0, 1) for _, total in filled) else None
