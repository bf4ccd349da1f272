"""Reads the `tasks` block, which declares tasks without code. Each task kind brings its own keys."""

import re
from collections.abc import Container, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from nlpmt.config import keys
from nlpmt.config.heads import is_shared, split_heads
from nlpmt.config.hocon.nodes import Block, KeyPath, Node, Text, is_none, is_null, show
from nlpmt.config.schema import DeclarationKeys, HeadSet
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
    """Type and check each declaration, by the kinds that are registered now. Each head counts as one."""
    found: dict[str, DeclarationKeys] = {}
    for name, block in (blocks := declared_blocks(root)).items():
        _check_name(name, block)
        beside, heads = split_heads(name, block)
        if not heads:
            kind = _kind(("tasks", name), beside)
            found[name] = _declaration(kind, _values(kind, ("tasks", name), beside, referenced), beside)
            continue
        for head, declaration in _heads(name, beside, heads, referenced).items():
            if head in blocks:
                raise blocks[head].origin.error(f"{head} is a head of {name}. Give the declared task another name.")
            found[head] = declaration
    return found


def _check_name(name: str, block: Block) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise block.origin.error(f"{name!r} cannot name a task. Use up to 64 letters, digits, '-', '_' and '.'.")
    if name in keys.GLOBAL or name.lower() in ("tasks", "sweep", "none", "null", "auto", "include", "sent_enc"):
        raise block.origin.error(f"{name!r} already has a meaning in a config. Give the task another name.")


def _heads(
    task: str, beside: Block, heads: Mapping[str, Block], referenced: frozenset[KeyPath]
) -> dict[str, DeclarationKeys]:
    """A head has its own keys, and those beside `heads` that its kind takes."""
    found: dict[str, DeclarationKeys] = {}
    unused = given = {key for key, node in beside.entries.items() if keys.kinds_with(key) and not is_none(node)}
    for head, own in heads.items():
        path, whole = ("tasks", task, "heads", head), Block({**beside.entries, **own.entries}, own.origin)
        takes = keys.kind_keys(kind := _kind(path, whole))
        if misplaced := next((key for key in own.entries if is_shared(kind, key)), None):
            raise own.entries[misplaced].origin.error(
                f"All the heads of {task} read the same rows and text, so {misplaced} cannot stand in {head}. "
                f"Set tasks.{task}.{misplaced}."
            )
        if "text_b" in given and "text_b" not in takes:
            raise own.origin.error(
                f"{task}.{head} cannot share a pair of texts with other heads: {kind} reads one text. Remove "
                f"tasks.{task}.text_b, or declare it as a task of its own."
            )
        unused = unused - takes.keys()
        inherited = {key: node for key, node in beside.entries.items() if key in takes or not keys.kinds_with(key)}
        values = _values(kind, ("tasks", task), Block(inherited, beside.origin), referenced, heads)
        values = {key: value for key, value in values.items() if key not in own.entries}
        declaration = _declaration(kind, values | _values(kind, path, own, referenced), whole)
        # One blank among a label's several columns stays an error, since it may well stand for a 0.
        several = isinstance(declaration.label, tuple) and len(declaration.label) > 1
        chosen = "missing_labels" in own.entries and declaration.missing_labels
        if takes.get("missing_labels") == keys.DECLARATION["missing_labels"] and not (several or chosen):
            declaration = replace(
                declaration, missing_labels=(*dict.fromkeys((*(declaration.missing_labels or ()), "")),)
            )
        found[f"{task}.{head}"] = declaration
    if unused:
        key = min(unused)
        takers = ", ".join(keys.kinds_with(key))
        raise beside.entries[key].origin.error(f"tasks.{task}.{key} applies to none of its heads, only to {takers}.")
    together = HeadSet(task, tuple(found.items()))
    return {name: replace(declaration, _head_of=together) for name, declaration in found.items()}


def _values(
    kind: str, path: KeyPath, block: Block, referenced: frozenset[KeyPath], heads: Container[str] = ()
) -> dict[str, Any]:
    own, per_task = keys.kind_keys(kind), {*keys.PER_TASK, *keys.TARGET, *keys.IGNORED_PER_TASK}
    values: dict[str, Any] = {}
    for field, node in block.entries.items():
        label, takers = ".".join((*path, field)), keys.kinds_with(field)
        if takers and isinstance(node, Text) and not node.quoted and is_none(node):
            continue
        if field in heads and isinstance(node, Block) and field not in per_task:
            raise node.origin.error(f"{field} is a head. Write tasks.{path[1]}.heads.{field} {{ ... }}.")
        if field in own:
            value = values[field] = convert_exactly(node, own[field].type, own[field].about, label)
            if isinstance(value, tuple) and (not value or len(set(value)) < len(value)):
                raise node.origin.error(f"{label} must list at least one entry, and none twice.")
        elif takers and (*path, field) not in referenced:  # a variable may have the name of a later kind's key
            raise node.origin.error(f"{label} does not apply to {kind}, only to {', '.join(takers)}. Remove it.")
        elif field not in per_task and (*path, field) not in referenced:
            nearest = "Did you mean 'val'?" if field == "dev" else suggest(field, {*own, *keys.PER_TASK})
            raise node.origin.error(f"unknown key {field!r} in the declaration of {'.'.join(path[1::2])}. {nearest}")
    return values


def _declaration(kind: str, values: Mapping[str, Any], block: Block) -> DeclarationKeys:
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


def _kind(path: KeyPath, block: Block) -> str:
    name = ".".join(path[1:])
    node: Node | None = block.entries.get("kind")
    kinds = ", ".join(sorted(keys.KINDS))
    if node is None or is_none(node):
        for part, inner in block.entries.items():
            if isinstance(inner, Block) and "kind" in inner.entries:
                if path[2:]:
                    raise block.origin.error(f"{path[-1]}.{part} cannot name a head. Leave out the dot.")
                raise block.origin.error(
                    f'A task name with a dot needs quotes: write "{name}.{part}" {{ ... }}. For several heads on one '
                    f"text, put {part} inside heads {{ }}."
                )
            if isinstance(inner, Block) and get_close_matches(part, ["heads"]):
                raise inner.origin.error(f"unknown key {part!r} in the declaration of {name}. Did you mean 'heads'?")
        raise block.origin.error(f"tasks.{name} needs a kind, one of: {kinds}.")
    if isinstance(node, Text) and node.text in keys.KINDS:
        return node.text
    advice = suggest(node.text if isinstance(node, Text) else "", keys.KINDS, "For a plugin's kind, set plugins.")
    raise node.origin.error(f"tasks.{name}.kind must be one of {kinds}; not {show(node)}. {advice}")
