"""Reads the `tasks` block, which declares tasks without code. Each task kind brings its own keys."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nlpmt.config import keys
from nlpmt.config.hocon.nodes import Block, KeyPath, Node, Text, is_none, is_null, show
from nlpmt.config.schema import DeclarationKeys
from nlpmt.config.values import convert_exactly
from nlpmt.errors import UserError, suggest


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
            raise node.origin.error(f"tasks.{name} must be a block, such as {name} {{ kind = ..., train = ... }}.")
    return blocks


def read_declarations(root: Block, referenced: frozenset[KeyPath]) -> Mapping[str, DeclarationKeys]:
    """Type and check each declaration, by the kinds that are registered now."""
    return {name: _declaration(name, block, referenced) for name, block in declared_blocks(root).items()}


def _declaration(name: str, block: Block, referenced: frozenset[KeyPath]) -> DeclarationKeys:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise block.origin.error(f"{name!r} cannot name a task. Use up to 64 letters, digits, '-', '_' and '.'.")
    if name in keys.GLOBAL or name.lower() in ("tasks", "sweep", "none", "null", "auto", "include", "sent_enc"):
        raise block.origin.error(f"{name!r} already has a meaning in a config. Give the task another name.")
    kind = _kind(name, block)
    own, per_task = keys.kind_keys(kind), {*keys.PER_TASK, *keys.TARGET, *keys.IGNORED_PER_TASK}
    values: dict[str, Any] = {}
    for field, node in block.entries.items():
        label, takers = f"tasks.{name}.{field}", keys.kinds_with(field)
        if takers and isinstance(node, Text) and not node.quoted and is_none(node):
            continue
        if field in own:
            value = values[field] = convert_exactly(node, own[field].type, own[field].about, label)
            if isinstance(value, tuple) and (not value or len(set(value)) < len(value)):
                raise node.origin.error(f"{label} must list at least one entry, and none twice.")
        elif takers:
            raise node.origin.error(f"{label} does not apply to {kind}, only to {', '.join(takers)}. Remove it.")
        elif field not in per_task and ("tasks", name, field) not in referenced:
            nearest = "Did you mean 'val'?" if field == "dev" else suggest(field, {*own, *keys.PER_TASK})
            raise node.origin.error(f"unknown key {field!r} in the declaration of {name}. {nearest}")
    return _with_whole_label(keys.KINDS[kind].declared_with(**values), block.entries.get("label"))


def _with_whole_label(declaration: Any, label: Node | None) -> DeclarationKeys:
    """`"a, b"` lists two columns. Where the kind cannot take several, it is the name of one."""
    if not (isinstance(label, Text) and isinstance(declaration.label, tuple)):
        return declaration
    try:
        declaration.check("")
    except UserError:
        return replace(declaration, label=label.text)
    return declaration


def _kind(name: str, block: Block) -> str:
    node: Node | None = block.entries.get("kind")
    kinds = ", ".join(sorted(keys.KINDS))
    if node is None or is_none(node):
        for part, inner in block.entries.items():
            if isinstance(inner, Block) and "kind" in inner.entries:
                raise block.origin.error(f'A task name with a dot needs quotes: write "{name}.{part}" {{ ... }}.')
        raise block.origin.error(f"tasks.{name} needs a kind, one of: {kinds}.")
    if isinstance(node, Text) and node.text in keys.KINDS:
        return node.text
    advice = suggest(node.text if isinstance(node, Text) else "", keys.KINDS, "For a plugin's kind, set plugins.")
    raise node.origin.error(f"tasks.{name}.kind must be one of {kinds}; not {show(node)}. {advice}")
