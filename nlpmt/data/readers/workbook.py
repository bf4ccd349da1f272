"""Reads a sheet of an Excel or OpenDocument workbook as a table, through python-calamine."""

import io
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from nlpmt.data.readers import limits
from nlpmt.data.readers.dialect import DETECT, Dialect
from nlpmt.data.readers.layout import TableSample, layout_of
from nlpmt.data.readers.numbers import StoredNumber
from nlpmt.data.readers.record import Record
from nlpmt.data.readers.rows import RawRow, Syntax
from nlpmt.data.readers.source import chunks, no_records, nonempty
from nlpmt.data.readers.table import table_records
from nlpmt.errors import DataError, suggest

EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_NO_SYNTAX = Syntax(",", quoting=True)


def read_workbook(path: Path, dialect: Dialect = DETECT) -> Iterator[Record]:
    """One record for each row of a sheet. A formula gives its saved value."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    content = io.BytesIO(b"".join(chunks(path)))
    try:
        if zipfile.is_zipfile(content):
            size = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
            limits.check_unpacked_size(path, size, "save the sheet as CSV")
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
        if dialect.sheet not in (None, *book.sheet_names):
            raise DataError(f"{path} has no sheet {dialect.sheet!r}. {suggest(str(dialect.sheet), book.sheet_names)}")
        sheets = {name: book.get_sheet_by_name(name) for name in ([dialect.sheet] if dialect.sheet else names)}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read as a workbook ({error}). Save the sheet as CSV.") from None
    samples = {name: TableSample(path, _NO_SYNTAX, _rows(sheet), dialect) for name, sheet in sheets.items()}
    name = _choose_sheet(path, samples)
    layout = layout_of(samples[name], dialect)
    return nonempty(path, table_records(path, partial(_rows, sheets[name], layout.skip), layout, dialect))


def _choose_sheet(path: Path, samples: dict[str, TableSample]) -> str:
    filled = {name: sample.matches for name, sample in samples.items() if sample.rows}
    if not filled:
        raise no_records(path)
    first, *others = (name for name, matches in filled.items() if matches == max(filled.values()))
    if others:
        raise DataError(
            f"{path} has several sheets that may hold the data: {', '.join(map(repr, [first, *others]))}. "
            "Name one with sheet in the task's declaration."
        )
    return first


def _rows(sheet: Any, skip: int = 0) -> Iterator[RawRow]:
    """Rows and columns count from the cell A1, as they would in the sheet saved as CSV."""
    margin = [""] * sheet.start[1] if sheet.start else []
    for number, cells in enumerate(sheet.iter_rows() if sheet.start else (), 1):
        if number > skip:
            yield number, [""], [*margin, *map(_text, cells)]


def _text(value: object) -> str:
    if isinstance(value, float):
        return StoredNumber(f"{value:.15g}")  # all that a spreadsheet shows
    return str(value).upper() if isinstance(value, bool) else str(value)
