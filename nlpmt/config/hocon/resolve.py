"""Merges the statements of all layers into one object, and resolves its substitutions."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from pathlib import Path

from nlpmt.config.hocon.nodes import Block, Items, KeyPath, Node, Origin, SizeBudget, Text, is_none, listed, size_of
from nlpmt.config.hocon.scanner import Comma, Space, Substitution
from nlpmt.config.hocon.statements import Braces, Brackets, Piece, Statement

_Lookup = Callable[[KeyPath], Node | None]


def resolve(statements: Sequence[Statement], fallbacks: Mapping[str, str]) -> Block:
    return Merged(statements, fallbacks).root


class Merged:
    """The merged config is `root`. A substitution is looked up in it, then in the environment, then in `fallbacks`.

    `referenced` holds the keys that some other key's substitution refers to, with the objects around them.
    """

    def __init__(self, statements: Sequence[Statement], fallbacks: Mapping[str, str]) -> None:
        self._fallbacks, self._origin = fallbacks, Origin("the config", 1, Path.cwd())
        self._statements = list(_flatten(statements))
        self.root = self._resolver(self._statements).merged((), [], len(self._statements), self._origin)
        self.referenced = _referenced(self._statements)
        self._readers: dict[str, set[str]] = defaultdict(set)  # for each top-level key, those that substitute it
        for statement in self._statements:
            for substitution in _substitutions(statement.pieces):
                for path in (substitution.path, statement.included_at + substitution.path):
                    self._readers[path[0]].add(statement.path[0])

    def followed_by(self, last: Sequence[Statement]) -> Block:
        """The root after more statements, which hold no substitution. Only the keys that they reach are resolved."""
        added = list(_flatten(last))
        reached = list(dict.fromkeys(statement.path[0] for statement in added))
        for name in reached:  # it grows
            reached += self._readers[name].difference(reached)
        resolver = self._resolver(self._statements + added)
        found = {
            name: resolver.lookup((name,), len(resolver.statements)) if name in reached else self.root.entries.get(name)
            for name in list(resolver.children[()])
        }
        return Block({name: node for name, node in found.items() if node is not None}, self._origin)

    def _resolver(self, statements: list[Statement]) -> "_Resolver":
        return _Resolver(statements, self._from_environment, SizeBudget())

    def _from_environment(self, path: KeyPath) -> Node | None:
        name = ".".join(path)
        text = os.environ.get(name, self._fallbacks.get(name)) if name.isprintable() else None
        return None if text is None else Text(text, False, self._origin)


def _referenced(statements: Sequence[Statement]) -> frozenset[KeyPath]:
    return frozenset(
        base + substitution.path[:length]
        for statement in statements
        for substitution in _substitutions(statement.pieces)
        for base in ((), () if substitution.optional else statement.included_at)
        if not _overlap(base + substitution.path, statement.path)
        for length in range(1, len(substitution.path) + 1)
    )


def _flatten(statements: Sequence[Statement], prefix: KeyPath = (), included_at: KeyPath = ()) -> Iterator[Statement]:
    """Objects merge, so `a = ${b} { c.d = 1 }` becomes `a = ${b}`, `a {}`, `a.c {}` and `a.c.d = 1`."""
    for statement in statements:
        path, origin = prefix + statement.path, statement.origin
        for length in range(len(prefix) + 1, len(path)):
            yield Statement(path[:length], (), origin)
        if not any(isinstance(piece, Braces) for piece in statement.pieces):
            yield Statement(path, statement.pieces, origin, statement.appends, included_at)
            continue
        for piece in statement.pieces:
            if isinstance(piece, Braces):
                if statement.path:
                    yield Statement(path, (), origin, statement.appends)
                yield from _flatten(piece.statements, path, included_at if statement.path else path)
            elif isinstance(piece, Substitution):
                yield Statement(path, (piece,), origin, included_at=included_at)
            elif isinstance(piece, Brackets):
                raise origin.error("a list and a block cannot be joined into one value.")
            elif not isinstance(piece, Space):
                raise origin.error(f"{'.'.join(path)} joins a block and other text. Is a comma missing?")


def _substitutions(pieces: Sequence[Piece]) -> Iterator[Substitution]:
    for piece in pieces:
        if isinstance(piece, Substitution):
            yield piece
        elif isinstance(piece, Brackets):
            yield from _substitutions([inner for element in piece.elements for inner in element])
        elif isinstance(piece, Braces):
            yield from _substitutions([inner for statement in piece.statements for inner in statement.pieces])


def _overlap(a: KeyPath, b: KeyPath) -> bool:
    return a[: len(b)] == b[: len(a)]


def _merge(earlier: Node | None, later: Node) -> Node:
    if not (isinstance(earlier, Block) and isinstance(later, Block)):
        return later
    merged = {name: _merge(earlier.entries.get(name), node) for name, node in later.entries.items()}
    return Block({**earlier.entries, **merged}, later.origin)


class _Resolver:
    """Looks keys up from the last statement backwards, so that an overridden substitution is never evaluated."""

    def __init__(self, statements: list[Statement], outer: _Lookup, budget: SizeBudget) -> None:
        self.statements = statements
        self.outer = outer  # finds what these statements do not set
        self.budget = budget
        self.values: dict[int, Node | None] = {}
        self.pending: list[int] = []
        self.openings: dict[KeyPath, list[int]] = defaultdict(list)  # `a {}` and `a = ${a}` change no key inside a
        self.assignments: dict[KeyPath, list[int]] = defaultdict(list)
        self.children: dict[KeyPath, dict[str, None]] = defaultdict(dict)
        for index, statement in enumerate(statements):
            opens = all(isinstance(piece, Substitution) and piece.path == statement.path for piece in statement.pieces)
            (self.openings if opens else self.assignments)[statement.path].append(index)
            self.children[statement.path[:-1]][statement.path[-1]] = None

    def lookup(self, path: KeyPath, before: int) -> Node | None:
        """The value at `path`, going by the first `before` statements."""
        indices = self.openings[path] + [i for end in range(len(path)) for i in self.assignments[path[: end + 1]]]
        objects: list[Block] = []
        appended: list[Node] = []
        extends = False
        for index in sorted((index for index in indices if index < before), reverse=True):
            statement = self.statements[index]
            node, rest = self._evaluate(index), path[len(statement.path) :]
            while rest and isinstance(node, Block):
                node, rest = node.entries.get(rest[0]), rest[1:]
            if node is None:
                continue
            if isinstance(node, Block):
                if appended:
                    raise appended[-1].origin.error(f"{'.'.join(path)} is a block, so += needs a block too.")
                objects.append(node)
                extends = statement.appends and statement.path == path
            elif extends and not rest and any(isinstance(item, Block) for item in listed(node)):
                raise objects[-1].origin.error(f"{'.'.join(path)} is a list. To add a block, write += [{{ ... }}].")
            elif objects or rest:
                break
            elif statement.appends and statement.path == path:
                appended.append(node)
            elif appended:
                appended += [] if is_none(node) else [node]
                break
            else:
                return node
        if appended:
            return Items(tuple(item for node in reversed(appended) for item in listed(node)), appended[0].origin)
        return self.merged(path, objects, before, objects[0].origin) if objects else None

    def merged(self, path: KeyPath, objects: list[Block], before: int, origin: Origin) -> Block:
        """The object at `path`, from the `objects` assigned to it and the statements that set its keys."""
        if len(objects) == 1 and not self.children[path]:
            return objects[0]
        names = dict.fromkeys([*(name for layer in objects for name in layer.entries), *self.children[path]])
        found = {name: self.lookup((*path, name), before) for name in names}
        return Block({name: node for name, node in found.items() if node is not None}, origin)

    def _evaluate(self, index: int) -> Node | None:
        """The right-hand side of one statement; None if it has only optional substitutions that are unset."""
        if index in self.values:
            return self.values[index]
        statement = self.statements[index]
        origin = replace(statement.origin, order=index)
        if not statement.pieces:
            return Block({}, origin)
        if index in self.pending:
            cycle = [".".join(self.statements[i].path) for i in (*self.pending[self.pending.index(index) :], index)]
            raise origin.error(f"the substitutions form a cycle: {' -> '.join(cycle)}.")
        self.pending.append(index)
        runs = [list(run) for comma, run in groupby(statement.pieces, lambda p: isinstance(p, Comma)) if not comma]
        node = self._bare_array(runs, origin) if len(runs) > 1 else self._concatenate(runs[0], origin)
        self.values[self.pending.pop()] = node
        return node

    def _bare_array(self, elements: Sequence[Sequence[Piece]], origin: Origin) -> Items:
        """`a,b` in the overrides. An array among its elements is spliced in, so that `${list},c` appends."""
        parts = (node.items if isinstance(node, Items) else (node,) for node in self._array(elements, origin).items)
        return Items(tuple(item for part in parts for item in part), origin)

    def _array(self, elements: Sequence[Sequence[Piece]], origin: Origin) -> Items:
        nodes = [self._concatenate(element, origin) for element in elements]
        return Items(tuple(node for node in nodes if node is not None), origin)

    def _concatenate(self, pieces: Sequence[Piece], origin: Origin) -> Node | None:
        parts = [part for piece in pieces if (part := self._resolve_piece(piece, origin)) is not None]
        nodes = [part for part in parts if not isinstance(part, Space)]
        if not nodes:
            return None
        if all(isinstance(node, Items) for node in nodes):
            return Items(tuple(item for node in nodes for item in listed(node)), origin)
        if all(isinstance(node, Block) for node in nodes):
            return replace(reduce(_merge, nodes), origin=origin)
        if all(isinstance(node, Text) for node in nodes):
            places = [at for at, part in enumerate(parts) if isinstance(part, Text)]
            text = "".join(part.text for part in parts[places[0] : places[-1] + 1] if isinstance(part, Text | Space))
            return Text(text, any(isinstance(node, Text) and node.quoted for node in nodes), origin)
        key = ".".join(self.statements[origin.order].path)
        raise origin.error(f"{key} mixes text, lists or blocks in one value. Text with brackets needs double quotes.")

    def _resolve_piece(self, piece: Piece, origin: Origin) -> Node | Space | None:
        statement = self.statements[origin.order]
        if isinstance(piece, Brackets):
            return self._array(piece.elements, origin)
        if isinstance(piece, Braces):
            # An object in an array has no path that a substitution could name, so it is resolved on its own.
            path = (f"{'.'.join(statement.path)}[]",)
            fields = list(_flatten(piece.statements, path, statement.included_at))
            inner = _Resolver(fields, lambda wanted: self._find(wanted, origin.order), self.budget)
            return inner.merged(path, [], len(fields), origin)
        if isinstance(piece, Substitution):
            return self._substitute(piece, origin.order)
        assert not isinstance(piece, Comma)
        return piece

    def _substitute(self, substitution: Substitution, index: int) -> Node | None:
        """A required path that the whole config lacks is then tried from the object that included its file."""
        node = self._find(substitution.path, index)
        if node is None and substitution.optional:
            return None
        node = node or self._find(self.statements[index].included_at + substitution.path, index)
        if node is None:
            name = ".".join(substitution.path)
            raise substitution.origin.error(
                f"${{{name}}} is set neither in the config nor in the environment. "
                f"Set it, or write ${{?{name}}} if it may be missing."
            )
        self.budget.spend(size_of(node), substitution.origin)
        return node

    def _find(self, path: KeyPath, index: int) -> Node | None:
        """The value of `${path}` in statement `index`. A self-referential substitution sees only earlier ones."""
        self_referential = _overlap(path, self.statements[index].path)
        return self.lookup(path, index if self_referential else len(self.statements)) or self.outer(path)
