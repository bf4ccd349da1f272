"""Read config files and overrides as far as is possible without knowing the tasks."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nlpmt.config import keys
from nlpmt.config.hocon.nodes import Block, KeyPath, Node, Text, is_none, is_null, listed, show
from nlpmt.config.hocon.resolve import referenced, resolve
from nlpmt.config.hocon.statements import BUNDLED, Statement, absolute, parse_file, parse_overrides
from nlpmt.config.schema import Declaration
from nlpmt.config.values import convert_exactly
from nlpmt.errors import ConfigError, suggest


@dataclass(frozen=True)
class Layers:
    """Files and overrides, merged and resolved. Only the plugins and the declarations are checked so far."""

    files: tuple[Path, ...]
    root: Block
    referenced: frozenset[KeyPath]
    plugins: tuple[str, ...]
    declarations: Mapping[str, Declaration]


def read_layers(files: Sequence[str | Path], overrides: Sequence[str], last: Sequence[Statement] = ()) -> Layers:
    """Lay the files over each other in order, then the overrides, then `last`, then resolve the substitutions."""
    try:
        statements = [statement for file in files for statement in parse_file(file)]
        statements += [statement for text in overrides for statement in parse_overrides(text)]
        statements += last
        root = resolve(statements, _fallbacks())
    except RecursionError:
        raise ConfigError("The config's includes or substitutions are chained too deeply to follow.") from None
    used = referenced(statements)
    return Layers(
        files=tuple(absolute(file) for file in files),
        root=root,
        referenced=used,
        plugins=_plugins(root.entries.get("plugins")),
        declarations={name: _declaration(name, block, used) for name, block in declared_blocks(root).items()},
    )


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


def _plugins(node: Node | None) -> tuple[str, ...]:
    plugins = []
    for item in listed(node) if node else ():
        if not isinstance(item, Text) or not item.text.isprintable():
            raise item.origin.error(f"plugins lists Python files or module names, not {show(item)}.")
        if item.text.endswith(".py") or "/" in item.text or os.sep in item.text:
            plugins.append(str(absolute(item.text, item.origin.folder)))
        elif not is_none(item):
            plugins.append(item.text)
    return tuple(dict.fromkeys(plugins))


def declared_blocks(root: Block) -> dict[str, Block]:
    """The entries of `tasks { }`. A later layer removes one by setting it to null."""
    tasks = root.entries.get("tasks")
    if tasks is None or is_none(tasks):
        return {}
    if not isinstance(tasks, Block):
        raise tasks.origin.error(
            "tasks is a block that declares new tasks. To choose tasks, set pretrain_tasks or target_tasks."
        )
    blocks = {}
    for name, node in tasks.entries.items():
        if isinstance(node, Block):
            blocks[name] = node
        elif not is_null(node):
            raise node.origin.error(f"tasks.{name} must be a block, such as {name} {{ kind = classification, ... }}.")
    return blocks


def _declaration(name: str, block: Block, used: frozenset[KeyPath]) -> Declaration:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise block.origin.error(f"{name!r} cannot name a task. Use up to 64 letters, digits, '-', '_' and '.'.")
    if name in keys.GLOBAL or name.lower() in ("tasks", "sweep", "none", "null", "auto", "include", "sent_enc"):
        raise block.origin.error(f"{name!r} already has a meaning in a config. Give the task another name.")
    per_task = {*keys.PER_TASK, *keys.TARGET, *keys.IGNORED_PER_TASK}
    values: dict[str, Any] = {}
    for field, node in block.entries.items():
        if key := keys.DECLARATION.get(field):
            if not (isinstance(node, Text) and not node.quoted and is_none(node)):
                values[field] = convert_exactly(node, key.type, key.about, f"tasks.{name}.{field}")
                _check_list(values[field], node, f"tasks.{name}.{field}")
        elif field not in per_task and ("tasks", name, field) not in used:
            nearest = "Did you mean 'val'?" if field == "dev" else suggest(field, {*keys.DECLARATION, *keys.PER_TASK})
            raise node.origin.error(f"unknown key {field!r} in the declaration of {name}. {nearest}")
    if "kind" not in values:
        kinds = ", ".join(keys.DECLARATION["kind"].type.__args__)
        raise block.origin.error(f"tasks.{name} needs a kind, one of: {kinds}.")
    return Declaration(**values)


def _check_list(value: object, node: Node, label: str) -> None:
    if isinstance(value, tuple) and (not value or len(set(value)) < len(value)):
        raise node.origin.error(f"{label} must list at least one entry, and none twice.")
