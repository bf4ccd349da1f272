"""Writes the input's rows with their predictions as CSV, TSV or Parquet, a few thousand at a time."""

import codecs
import csv
import gzip
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from nlpmt import storage
from nlpmt.console import log
from nlpmt.data.readers.cells import headings
from nlpmt.data.readers.columns import fold
from nlpmt.data.readers.numbers import readings
from nlpmt.data.readers.source import open_bytes
from nlpmt.inference.cell_types import ColumnType, as_text, plain_values
from nlpmt.inference.output import Output
from nlpmt.inference.rows import InputRow

ROWS_AT_ONCE = 4096


class _Column(NamedTuple):
    name: str
    repeat: int = 0  # as in a `Heading`
    task: str | None = None  # that adds it


class _Chunk(NamedTuple):
    size: int
    columns: Mapping[_Column, pa.Array | list[Any]]
    metadata: Mapping[bytes, bytes] | None  # of a Parquet file: pandas' index, the class names of `datasets`

    def column(self, key: _Column) -> pa.Array | list[Any]:
        return self.columns.get(key, [None] * self.size)


def write_table(output: Output, rows: Callable[[], Iterable[InputRow]], tasks: Sequence[str]) -> None:
    """The rows are read twice, since any of them may bring another column, or a value of another type."""
    types: dict[_Column, ColumnType] = defaultdict(ColumnType)
    metadata = []
    for chunk in _chunks(rows()):
        metadata += [chunk.metadata] * (chunk.metadata not in metadata)
        for key, column in chunk.columns.items():
            types[key].add_all(column if output.format == "parquet" else [])
    names = _names(list(types), tasks, unique=output.format == "parquet")
    if output.format == "parquet":
        arrow = {key: types[key].arrow() for key in names}
        _write_parquet(output.file, _chunks(rows()), names, arrow, None if metadata[1:] else metadata[0])
    else:
        _write_text(output.file, _chunks(rows()), names, "excel" if output.format == "csv" else "excel-tab")


def _names(columns: Sequence[_Column], tasks: Sequence[str], unique: bool) -> dict[_Column, str]:
    """The input's columns keep their names, and come first. A task's get its name in front where they need it."""
    names = {key: key.name for key in columns if key.task is None}
    taken = set(map(fold, names.values()))

    def free(wanted: Sequence[str]) -> list[str]:
        suffixes = chain([""], (f"_{number}" for number in count(2)))
        options = ([name + suffix for name in wanted] for suffix in suffixes)
        chosen = next(option for option in options if taken.isdisjoint(map(fold, option)))
        taken.update(map(fold, chosen))
        return chosen

    names |= {key: free([key.name])[0] for key in names if unique and key.repeat}
    for task in tasks:
        own = [key for key in columns if key.task == task]
        clash = next((key.name for key in own if fold(key.name) in taken), None)
        chosen = free([f"{task}_{key.name}" if clash or tasks[1:] else key.name for key in own])
        if clash and not tasks[1:]:
            log.info("The input has a column %r, so the added ones are named %s.", clash, ", ".join(chosen))
        names |= dict(zip(own, chosen, strict=True))
    return names


def _write_text(file: IO[bytes], chunks: Iterable[_Chunk], names: Mapping[_Column, str], dialect: str) -> None:
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file), dialect)  # without the mark, Excel guesses an encoding
    writer.writerow(map(_for_spreadsheet, names.values()))
    for chunk in chunks:
        writer.writerows(zip(*(map(_for_spreadsheet, plain_values(chunk.column(key))) for key in names), strict=True))


def _for_spreadsheet(value: Any) -> str:
    text = as_text(value) or ""
    escaped = storage.escape_formula(text)
    return text if escaped == text or isinstance(value, float) or readings(text) else escaped


def _write_parquet(
    file: IO[bytes],
    chunks: Iterable[_Chunk],
    names: Mapping[_Column, str],
    types: Mapping[_Column, pa.DataType | None],
    metadata: Mapping[bytes, bytes] | None,
) -> None:
    """A column whose values share no type becomes text."""

    def array(column: pa.Array | list[Any], own: pa.DataType | None) -> pa.Array:
        if own is None:
            return pa.array(map(as_text, plain_values(column)), pa.string())
        if not isinstance(column, list) and column.type == own:
            return column
        values = plain_values(column)
        return pa.array(values, own) if any(value is not None for value in values) else pa.nulls(len(values), own)

    schema = pa.schema([(names[key], pa.string() if own is None else own) for key, own in types.items()], metadata)
    with pq.ParquetWriter(file, schema) as writer:
        for chunk in chunks:
            writer.write_table(pa.table([array(chunk.column(key), own) for key, own in types.items()], schema=schema))


def _chunks(rows: Iterable[InputRow]) -> Iterator[_Chunk]:
    for (_, path), group in groupby(rows, attrgetter("source")):
        stored = _StoredRows(path) if path else None
        while some := list(islice(group, ROWS_AT_ONCE)):
            own = dict.fromkeys(key for row in some for key in row.cells)
            added = dict.fromkeys((task, name) for row in some for task, cells in row.added.items() for name in cells)
            table = stored.take([int(row.place) - 1 for row in some]) if stored else pa.table({})
            arrays = dict(zip(headings(table.column_names), table.columns, strict=True))
            columns = {
                _Column(*key): arrays[key] if key in arrays else [row.cells.get(key) for row in some] for key in own
            }
            for task, name in added:
                columns[_Column(name, task=task)] = [row.added.get(task, {}).get(name) for row in some]
            yield _Chunk(len(some), columns, table.schema.metadata)


class _StoredRows:
    """The rows of a Parquet file, in their own types. Its reader gives class names and times as text."""

    def __init__(self, path: Path) -> None:
        self._batches = self._read(path)
        self._batch, self._first = next(self._batches), 0

    def take(self, rows: Sequence[int]) -> pa.Table:
        """Rows count from 0, and never go back. They are sliced, since Arrow's `take` lacks some types."""
        parts = []
        for _, run in groupby(enumerate(rows), lambda pair: pair[1] - pair[0]):
            neighbours = [row for _, row in run]
            start, end = neighbours[0], neighbours[-1] + 1
            while start < end:
                while start >= self._first + len(self._batch):
                    self._batch, self._first = next(self._batches), self._first + len(self._batch)
                parts.append(self._batch.slice(start - self._first, end - start))
                start += len(parts[-1])
        return pa.Table.from_batches(parts)

    @staticmethod
    def _read(path: Path) -> Iterator[pa.RecordBatch]:
        with open_bytes(path) as file:
            content = io.BytesIO(file.read()) if isinstance(file, gzip.GzipFile) else file
            yield from pq.ParquetFile(content).iter_batches(ROWS_AT_ONCE)
