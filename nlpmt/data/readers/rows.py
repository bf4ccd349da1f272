"""Splits a table's lines into rows of cells, and detects whether a TSV file uses quoting."""

import csv
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nlpmt.data.readers import limits
from nlpmt.data.readers.dialect import Dialect
from nlpmt.data.readers.source import TextFile
from nlpmt.errors import DataError

log = logging.getLogger(__name__)

# The number of the row's first line, its lines, and its cells, which are None if its quotes do not pair up.
RawRow = tuple[int, list[str], list[str] | None]

QUOTE_REMEDY = 'Close the quote and double any " inside it, or set quoting = 0 if quotes are ordinary text here.'

_QUOTED_CELL = re.compile(r'(?:^|(?<=\t))"((?:[^"]|"")*+)"(?=\t|\s*\Z)')


class Syntax(NamedTuple):
    separator: str
    quoting: bool
    padded: bool = False  # a space follows each separator


def split_rows(source: TextFile, syntax: Syntax, skip: int = 0) -> Iterator[RawRow]:
    """Every row after the first `skip` lines, blank ones too."""
    with source.open() as file:
        lines = islice(file, skip, None)
        if syntax.quoting:
            yield from _quoted_rows(source, lines, syntax, skip + 1)
        else:
            separator = syntax.separator
            for number, line in enumerate(lines, skip + 1):
                cells = line.rstrip("\r\n").split(separator)
                yield number, [line], [cell.lstrip(" ") for cell in cells] if syntax.padded else cells


def parse_csv(lines: Iterable[str], syntax: Syntax, strict: bool = True) -> Iterator[list[str]]:
    """`csv.reader` for long cells. The cell limit belongs to the whole process, so it is restored after each row."""
    reader = csv.reader(lines, delimiter=syntax.separator, skipinitialspace=syntax.padded, strict=strict)
    while True:
        previous = csv.field_size_limit(limits.LINE_LENGTH)
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(previous)
        if cells is None:
            return
        yield cells


def _quoted_rows(source: TextFile, lines: Iterator[str], syntax: Syntax, number: int) -> Iterator[RawRow]:
    """An unclosed quote makes only its own line malformed: the lines that it swallowed are parsed again."""
    again: deque[str] = deque()
    taken: list[str] = []
    repeats = 0

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    while True:
        try:
            for cells in parse_csv(feed(), syntax):
                yield number, taken, cells
                number += len(taken)
                taken = []
            return
        except csv.Error:
            repaired = _without_trailing_spaces(taken, syntax)
        if repaired is None:
            repeats += len(taken) - 1
            if repeats > 100_000 + 5 * (number + len(taken) + len(again)):  # going on would take quadratic time
                raise DataError(f"{source.path}:{number}: one of many quotes that are never closed. {QUOTE_REMEDY}")
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
        yield number, taken, repaired
        number += len(taken)
        taken = []


def _without_trailing_spaces(lines: list[str], syntax: Syntax) -> list[str] | None:
    try:
        return next(parse_csv([*lines[:-1], lines[-1].rstrip(" \t\r\n")], syntax))
    except csv.Error:
        return None


class TsvQuoting(NamedTuple):
    """Whether a tab-separated file was written with quoting."""

    quoted: bool
    sure: bool  # some rows make sense in one reading only
    doubtful_line: int | None = None  # the first with a quoted cell that makes sense in both

    def choose(self, path: Path, fallback: Dialect | None) -> bool:
        """A file that does not show it is read like the related ones."""
        if fallback is None or fallback.quoting in (None, self.quoted):
            return self.quoted
        if self.sure and self.doubtful_line:
            log.warning(
                "%s:%d: the quotes around a cell are %s, unlike those in the task's other files. To read all alike, "
                "set quoting = 1 or quoting = 0.",
                *(path, self.doubtful_line, "dropped" if self.quoted else "kept"),
            )
        return self.quoted if self.sure else not self.quoted


def tsv_quoting(source: TextFile, skip: int, width: int) -> TsvQuoting:
    """Each row that holds a quote has a vote."""
    with source.open() as file:
        if not any('"' in line for line in file):
            return TsvQuoting(False, sure=False)
    votes = {True: 0, False: 0, None: 0}
    rows, doubtful = 0, None
    try:
        for number, lines, cells in split_rows(source, Syntax("\t", quoting=True), skip):
            rows += bool(lines[0].strip())
            if '"' in lines[0]:
                votes[vote := _vote(lines, cells, width)] += 1
                doubtful = doubtful or (number if vote is None else None)
                if votes[True] + votes[False] >= 1000:
                    break
    except DataError:
        return TsvQuoting(False, True, doubtful)
    if votes[True] or votes[False]:
        return TsvQuoting(votes[True] > votes[False], True, doubtful)
    # Quotes that no cell needed still count as quoting if they are on every row or follow Excel's rule.
    return TsvQuoting(votes[None] >= max(2, rows - 1) or _quotes_go_with_commas(source, skip), False, doubtful)


def could_be_rows(lines: list[str], width: int) -> bool:
    """Whether each line of a quoted TSV row would make a whole row without quoting."""
    return all(line.count("\t") + 1 >= width for line in lines if line.strip())


def _quotes_go_with_commas(source: TextFile, skip: int) -> bool:
    """Whether the quoted cells are exactly those that hold a comma, as in Excel's tab-delimited files."""
    rows = split_rows(source, Syntax("\t", quoting=False), skip)
    return all(("," in cell) == cell.startswith('"') for _, _, cells in rows for cell in cells or ())


def _vote(lines: list[str], cells: list[str] | None, width: int) -> bool | None:
    """True if the row was written with quoting, False if it was not, and None if both readings are valid."""
    if cells is None:
        return False
    text = "".join(lines)
    if '"' in _QUOTED_CELL.sub("", text):
        return False
    if len(lines) > 1:
        return not could_be_rows(lines, width)
    if len(cells) < width:
        return False
    quoted = _QUOTED_CELL.findall(text)
    if any(mark in cell for cell in quoted for mark in '"\t') or len(quoted) == len(cells) > 1:
        return True
    return None
