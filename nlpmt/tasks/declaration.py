"""The `Declaration`: a task's entry in the `tasks` block, and the parser that it makes for the task's records."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

from nlpmt.config import DeclarationKeys
from nlpmt.config.heads import declared_at
from nlpmt.config.keys import own_keys, shared_value
from nlpmt.data import Column, Dialect, Example, Record, read_records
from nlpmt.data.readers import literals
from nlpmt.data.readers.record import ABSENT
from nlpmt.data.readers.views import Nulled, Replaced
from nlpmt.errors import BadRow, ConfigError, DataError
from nlpmt.tasks.files import DataFile, Reader, gold, identifier
from nlpmt.tasks.missing import USUAL_MARKERS, is_marker, markers_of, remedy_for

_LISTED_TEXTS = re.compile(r"""\s*\[['"].*(?:['"],? ['"].*|['"]\]\s*)""", re.DOTALL)


@dataclass(frozen=True)
class Declaration(DeclarationKeys):
    """The keys that declare a task of some kind, and how they turn a record into an example.

    As it stands it reads one or two texts and a label. A kind that needs more names a subclass, also a frozen
    dataclass, in `Task.declared_with`. Each field made by `run_key` is one more key of the declaration.
    """

    usual_columns: ClassVar[Mapping[str, Sequence[str]]] = {"text": ("text", "sentence"), "label": ("label",)}
    """For each key that names a column: the columns to try where it is not set. A subclass lists the inherited too."""

    _gold_key: ClassVar[str] = "label"  # whose column an input of `predict` may lack

    def __call__(self, record: Record) -> Iterator[Example]:
        """A record's examples: usually one."""
        record = self._with_words_as_text(record)
        example = Example(text=self.read_text(record))
        if _candidates(self, "text_b"):
            example.text_b = record.text(self.column(record, "text_b"))
        if self.id is not None:
            example.idx = identifier(record, self.id)
        record = without_label(self, record, markers_of(self))
        try:
            self.complete(example, record)
        except BadRow as error:
            if not (marker := label_marker(self, record, USUAL_MARKERS)):
                raise
            raise BadRow(f"{error} {remedy_for(marker)}") from None
        yield example

    @cached_property
    def _word_reader(self) -> "Declaration | None":
        """For a head that reads a text: another head that reads words, and so decides what a sentence is."""
        siblings = [own for _, own in self._head_of.heads] if self._head_of else []
        readers = [own for own in siblings if own.from_list(["a", "b"]) == {"text": ["a", "b"]}]
        return readers[0] if readers and type(self) not in map(type, readers) else None

    def _with_words_as_text(self, record: Record) -> Record:
        if not (reader := self._word_reader):
            return record
        column = self.column(record, "text")
        if not record.has(reader.column(record, "text")):  # an input of `predict` may call it otherwise
            reader = replace(reader, text=column)
        words = reader.read_text(record)
        return Replaced(record, column, " ".join(map(str, words)) if isinstance(words, list) else words)

    def column(self, record: Record, key: str) -> Column:
        """The column that the key names, or else the first of its `usual_columns` that the record has."""
        if not (options := _candidates(self, key)):
            raise DataError(f"{record.where}: no column gives {key}. Name one with that key of the declaration.")
        if len(options) == 1:
            return options[0]
        null = (column for column in options if record._get(column) is not ABSENT)
        return next(chain(filter(record.has, options), null), options[0])

    def read_text(self, record: Record) -> Any:
        """The example's `text`."""
        return record.text(self.column(record, "text"))

    def complete(self, example: Example, record: Record) -> None:
        """Add the label, and whatever else the kind needs. A record without the label gives an example without one."""
        if "label" in self.shared_keys:
            example.label = gold(record, self.column(record, "label"), numeric="decimal" in self.shared_keys)

    def check(self, task: str) -> None:
        """Raise `UserError` if the keys do not go together. No file has been read yet."""
        if len(as_tuple(self.label)) > 1:
            raise ConfigError(f"tasks.{task}.label names several columns, and a {self.kind} task reads one. Give one.")

    def task_attributes(self) -> dict[str, Any]:
        """What the task gets as attributes: by default, those of the kind's own keys that name no column."""
        return {key: getattr(self, key) for key in own_keys(type(self)) if key not in self.usual_columns}

    @staticmethod
    def read(path: Path, dialect: Dialect) -> Iterator[Record]:
        """The records of one of the task's files."""
        return read_records(path, dialect)

    def _regrouped(self, records: Iterator[Record]) -> Iterator[Record]:
        """For a kind whose example may take up several records of a file, or a part of one."""
        return records

    def _other_file(self, path: str) -> DataFile:
        """How one of `_other_paths` is read."""
        raise NotImplementedError

    def optional_columns(self) -> Mapping[str, Sequence[str]]:
        """Beside `usual_columns`: those that `complete` reads only where a record has them."""
        return {}

    def from_list(self, items: list[Any]) -> Mapping[str, Any] | None:
        """The `text`, and any `text_b`, that a list stands for among the inputs of `predict`: by default, a pair."""
        if self._word_reader:
            return {"text": " ".join(map(str, items))}
        return {"text": items[0], "text_b": items[1]} if len(items) == 2 else None


def reader_of(declaration: Declaration) -> Reader:
    own = declaration._word_reader or declaration
    return lambda path, dialect: own._regrouped(iter(own.read(path, dialect)))


def dialect_of(d: Declaration) -> Dialect:
    return Dialect(
        d.header, d.separator, d.quoting, d.encoding, d.decimal, all_columns(d), sheet=shared_value(d, "sheet")
    )


def column_keys(declaration: Declaration) -> list[str]:
    """The keys that name columns."""
    return list(dict.fromkeys(["text", "text_b", "label", *declaration.usual_columns, "id"]))


def all_columns(declaration: Declaration) -> tuple[Column, ...]:
    """All that may be asked of a record. Heads ask alike, so that all find the same header and rows."""
    askers = [own for _, own in declaration._head_of.heads] if declaration._head_of else [declaration]
    return tuple(
        dict.fromkeys(column for own in askers for key in column_keys(own) for column in _candidates(own, key))
    )


def label_columns(declaration: Declaration, record: Record) -> Sequence[Column]:
    if "label" not in declaration.shared_keys:
        return ()
    return as_tuple(declaration.label) or [declaration.column(record, "label")]


def label_marker(declaration: Declaration, record: Record, markers: Set[str]) -> str | None:
    """The marker that one of the record's label columns holds, if any does."""
    columns = [column for column in label_columns(declaration, record) if record.has(column)] if markers else []
    found = (is_marker(record.value(column), markers) for column in columns)
    return next((marker for marker in found if marker is not None), None)


def without_label(declaration: Declaration, record: Record, markers: Set[str]) -> Record:
    """The record, with null in place of a label that is one of the markers."""
    if label_marker(declaration, record, markers) is None:
        return record
    return Nulled(record, [*label_columns(declaration, record), *_candidates(declaration, "label")])


def refuse_label_as_input(declaration: Declaration, task: str, record: Record | None = None) -> None:
    """Only a record shows that two spellings mean one column."""
    labels = label_columns(declaration, record) if record else as_tuple(declaration.label)
    for key in (key for key in ("text", "text_b") if _candidates(declaration, key)):
        text = declaration.column(record, key) if record else getattr(declaration, key)
        if text in labels or (record and record.locate(text) in map(record.locate, labels)):
            raise ConfigError(
                f"{declared_at(task, declaration, key)} and {declared_at(task, declaration, 'label')} both name the "
                f"column {text!r}, so the model would be shown its answer. Give each its own column."
            )


def _candidates(declaration: Declaration, key: str) -> Sequence[Column]:
    return as_tuple(getattr(declaration, key)) or declaration.usual_columns.get(key, ())


def as_tuple(columns: Column | tuple[Column, ...] | None) -> tuple[Column, ...]:
    return () if columns is None else columns if isinstance(columns, tuple) else (columns,)


def is_list(value: object) -> bool:
    """Whether a value is a list, or a cell that may hold one."""
    return isinstance(value, list) or (literals.starts_like_literal(value) and str(value).lstrip()[0] != "{")


def list_or_text(record: Record, column: Column) -> Any:
    """A sentence may itself begin with a bracket. So a cell is a list if it is one, or looks like a broken one."""
    if is_list(value := record.value(column)):
        try:
            return record.items(column)
        except BadRow:
            if _LISTED_TEXTS.fullmatch(value):
                raise
    return record.text(column)
