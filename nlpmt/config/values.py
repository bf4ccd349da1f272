"""Converts the text of a value to its key's type, and checks its range."""

import math
import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from decimal import Decimal
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from nlpmt.config.hocon.nodes import Block, Items, Node, Text, is_none, listed, show
from nlpmt.config.hocon.scanner import NUMBER
from nlpmt.config.hocon.statements import absolute
from nlpmt.config.keys import Key, keys_of
from nlpmt.config.schema import KeyInfo, LoraOptions, Split
from nlpmt.errors import suggest

SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)
_ENDPOINTS = r"[xy](?:[*+/-][xy])?"


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _choices(hint: Any) -> list[str]:
    return [word for member in alternatives(hint) if get_origin(member) is Literal for word in get_args(member)]


def is_key_type(hint: Any) -> bool:
    """Whether a task kind may give one of its keys this type."""
    return all(
        is_key_type(get_args(member)[0])
        if get_origin(member) is tuple
        else member in (bool, int, float, str, NoneType) or get_origin(member) is Literal
        for member in alternatives(hint)
    )


def describe(hint: Any, about: KeyInfo) -> str:
    """The values that a key takes, in words."""
    limits = {"at least": about.low, "above": about.above, "at most": about.high, "below": about.below}
    bounds = " and ".join(f"{word} {limit}" for word, limit in limits.items() if limit is not None)
    bounds = f" ({bounds})" if bounds else ""
    plain = {bool: "0 or 1", int: f"a whole number{bounds}", float: f"a number{bounds}", str: "text", Path: "a path"}
    words = _choices(hint)
    for member in alternatives(hint):
        if member in plain:
            words.append(plain[member])
        elif get_origin(member) is tuple:
            inner = _choices(get_args(member)[0])
            words.append(f"a list of {', '.join(inner)}" if inner else "a list")
        elif get_origin(member) is Mapping or is_dataclass(member):
            words.append("a block")
    if NoneType in alternatives(hint):
        words.append("none" + (f" (also {' or '.join(map(str, about.off))})" if about.off else ""))
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def convert(node: Node, key: Key, label: str) -> Any:
    """The value of `key`; `label` is its name in messages."""
    if key.name in _SPECIAL:
        return _SPECIAL[key.name](node, key, label)
    if is_none(node) and (NoneType in alternatives(key.type) or get_origin(key.type) is tuple):
        return None if NoneType in alternatives(key.type) else ()
    return convert_exactly(node, key.type, key.about, label)


def convert_exactly(node: Node, hint: Any, about: KeyInfo, label: str) -> Any:
    """Like `convert`, but `none` is an ordinary word, as it must be for a label or a column."""
    members = alternatives(hint)
    containers = {get_origin(member): get_args(member) for member in members}
    choices = _choices(hint)
    if isinstance(node, Text) and node.text in choices:
        return node.text
    if isinstance(node, Block) and Mapping in containers:
        inner = containers[Mapping][1]
        return {name: convert_exactly(item, inner, about, f"{label}.{name}") for name, item in node.entries.items()}
    if tuple in containers and _is_list(node, members, bool(choices)):
        return tuple(convert_exactly(item, containers[tuple][0], about, f"each of {label}") for item in listed(node))
    if isinstance(node, Text):
        if "\0" in node.text:
            raise node.origin.error(f"{label} contains a NUL character.")
        accepted, value = _scalar(node, members, about)
        if accepted:
            return value
    nearest = suggest(node.text, choices) if isinstance(node, Text) and choices else ""
    hint_text = f" {nearest}" if nearest.startswith("Did") else ""
    raise node.origin.error(f"{label} must be {describe(hint, about)}, not {show(node)}.{hint_text}")


def _is_list(node: Node, members: tuple[Any, ...], has_choices: bool) -> bool:
    if not isinstance(node, Text):
        return isinstance(node, Items)
    return "," in node.text or (str not in members and (not has_choices or bool(NUMBER.fullmatch(node.text))))


def _scalar(node: Text, members: tuple[Any, ...], about: KeyInfo) -> tuple[bool, Any]:
    if bool in members:
        return node.text.lower() in SWITCHES, SWITCHES.get(node.text.lower())
    if Path in members:
        return bool(node.text), absolute(node.text)
    looks_numeric = NUMBER.fullmatch(node.text.strip()) and not (str in members and node.quoted)
    if looks_numeric and (int in members or float in members):
        number = float(node.text)
        if number in about.off:
            return True, None
        if not _in_range(number, about):
            return False, None
        if float in members:
            return True, number
        # A float would round a 64-bit seed.
        exact = Decimal(node.text.strip()) if 1 <= abs(number) < 2**63 else Decimal(number)
        return abs(number) < 2**63 and exact == int(exact), int(exact)
    return str in members and (bool(node.text) or about.may_be_empty), node.text


def _in_range(number: float, about: KeyInfo) -> bool:
    return (
        math.isfinite(number)
        and (about.low is None or number >= about.low)
        and (about.high is None or number <= about.high)
        and (about.above is None or number > about.above)
        and (about.below is None or number < about.below)
    )


def _cuda(node: Node, key: Key, label: str) -> str | tuple[int, ...]:
    words = [item.text if isinstance(item, Text) else "" for item in listed(node)]
    if words == ["auto"]:
        return "auto"
    if words == ["-1"]:
        return ()
    ids = tuple(int(word) for word in words if re.fullmatch("[0-9]{1,4}", word))
    if not ids or len(set(ids)) < len(words):
        raise node.origin.error(f"{label} must be auto, -1 for the CPU, or different GPU ids, not {show(node)}.")
    return ids


def _write_preds(node: Node, key: Key, label: str) -> tuple[str, ...]:
    if is_none(node):
        return ()
    if isinstance(node, Text) and node.text.lower() in SWITCHES:
        return ("test",) if SWITCHES[node.text.lower()] else ()
    named = convert_exactly(node, key.type, key.about, label)
    return tuple(split for split in get_args(Split) if split in named)


def _span_pooling(node: Node, key: Key, label: str) -> str:
    recipe = ",".join(item.text if isinstance(item, Text) else "" for item in listed(node))
    if not re.fullmatch(rf"attn|{_ENDPOINTS}(?:,{_ENDPOINTS})*", recipe):
        raise node.origin.error(f'{label} must be attn or a recipe such as "x,y" or "x,y,x*y", not {show(node)}.')
    return recipe


def _class_weights(node: Node, key: Key, label: str) -> Any:
    if is_none(node):
        return None
    weights = convert_exactly(node, key.type, key.about, label)
    if not any(weights.values() if isinstance(weights, dict) else weights):
        raise node.origin.error(f"{label} needs at least one weight above 0.")
    return weights


def _checkpoint(node: Node, key: Key, label: str) -> str | None:
    return None if is_none(node) else str(convert_exactly(node, Path, key.about, label))


def _lora(node: Node, key: Key, label: str) -> LoraOptions | None:
    if not isinstance(node, Block):
        if not is_none(node) and not (isinstance(node, Text) and node.text.lower() in SWITCHES):
            raise node.origin.error(f"{label} must be 0, 1 or a block such as {{ rank = 8 }}, not {show(node)}.")
        return LoraOptions() if isinstance(node, Text) and SWITCHES.get(node.text.lower()) else None
    known, values = keys_of(LoraOptions), {}
    for name, entry in node.entries.items():
        if name not in known:
            raise entry.origin.error(f"unknown key {name!r} in {label}. {suggest(name, known)}")
        values[name] = convert(entry, known[name], f"{label}.{name}")
    return None if values.get("rank") == 0 else LoraOptions(**values)


_SPECIAL = {
    "lora": _lora,
    "cuda": _cuda,
    "write_preds": _write_preds,
    "classifier_span_pooling": _span_pooling,
    "class_weights": _class_weights,
    "load_pretrain_checkpoint": _checkpoint,
    "load_target_train_checkpoint": _checkpoint,
    "load_eval_checkpoint": _checkpoint,
}
