"""Detects a table's separator, quoting and header from its first rows."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nlpmt.data.readers.columns import fold
from nlpmt.data.readers.dialect import Dialect
from nlpmt.data.readers.numbers import readings
from nlpmt.data.readers.rows import RawRow, Syntax, TsvQuoting, split_rows, tsv_quoting
from nlpmt.data.readers.source import TextFile, no_records
from nlpmt.errors import DataError

log = logging.getLogger(__name__)

_SEPARATORS = "\t;|,"  # from the least to the most likely to occur in text
_SAMPLE_ROWS = 200
_TITLE_ROWS = 30
_SEP_LINE = re.compile(r'"?sep=(.)"?[\t;|, ]*[\r\n]*', re.IGNORECASE)
_NAME = re.compile(r"\s*(?:\S{1,40}(?: \S{1,40}){0,3}(?<![.!?]))?\s*")


@dataclass(frozen=True)
class TableLayout:
    syntax: Syntax
    skip: int  # lines before the first row of data
    width: int
    names: list[str]  # empty without a header


class _SampleRow(NamedTuple):
    first: int  # line numbers
    last: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class TableSample:
    """The first rows that are not blank, split at one separator."""

    def __init__(self, path: Path, syntax: Syntax, raw: Iterable[RawRow], dialect: Dialect) -> None:
        self.path, self.syntax = path, syntax
        rows = (
            _SampleRow(number, number + len(lines) - 1, lines[0].split(syntax.separator) if cells is None else cells)
            for number, lines, cells in raw
        )
        self.rows = list(islice((row for row in rows if "".join(row.cells).strip()), _SAMPLE_ROWS))
        widths = Counter(len(row.cells) for row in self.rows)
        self.width = max(widths, key=lambda width: (widths[width], width > 1), default=0)
        self.regularity = widths[self.width] / max(1, len(self.rows))
        self.matches, self.header = self._find_names({fold(c) for c in dialect.columns if isinstance(c, str)})

    def _find_names(self, wanted: set[str]) -> tuple[int, int]:
        """How many of the wanted names the best row holds, and which row that is."""
        best, widest_above = (0, 0), 0
        for at, row in enumerate(self.rows[:_TITLE_ROWS]):
            matches = len(wanted & {fold(cell.strip('"')) for cell in row.cells if len(cell) < 200})
            # One cell may match by chance, so it marks a header only if the rows above cannot be data.
            under_title = widest_above < row.filled or (at > 0 and self.rows[at - 1].last + 1 < row.first)
            if matches > best[0] and (matches > 1 or under_title):
                best = (matches, at)
            if not row.cells[0].startswith("#"):
                widest_above = max(widest_above, row.filled)
        return best

    def start(self) -> int:
        """The index of the header, or else of the first row below any title and comments."""
        if not self.rows:
            raise no_records(self.path)
        if self.matches:
            return self.header
        for at, row in enumerate(self.rows[: min(_TITLE_ROWS, len(self.rows) - 1)]):
            comment = row.cells[0].startswith("#") and len(row.cells) != self.width
            if not comment and not (self.width > 1 and row.filled == 1 and row.cells[0].strip()):
                return at
        return 0


def detect_layout(source: TextFile, dialect: Dialect) -> TableLayout:
    sample, skip = _choose_separator(source, dialect)
    syntax = sample.syntax
    top = sample.rows[sample.start()]
    if dialect.quoting is None and syntax.separator == "\t":
        syntax = syntax._replace(quoting=_quoting(source, sample).choose(source.path, dialect.fallback))
    elif syntax.separator not in "\t " and _padded(source, syntax, top):
        syntax = syntax._replace(padded=True)
    if syntax != sample.syntax:
        sample = TableSample(source.path, syntax, split_rows(source, syntax, skip), dialect)
    return layout_of(sample, dialect, skip)


def layout_of(sample: TableSample, dialect: Dialect, skip: int = 0) -> TableLayout:
    at = sample.start()
    if not _has_header(sample, at, dialect):
        return TableLayout(sample.syntax, skip, sample.width, [])
    header = sample.rows[at]
    if at:
        _check_title(sample, at, dialect)
    return TableLayout(sample.syntax, header.last, len(header.cells), header.cells)


def quoting_of(source: TextFile, dialect: Dialect) -> TsvQuoting | None:
    """None unless the file's cells are separated by tabs."""
    sample, _ = _choose_separator(source, dialect)
    return _quoting(source, sample) if sample.syntax.separator == "\t" and sample.width > 1 else None


def _quoting(source: TextFile, sample: TableSample) -> TsvQuoting:
    top = sample.rows[sample.start()]
    return tsv_quoting(source, top.first - 1, _named_width(top.cells) if sample.matches else sample.width)


def _check_title(sample: TableSample, at: int, dialect: Dialect) -> None:
    """The rows above the header are dropped, so none of them may be data."""
    above, header, below = sample.rows[:at], sample.rows[at], sample.rows[at + 1 :]
    wanted = {fold(column) if isinstance(column, str) else column for column in dialect.columns}
    columns = [place for place, name in enumerate(header.cells) if wanted & {place, fold(name.strip('"'))}]
    columns = columns or list(range(_named_width(header.cells)))

    def values(rows: Sequence[_SampleRow], place: int) -> list[str]:
        return [row.cells[place].strip() for row in rows if place < len(row.cells)]

    def is_full(row: _SampleRow) -> bool:
        return row.filled >= min(2, header.filled) and all(any(values([row], place)) for place in columns)

    def could_be_data(row: _SampleRow) -> bool:
        """It is blank only where some rows below are, and is no line such as `Exported:,2024` or `# a comment`."""
        first = row.cells[0].strip()
        blanks = (place for place in columns if not any(values([row], place)))
        fits = len(row.cells) == len(header.cells) and all("" in values(below, place) for place in blanks)
        return (is_full(row) or fits) and not (first.endswith(":") or first.startswith("# "))

    def is_like_data(row: _SampleRow) -> bool:
        """A cell of it recurs in its column, or is among its numbers."""
        others = [*below, *(other for other in full if other is not row)]
        for place in columns:
            cell, rest = "".join(values([row], place)), values(others, place)
            if not (numbers := readings(cell).values()):
                if cell and cell in rest:
                    return True
            elif could_be_data(row) and _mostly_numbers(rest):
                known = [number for value in rest for number in readings(value).values()]
                if any(min(known) <= number <= max(known) for number in numbers):
                    return True
        return False

    full, doubtful = list(filter(is_full, above)), list(filter(could_be_data, above))
    # Where no name marks the header, the row that was taken for it may be data too.
    suspects = full if sample.matches or dialect.header is None else [*full, header]
    if data := next(filter(is_like_data, suspects), doubtful[0] if len(doubtful) > 2 and len(columns) == 1 else None):
        raise DataError(
            f"{sample.path}:{data.first}: this row looks like data, but the header seems to be on line {header.first}, "
            "and the rows above a header are dropped as a title. Move the header to the top, or remove those rows."
        )
    note = f"{sample.path}: the header is on line {header.first}; the lines above it are taken for a title"
    if doubtful:
        log.warning("%s. If line %d is data, move the header to the top.", note, doubtful[0].first)
    else:
        log.info("%s.", note)


def names_in_header(source: TextFile, dialect: Dialect) -> bool:
    """Whether the file starts like a table whose header has one of the wanted names."""
    sample, _ = _choose_separator(source, dialect)
    return sample.matches > 1 or (
        sample.matches == 1 and len(sample.rows[sample.header].cells) == sample.width > 1 and sample.regularity > 0.7
    )


def _named_width(names: list[str]) -> int:
    return max((at + 1 for at, name in enumerate(names) if name.strip()), default=0)


def _padded(source: TextFile, syntax: Syntax, top: _SampleRow) -> bool:
    """Whether the file has a space after each separator: all along its first row, and mostly below.

    A quoted cell without the space says nothing, since strict parsers need the quote right after the separator.
    """
    mark = re.escape(syntax.separator)
    quoted = r'"(?:[^"]|"")*+"|' if syntax.quoting else ""
    cell = re.compile(rf"{mark}( *)({quoted}[^{mark}]*)")
    rows = split_rows(source, syntax._replace(padded=True), top.first - 1)
    spaces = [
        [
            bool(space)
            for space, text in cell.findall(syntax.separator + "".join(lines).rstrip("\r\n"))[1:]
            if space or (text and not (syntax.quoting and text.startswith('"')))
        ]
        for _, lines, _ in islice(rows, _SAMPLE_ROWS)
    ]
    below = [space for row in spaces[1:] for space in row]
    return set(spaces[0]) == {True} and sum(below) >= 0.8 * len(below)


def _choose_separator(source: TextFile, dialect: Dialect) -> tuple[TableSample, int]:
    """The sample for the best separator, and the number of lines that Excel's `sep=` line takes up."""
    with source.open() as file:
        announced = _SEP_LINE.fullmatch(file.readline())
    if announced and announced[1] in '"\r':
        announced = None
    skip = 1 if announced else 0

    def sample(separator: str) -> TableSample:
        quoting = separator != "\t" if dialect.quoting is None else dialect.quoting
        syntax = Syntax(separator, quoting)
        return TableSample(source.path, syntax, split_rows(source, syntax, skip), dialect)

    if given := dialect.separator or (announced and announced[1]):
        return sample(given), skip
    usual = sample("," if ".csv" in source.path.name.lower() else "\t")
    samples = [usual]
    for separator in _SEPARATORS.replace(usual.syntax.separator, ""):
        try:
            samples.append(sample(separator))
        except DataError:  # its quotes make no sense with this separator
            continue
    return _best(samples, dialect), skip


def _best(samples: list[TableSample], dialect: Dialect) -> TableSample:
    """The sample with the wanted names, or else the most regular. The first has the extension's separator."""
    named = max(samples, key=lambda sample: sample.matches)
    if named.matches:
        return named
    usual = samples[0]
    needed = max((column + 1 for column in dialect.columns if isinstance(column, int)), default=0)
    if usual.syntax.separator == "\t" and (needed == 1 or usual.width >= max(2, needed)):
        return usual
    fitting = [s for s in samples if s.width >= max(2, needed) and (s is usual or needed > 1 or s.regularity > 0.7)]
    return max(fitting, key=lambda s: (s.regularity, -_SEPARATORS.index(s.syntax.separator)), default=usual)


def _has_header(sample: TableSample, at: int, dialect: Dialect) -> bool:
    if dialect.header is not None:
        return dialect.header
    if not dialect.columns or any(isinstance(column, str) for column in dialect.columns):
        return True
    top, *rest = (row.cells for row in sample.rows[at:])
    if not all(_NAME.fullmatch(cell) for cell in top):
        return False
    verdicts = {
        _is_column_name(cell.strip(), [cells[column].strip() for cells in rest if len(cells) == len(top)])
        for column, cell in enumerate(top)
    } - {None}
    if len(verdicts) == 1 and top != [str(column) for column in range(len(top))]:
        return bool(verdicts.pop())
    raise DataError(
        f"{sample.path}:{sample.rows[at].first}: this line may be a header or the first row of data. "
        "Set header = 1 or header = 0 in the task's declaration."
    )


def _is_column_name(cell: str, below: list[str]) -> bool | None:
    """Whether a cell is the name of its column, or one of its values, or None if that is unclear."""
    values = [value for value in below if value]
    if not cell or not values:
        return None
    if cell in values:
        return False
    if _mostly_numbers(values):
        return not readings(cell)
    if len(values) >= 10 * len(set(values)):  # a few labels, and the cell is none of them
        return True
    return None


def _mostly_numbers(values: Sequence[str]) -> bool:
    return sum(bool(readings(value)) for value in values) > 0.9 * len(values)
