"""Finds how a declared task's training and validation files are written, so that all its files are read alike."""

from contextlib import suppress
from typing import Any

from nlpmt.data import extension
from nlpmt.data.readers.layout import quoting_of
from nlpmt.data.readers.numbers import readings
from nlpmt.data.readers.record import well_formed
from nlpmt.data.readers.source import open_source
from nlpmt.errors import DataError
from nlpmt.tasks.base import Task
from nlpmt.tasks.declaration import label_columns
from nlpmt.tasks.files import DataFile

ATTRIBUTE = "_conventions"
_TABLES = (".csv", ".tsv", ".tab", ".txt")


def tables_of(task: Task) -> list[DataFile]:
    """The training and validation files that are text tables, as far as they are there."""
    files: dict[str, DataFile] = {}
    for split in ("train", "val") if task.declaration else ():
        with suppress(DataError):
            files |= {file.path: file for file in task.files(split) if extension(file.path) in _TABLES}
    return list(files.values())


def detect(task: Task) -> dict[str, Any]:
    """The fields of a `Dialect.fallback`. A file that cannot be read says nothing here; its reader will complain."""
    quoting, found = [], {}
    for file in tables_of(task):
        with suppress(DataError):
            source = open_source(task.data_dir / file.path, file.dialect.encoding)
            if file.dialect.quoting is None and (own := quoting_of(source, file.dialect)):
                quoting += [own] if own.sure or own.doubtful_line else []
            if _has_decimal_comma(task, file):
                found["decimal"] = ","
    return found | ({"quoting": max(quoting, key=lambda own: own.sure).quoted} if quoting else {})


def _has_decimal_comma(task: Task, file: DataFile) -> bool:
    declaration = task.declaration
    if not declaration or "decimal" not in declaration.shared_keys or declaration.decimal:
        return False
    records = filter(well_formed, file.read(task.data_dir / file.path, file.dialect))
    cells = (row.value(column) for row in records for column in label_columns(declaration, row) if row.has(column))
    return any("," in str(cell) and readings(str(cell)).keys() == {","} for cell in cells)
