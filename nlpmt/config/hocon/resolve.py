"""Merge assignments and resolve substitutions, after the last layer has had its say."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from nlpmt.config.hocon.nodes import Block, Items, KeyPath, Node, Origin, Text, is_none, listed
from nlpmt.config.hocon.scanner import Comma, Reference, Space
from nlpmt.config.hocon.statements import Brackets, Piece, Statement

MAX_VALUE_SIZE = 100_000


def resolve(statements: Sequence[Statement], fallbacks: Mapping[str, str]) -> Block:
    """The merged config. A substitution is sought in it, then in the environment, then in `fallbacks`."""
    return _Resolver(statements, fallbacks).block((), [], len(statements), Origin("the config", 1, Path.cwd()))


def referenced(statements: Sequence[Statement]) -> frozenset[KeyPath]:
    """The keys that some other key's substitution refers to, with the blocks around them."""
    return frozenset(
        reference.path[:length]
        for statement in statements
        for reference in _references(statement.pieces)
        if not _overlap(reference.path, statement.path)
        for length in range(1, len(reference.path) + 1)
    )


def _references(pieces: Sequence[Piece]) -> Iterator[Reference]:
    for piece in pieces:
        if isinstance(piece, Reference):
            yield piece
        elif isinstance(piece, Brackets):
            for member in piece.members:
                yield from _references(member)


def _overlap(a: KeyPath, b: KeyPath) -> bool:
    return a[: len(b)] == b[: len(a)]


def _merge(earlier: Node | None, later: Node) -> Node:
    if not (isinstance(earlier, Block) and isinstance(later, Block)):
        return later
    merged = {name: _merge(earlier.entries.get(name), node) for name, node in later.entries.items()}
    return Block({**earlier.entries, **merged}, later.origin)


class _Resolver:
    """Looks keys up from the last statement backwards, so that an overridden substitution is never evaluated."""

    def __init__(self, statements: Sequence[Statement], fallbacks: Mapping[str, str]) -> None:
        self.statements = statements
        self.fallbacks = fallbacks
        self.values: dict[int, Node | None] = {}
        self.pending: list[int] = []
        self.setters: dict[KeyPath, list[int]] = defaultdict(list)
        self.children: dict[KeyPath, list[str]] = defaultdict(list)
        for index, statement in enumerate(statements):
            if statement.path not in self.setters:
                self.children[statement.path[:-1]].append(statement.path[-1])
            self.setters[statement.path].append(index)

    def lookup(self, path: KeyPath, before: int) -> Node | None:
        """The value at `path`, going by the first `before` statements."""
        setters = [index for length in range(len(path)) for index in self.setters[path[: length + 1]] if index < before]
        blocks: list[Block] = []
        for index in sorted(setters, reverse=True):
            node, rest = self.evaluate(index), path[len(self.statements[index].path) :]
            while rest and isinstance(node, Block):
                node, rest = node.entries.get(rest[0]), rest[1:]
            if isinstance(node, Block):
                blocks.append(node)
            elif node is not None:
                if not blocks and not rest:
                    return node
                break
        return self.block(path, blocks, before, blocks[0].origin) if blocks else None

    def block(self, path: KeyPath, layers: list[Block], before: int, origin: Origin) -> Block:
        names = dict.fromkeys([*(name for layer in layers for name in layer.entries), *self.children[path]])
        found = {name: self.lookup((*path, name), before) for name in names}
        return Block({name: node for name, node in found.items() if node is not None}, origin)

    def evaluate(self, index: int) -> Node | None:
        """What one statement assigns; None when it consists of optional substitutions that are all unset."""
        if index in self.values:
            return self.values[index]
        statement = self.statements[index]
        origin = replace(statement.origin, order=index)
        if index in self.pending:
            cycle = [".".join(self.statements[i].path) for i in (*self.pending[self.pending.index(index) :], index)]
            raise origin.error(f"the substitutions form a cycle: {' -> '.join(cycle)}.")
        self.pending.append(index)
        node = self._value(statement.pieces, index, origin) if statement.pieces else Block({}, origin)
        if statement.appends and isinstance(node, Text | Items):
            earlier = self.lookup(statement.path, index)
            if isinstance(earlier, Block):
                raise origin.error(f"{'.'.join(statement.path)} is a block, so += needs a block too.")
            node = Items((() if earlier is None or is_none(earlier) else listed(earlier)) + listed(node), origin)
        size = len(node.text) if isinstance(node, Text) else len(node.items) if isinstance(node, Items) else 0
        if size > MAX_VALUE_SIZE:
            raise origin.error(f"the value of {'.'.join(statement.path)} is longer than {MAX_VALUE_SIZE:,}.")
        self.values[self.pending.pop()] = node
        return node

    def _value(self, pieces: Sequence[Piece], index: int, origin: Origin) -> Node | None:
        runs = [list(run) for is_comma, run in groupby(pieces, lambda p: isinstance(p, Comma)) if not is_comma]
        if len(runs) == 1:
            return self._join(runs[0], index, origin)
        members = [node for run in runs if (node := self._join(run, index, origin)) is not None]
        return Items(tuple(i for m in members for i in (m.items if isinstance(m, Items) else (m,))), origin)

    def _join(self, pieces: Sequence[Piece], index: int, origin: Origin) -> Node | None:
        parts = [part for piece in pieces if (part := self._part(piece, index, origin)) is not None]
        solid = [at for at, part in enumerate(parts) if not isinstance(part, Space)]
        if not solid:
            return None
        nodes = [part for part in parts if not isinstance(part, Space)]
        if texts := [node for node in nodes if isinstance(node, Text)]:
            if len(texts) == len(nodes):
                inner = parts[solid[0] : solid[-1] + 1]
                text = "".join(part.text for part in inner if isinstance(part, Text | Space))
                return Text(text, any(node.quoted for node in texts), origin)
        elif all(isinstance(node, Items) for node in nodes):
            return Items(tuple(item for node in nodes for item in listed(node)), origin)
        elif all(isinstance(node, Block) for node in nodes):
            merged: Node = Block({}, origin)
            for node in nodes:
                merged = _merge(merged, node)
            return replace(merged, origin=origin)
        key = ".".join(self.statements[index].path)
        raise origin.error(f"{key} mixes text, lists or blocks in one value. Text with brackets needs double quotes.")

    def _part(self, piece: Piece, index: int, origin: Origin) -> Node | Space | None:
        if isinstance(piece, Brackets):
            members = (self._join(member, index, origin) for member in piece.members)
            return Items(tuple(member for member in members if member is not None), origin)
        if isinstance(piece, Reference):
            return self._substitute(piece, index)
        assert not isinstance(piece, Comma)
        return piece

    def _substitute(self, reference: Reference, index: int) -> Node | None:
        looks_back = _overlap(reference.path, self.statements[index].path)
        node = self.lookup(reference.path, index if looks_back else len(self.statements))
        if node is not None:
            return node
        name = ".".join(reference.path)
        text = os.environ.get(name, self.fallbacks.get(name)) if name.isprintable() else None
        if text is not None:
            return Text(text, False, reference.origin)
        if reference.optional:
            return None
        raise reference.origin.error(
            f"${{{name}}} is set neither in the config nor in the environment. "
            f"Set it, or write ${{?{name}}} if it may be missing."
        )
