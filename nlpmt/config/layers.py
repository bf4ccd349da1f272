"""Reads and merges config files and overrides, before the plugins load and the tasks are known."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nlpmt.config.declarations import read_declarations
from nlpmt.config.hocon.nodes import Block, KeyPath, Node, Text, is_none, listed, show
from nlpmt.config.hocon.resolve import Merged, resolve
from nlpmt.config.hocon.statements import BUNDLED, Statement, absolute, parse_file, parse_overrides
from nlpmt.errors import ConfigError


@dataclass(frozen=True)
class Layers:
    """Files and overrides, merged and resolved. Only the plugins are checked so far."""

    files: tuple[Path, ...]
    overrides: tuple[str, ...]
    merged: Merged
    root: Block
    plugins: tuple[str, ...]

    @property
    def referenced(self) -> frozenset[KeyPath]:
        return self.merged.referenced

    def followed_by(self, last: Sequence[Statement]) -> "Layers":
        """The files and the overrides with one more layer, such as a sweep's cell. Nothing is parsed again."""
        with _shallow_enough():
            root = self.merged.followed_by(last)
        return replace(self, root=root, plugins=_plugins(root))

    @functools.cached_property
    def declarations(self) -> Mapping[str, Any]:
        """The checked `tasks` block. Ask for it after the plugins have loaded, since it may use their kinds."""
        return read_declarations(self.root, self.referenced)


def read_layers(files: Sequence[str | Path], overrides: Sequence[str], last: Sequence[Statement] = ()) -> Layers:
    """Lay the files over each other in order, then the overrides, then `last`, then resolve the substitutions."""
    with _shallow_enough():
        statements = [statement for file in files for statement in parse_file(file)]
        statements += [statement for text in overrides for statement in parse_overrides(text)]
        merged = Merged([*statements, *last], _fallbacks())
    return Layers(tuple(map(absolute, files)), tuple(overrides), merged, merged.root, _plugins(merged.root))


@contextmanager
def _shallow_enough() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ConfigError("The config's includes or substitutions are chained too deeply to follow.") from None


def default_folders() -> dict[str, str]:
    return {
        "project_dir": os.environ.get("JIANT_PROJECT_PREFIX") or "runs",
        "data_dir": os.environ.get("JIANT_DATA_DIR") or "data",
    }


def _fallbacks() -> dict[str, str]:
    # jiant's own defaults.conf refers to WORD_EMBS_FILE, which no transformer needs.
    return default_folders() | {"WORD_EMBS_FILE": ""}


@functools.cache
def jiant_defaults() -> Mapping[str, Node]:
    """The bundled defaults.conf. Those of its keys that the schema lacks are the ones accepted without effect."""
    return resolve(parse_file(BUNDLED), _fallbacks()).entries


def _plugins(root: Block) -> tuple[str, ...]:
    node, plugins = root.entries.get("plugins"), []
    for item in listed(node) if node else ():
        if not isinstance(item, Text) or not item.text.isprintable():
            raise item.origin.error(f"plugins lists Python files or module names, not {show(item)}.")
        if item.text.endswith(".py") or "/" in item.text or os.sep in item.text:
            plugins.append(str(absolute(item.text, item.origin.folder)))
        elif not is_none(item):
            plugins.append(item.text)
    return tuple(dict.fromkeys(plugins))
