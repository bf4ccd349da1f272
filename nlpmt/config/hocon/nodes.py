"""Defines the values of a resolved config, each with its file and line, and the limit on their total size."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nlpmt.errors import ConfigError

MAX_SIZE = 10_000_000
VALUE_SIZE = 50  # what a value counts towards MAX_SIZE, beside the characters of its key and text


@dataclass(frozen=True)
class Origin:
    """A line of a file or of the overrides."""

    source: str
    line: int
    folder: Path
    bundled: bool = False
    order: int = 0  # the statement's position over all layers; of a key and its alias, the later one wins

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}"

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self}: {message}")


@dataclass(frozen=True)
class Text:
    """A simple value, as written. Its key's type decides whether it is a number, a boolean or a string."""

    text: str
    quoted: bool
    origin: Origin


@dataclass(frozen=True)
class Items:
    """A HOCON array, which messages call a list."""

    items: tuple["Node", ...]
    origin: Origin


@dataclass(frozen=True)
class Block:
    """A HOCON object, which messages call a block."""

    entries: Mapping[str, "Node"]
    origin: Origin


Node = Text | Items | Block
KeyPath = tuple[str, ...]


class SizeBudget:
    """Counts what includes or substitutions copy, since a few lines can double a config again and again."""

    spent = 0

    def spend(self, size: int, origin: Origin) -> None:
        self.spent += size
        if self.spent > MAX_SIZE:
            raise origin.error(
                f"includes or substitutions expand the config beyond the limit of {MAX_SIZE:,} characters. "
                "Look for a file or a value that is repeated at every step."
            )


def size_of(node: Node) -> int:
    if isinstance(node, Block):
        return VALUE_SIZE + sum(len(name) + size_of(value) for name, value in node.entries.items())
    return VALUE_SIZE + (len(node.text) if isinstance(node, Text) else sum(size_of(item) for item in node.items))


def listed(node: Node) -> tuple[Node, ...]:
    """The elements of an array, whether it was written `[a, b]` or `"a,b"`."""
    if isinstance(node, Text):
        parts = (part.strip() for part in node.text.split(","))
        return tuple(replace(node, text=part, quoted=False) for part in parts if part)
    return node.items if isinstance(node, Items) else (node,)


def is_null(node: Node) -> bool:
    return isinstance(node, Text) and not node.quoted and node.text.lower() == "null"


def is_none(node: Node) -> bool:
    """Whether this is one of the ways in which jiant's configs say "unset"."""
    return isinstance(node, Text) and node.text.lower() in ("", "none", "null")


def show(node: Node) -> str:
    """The value for an error message."""
    if isinstance(node, Text):
        return repr(node.text if len(node.text) <= 80 else node.text[:77] + "...")
    if isinstance(node, Items):
        return f"the list [{', '.join(map(show, node.items[:5]))}{', ...' if len(node.items) > 5 else ''}]"
    return "a block"
