"""Writes a Python dict of settings as the text of an override. Every string is quoted, and so stays as it is."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import Any

from nlpmt.config.hocon.nodes import KeyPath, Origin
from nlpmt.config.hocon.statements import Statement, parse_overrides
from nlpmt.config.layers import Layers, read_layers
from nlpmt.errors import ConfigError

NameData = Callable[[KeyPath, Any], str]
"""Gives the file that stands for the data at `tasks.<task>.<split>`."""

_KEY_PART = re.compile(r'"([^"]*)"|([^.]+)')
_SPLITS = ("train", "val", "test")


class DictText(str):
    """The text of a dict. `source` is what messages call the dict."""

    source: str


class _KeyOrigin(Origin):
    def __str__(self) -> str:
        return self.source


def as_text(settings: Mapping[Any, Any], source: str, name_data: NameData | None = None) -> DictText:
    """Dicts may be nested, and keys dotted. None is null."""
    fields = []
    for path, value in _flattened(settings, ()):
        if name_data and _is_split(path) and not isinstance(value, str | os.PathLike | Number | None):
            value = name_data(path, value)
        try:
            fields.append(f"{dotted(path)} = {json.dumps(_plain(value), ensure_ascii=False)}")
        except TypeError as error:
            raise ConfigError(
                f"{source}: {dotted(path)} cannot hold a value of the type {error}. Give a string, a path, a number, "
                "a bool, None, a list or a dict. Data goes to nlpmt.run, as tasks.<task>.train, val or test."
            ) from None
    text = DictText(", ".join(fields))
    text.source = source
    return text


def read_with_dicts(files: Sequence[str | Path], overrides: Sequence[str]) -> Layers:
    """`read_layers`, but an error in a dict gives the key in place of a line."""
    if not any(isinstance(text, DictText) for text in overrides):
        return read_layers(files, overrides)
    statements = [_placed(statement, text) for text in overrides for statement in parse_overrides(text)]
    return replace(read_layers(files, [], statements), overrides=tuple(overrides))


def dotted(path: KeyPath) -> str:
    return ".".join(part if re.fullmatch(r"[\w-]+", part) else json.dumps(part, ensure_ascii=False) for part in path)


def _placed(statement: Statement, text: str) -> Statement:
    if not isinstance(text, DictText):
        return statement
    return replace(statement, origin=_KeyOrigin(f"{text.source}, at {dotted(statement.path)}", 1, Path.cwd()))


def _is_split(path: KeyPath) -> bool:
    return len(path) == 3 and path[0] == "tasks" and path[2] in _SPLITS


def _flattened(settings: Mapping[Any, Any], prefix: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in settings.items():
        name = str.__str__(key) if isinstance(key, str) else str(key)
        is_label = prefix[-1:] == ("class_weights",)
        parts = [] if is_label else [quoted or bare for quoted, bare in _KEY_PART.findall(name)]
        path = (*prefix, *(parts or [name]))
        if isinstance(value, Mapping) and value and not _is_split(path):
            yield from _flattened(value, path)
        else:
            yield path, value


def _plain(value: Any) -> Any:
    """As JSON holds it. Raises TypeError with the name of a type that is no setting."""
    value = value.tolist() if hasattr(type(value), "tolist") else value  # from numpy, pandas or torch
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):  # its order differs from process to process
        return _items(sorted(value, key=str))
    if isinstance(value, list | tuple | range | Set):
        return _items(value)
    raise TypeError(type(value).__name__)


def _items(values: Iterable[Any]) -> list[Any]:
    """None and NaN are blanks, as in the data from which a list of labels may have been taken."""
    return ["" if item is None or item != item else item for item in map(_plain, values)]
