"""Parses a record by the names of its columns: those that the task knows, or else those of an Example's fields."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from nlpmt.data import Example, Record
from nlpmt.tasks.base import Task
from nlpmt.tasks.declaration import Declaration, column_keys
from nlpmt.tasks.files import Columns, files_in

_LISTS = ("choices", "spans")
_FIELDS = ("text", "text_b", "label", *_LISTS, "id")


class Fields:
    """A `Parse` for any task. `paired` says whether its examples have a second text; None if they may."""

    def __init__(self, task: Task) -> None:
        self._has_kind = task.declared_with is not None
        self.declaration = task.declaration or (task.declared_with or Declaration)()
        self._keys, self._usual = column_keys(self.declaration), self.declaration.usual_columns
        self._fields = list(dict.fromkeys([*_FIELDS, *self._keys]))
        self._own = _own_names(task, self._fields)
        self.paired = self._is_paired(task)
        self.names = self._column_names()
        if self.declaration._head_of and self.declaration.label is not None:  # `label` could be any head's
            self.names["label"] = tuple(self._own.get("label") or [task.name.rpartition(".")[2]])
        self._with_columns = cache(lambda **columns: replace(self.declaration, **columns))

    def _is_paired(self, task: Task) -> bool | None:
        if self.declaration._gold_key == "text_b":
            return None
        if "text_b" in self._own or "text_b" in self._usual:
            return True
        known_single = self._own or task.declaration or "text_b" not in self.declaration.shared_keys
        return False if known_single and "text_b" not in self.declaration.optional_columns() else None

    def _column_names(self) -> dict[str, tuple[str, ...]]:
        """For each field, the columns to try in turn: the task's own or else the kind's, and then the field's name."""
        own, usual = self._own, {**self._usual, **self.declaration.optional_columns()}
        taken = {name for names in own.values() for name in names}
        found = {}
        for field in self._fields:
            others = (*(() if own.get(field) else usual.get(field, ())), "idx" if field == "id" else field)
            found[field] = tuple(dict.fromkeys([*own.get(field, ()), *(name for name in others if name not in taken)]))
        if self.paired is False:
            found["text_b"] = ()
        return found

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for names in self.names.values() for name in names)

    def expected(self) -> str:
        """The columns that a table needs, in words."""
        inputs = [field for field in self._fields if field not in ("text", "text_b", "label", "id")]
        needed = ["text", *["text_b"] * bool(self.paired), *(f for f in inputs if self._usual.get(f) or f in self._own)]
        return "; and ".join(self.choice_of(field) for field in needed)

    def choice_of(self, field: str) -> str:
        return " or ".join(map(repr, self.names[field]))

    def __call__(self, record: Record) -> Iterator[Example]:
        for example in self._declared(record)(record):
            self._complete(example, record)
            yield example

    def _declared(self, record: Record) -> Declaration:
        """The declaration that a file of such records would have."""
        chosen: dict[str, Any] = {}
        for field, names in self.names.items():
            several = getattr(self.declaration, field, None)
            if isinstance(several, tuple) and record.has(several[0]):
                chosen[field] = several
            elif several is not None or self._usual.get(field, True):  # one with no usual column is never looked for
                found = next((name for name in names if record.has(name) and name not in chosen.values()), None)
                needed = field in ("text", "label") or (field == "text_b" and self.paired)
                chosen[field] = found or (names[0] if needed and names else None)
        return self._with_columns(**{key: chosen[key] for key in self._keys if key in chosen})

    def _complete(self, example: Example, record: Record) -> None:
        """Add the fields that the task has beyond its kind. A table's cell holds them as JSON."""
        if not self._has_kind:
            example.label = _decoded(example.label)
        for field in (field for field in _LISTS if field not in self._keys):
            column = next(filter(record.has, self.names[field]), self.names[field][0])
            if field in self._own or (not self._has_kind and record.has(column)):
                value = _decoded(record.value(column))
                setattr(example, field, value if isinstance(value, list) else [record.text(column)])
        if record.has("meta") and isinstance(meta := record.value("meta"), dict):
            example.meta = {**meta, **example.meta}


def _own_names(task: Task, fields: Sequence[str]) -> Mapping[str, Sequence[str]]:
    """For each field that the task is known to have, the names that its own files give it."""
    if task.input_names:
        return task.input_names
    parsers = (file.parse for file in files_in(task.file_sets))
    source = task.declaration or next((parse for parse in parsers if isinstance(parse, Columns)), None)
    columns = {field: getattr(source, field, None) for field in fields}
    return {field: [name] if isinstance(name, str) else [] for field, name in columns.items() if name is not None}


def _decoded(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
