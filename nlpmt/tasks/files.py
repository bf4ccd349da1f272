"""Defines `DataFile`, which names a task's file and its parser, and `Columns`, the usual parser."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nlpmt.data import Column, Dialect, Example, Record, read_records

Parse = Callable[[Record], Iterable[Example]]
"""Turns a record into its examples: usually one, but none or several will do."""

Reader = Callable[[Path, Dialect], Iterator[Record]]


@dataclass(frozen=True)
class DataFile:
    """A file below `data_dir`, as one entry of a task's `file_sets`.

    `read(path, dialect)` gives its records, by default in the format of its extension. `parse` turns each record into
    examples: it is a `Columns`, or any function that yields them.
    """

    path: str
    parse: Parse
    dialect: Dialect = Dialect()
    read: Reader = read_records


FileSet = Mapping[str, Sequence[DataFile]]
"""One way to lay out a task's data: for each split, the files that make it up, in order."""


def files_in(file_sets: Iterable[FileSet]) -> Iterator[DataFile]:
    """Every file of every split."""
    return (file for file_set in file_sets for files in file_set.values() for file in files)


def usual_paths(file_sets: Sequence[FileSet]) -> list[str]:
    """The files of the first layout, which is the one that users are told of."""
    return list(dict.fromkeys(file.path for file in files_in(file_sets[:1])))


@dataclass(frozen=True)
class Columns:
    """The `parse` of a `DataFile` that has one or two texts and a label in each record.

    Each field names the column, by name or by number from 0, that gives the `Example` field of that name. A record
    whose label is absent or blank gives an unlabelled example. With `numeric`, the label is read as a number.
    """

    text: Column
    text_b: Column | None = None
    label: Column | None = None
    idx: Column | None = None
    numeric: bool = False

    def __call__(self, record: Record) -> Iterator[Example]:
        yield Example(
            idx=None if self.idx is None else identifier(record, self.idx),
            text=record.text(self.text),
            text_b=None if self.text_b is None else record.text(self.text_b),
            label=gold(record, self.label, self.numeric),
        )


def identifier(record: Record, column: Column) -> int | str:
    """An id as it stands in the file: `007` stays a string, and a JSON integer a number."""
    value = record.value(column)
    return value if type(value) is int else record.text(column)


def gold(record: Record, column: Column | None, numeric: bool = False) -> object:
    """A record's label, or None where the column is absent or blank."""
    if column is None or not record.has(column):
        return None
    value = record.value(column)
    if isinstance(value, str) and not value.strip():
        return None
    return record.number(column) if numeric else value
