"""Resolved config values. They are still text, and each knows where it was written."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nlpmt.errors import ConfigError


@dataclass(frozen=True)
class Origin:
    """A line of a file or of the overrides."""

    source: str
    line: int
    folder: Path
    bundled: bool = False
    order: int = 0  # over all layers; decides between two spellings of one key

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}"

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self}: {message}")


@dataclass(frozen=True)
class Text:
    """One value as typed. The key that receives it decides whether it is a number, a switch or a name."""

    text: str
    quoted: bool
    origin: Origin


@dataclass(frozen=True)
class Items:
    """A list."""

    items: tuple["Node", ...]
    origin: Origin


@dataclass(frozen=True)
class Block:
    """A HOCON object."""

    entries: Mapping[str, "Node"]
    origin: Origin


Node = Text | Items | Block
KeyPath = tuple[str, ...]


def listed(node: Node) -> tuple[Node, ...]:
    """The members of a list, whether it was written `[a, b]` or `"a,b"`."""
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
