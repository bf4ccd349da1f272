"""Adds the gradients of shards in a fixed binary tree over their numbers.

A node is a range of shard numbers, and its children are its two halves. Adding floats is commutative, so the sum at a
node has the same bits whichever child arrives first, and wherever each was computed.
"""

import threading
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

NOTHING = -0.0
"""Stands for no gradient. Unlike 0.0, it leaves the bits of every number to which it is added."""


class Rows(NamedTuple):
    """The gradient of an embedding table: the rows that were read, in rising order, and their values."""

    indices: Tensor
    values: Tensor

    @classmethod
    def of(cls, gradient: Tensor) -> "Rows":
        sparse = gradient.coalesce() if gradient.is_sparse else gradient.to_sparse(1)
        return cls(sparse.indices()[0], sparse.values())

    def plus(self, other: "Rows") -> "Rows":
        indices, places = torch.cat([self.indices, other.indices]).unique(return_inverse=True)
        own, others = places.split([len(self.indices), len(other.indices)])
        values = self.values.new_full((len(indices), *self.values.shape[1:]), NOTHING)
        return Rows(indices, values.index_copy_(0, own, self.values).index_add_(0, others, other.values))

    def as_sparse(self, shape: torch.Size) -> Tensor:
        return torch.sparse_coo_tensor(
            self.indices[None], self.values, shape, is_coalesced=True, check_invariants=False
        )


Gradient = Tensor | Rows | list[Tensor] | None
"""Of one weight over some shards, or None if none of them reached it; or a list, of several weights."""


def halves(node: range) -> tuple[range, range]:
    middle = (len(node) + 1) // 2
    return node[:middle], node[middle:]


def share(shards: int, rank: int, replicas: int) -> range:
    """The shards that one process computes."""
    return range(-(-shards * rank // replicas), -(-shards * (rank + 1) // replicas))


def subtrees(node: range, within: range) -> list[range]:
    """The largest subtrees of a node that lie wholly within some shards, in order."""
    if node.stop <= within.start or within.stop <= node.start or not within:
        return []
    if within.start <= node.start and node.stop <= within.stop:
        return [node]
    return [found for half in halves(node) for found in subtrees(half, within)]


@cache
def _relatives(root: range) -> dict[range, tuple[range, range]]:
    """The sibling and the parent of each node below the root."""
    if len(root) == 1:
        return {}
    left, right = halves(root)
    return {left: (right, root), right: (left, root)} | _relatives(left) | _relatives(right)


class TreeSum:
    """Takes gradients from any thread and in any order. Each waits only until its sibling's has come.

    `finished` is called with a weight's key, one of the `roots` and the sum there, as soon as that is complete.
    """

    def __init__(self, roots: Iterable[range], finished: Callable[[int, range, Gradient], None]) -> None:
        self._relatives = {node: found for root in roots for node, found in _relatives(root).items()}
        self._finished = finished
        self._waiting: dict[Hashable, Gradient] = {}
        self._lock = threading.Lock()

    def add(self, key: int, node: range, gradient: Gradient) -> None:
        """The gradient may be written to, unless it is one tensor of one shard, which autograd may still be reading."""
        while node in self._relatives:
            sibling, parent = self._relatives[node]
            with self._lock:
                if (key, sibling) not in self._waiting:
                    self._waiting[key, node] = gradient
                    return
                other = self._waiting.pop((key, sibling))
            first, second = (other, gradient) if len(sibling) > len(node) else (gradient, other)
            gradient, node = _sum(first, second, in_place=len(parent) > 2), parent
        self._finished(key, node, gradient)


def _sum(first: Gradient, second: Gradient, in_place: bool) -> Gradient:
    """Into `first`, if it is a list or `in_place` is set."""
    if isinstance(first, list):
        assert isinstance(second, list)
        torch._foreach_add_(first, second)
        return first
    if first is None or second is None:
        only = second if first is None else first
        return only.clone() if isinstance(only, Tensor) and not (in_place and only is first) else only
    if isinstance(first, Rows):
        assert isinstance(second, Rows)
        return first.plus(second)
    assert isinstance(second, Tensor)
    return first.add_(second) if in_place else first + second


def total(shards: int, parts: Iterable[tuple[range, Gradient]]) -> Gradient:
    """Finish the tree from the sums at subtrees that hold every shard once."""
    sums: list[Gradient] = []
    tree = TreeSum([range(shards)], lambda _key, _node, gradient: sums.append(gradient))
    for node, gradient in parts:
        tree.add(0, node, gradient)
    [whole] = sums
    return whole
