"""Sums the shards' gradients by a tree reduction in a fixed order.

A node is a range of shard numbers, and its children are its two halves. Adding floats is commutative, so the sum at a
node has the same bits whichever child arrives first, and wherever each was computed.
"""

import threading
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

NO_GRADIENT = -0.0
"""The value of a missing gradient. Unlike 0.0, adding it never changes a number's bits."""


class SparseRows(NamedTuple):
    """The sparse gradient of an embedding table: the sorted indices of the rows that were read, and their values."""

    indices: Tensor
    values: Tensor

    @classmethod
    def of(cls, gradient: Tensor) -> "SparseRows":
        sparse = gradient.coalesce() if gradient.is_sparse else gradient.to_sparse(1)
        return cls(sparse.indices()[0], sparse.values())

    def plus(self, other: "SparseRows") -> "SparseRows":
        indices, inverse = torch.cat([self.indices, other.indices]).unique(return_inverse=True)
        own, others = inverse.split([len(self.indices), len(other.indices)])
        values = self.values.new_full((len(indices), *self.values.shape[1:]), NO_GRADIENT)
        return SparseRows(indices, values.index_copy_(0, own, self.values).index_add_(0, others, other.values))

    def as_sparse(self, shape: torch.Size) -> Tensor:
        return torch.sparse_coo_tensor(
            self.indices[None], self.values, shape, is_coalesced=True, check_invariants=False
        )


Gradient = Tensor | SparseRows | list[Tensor] | None
"""One weight's gradient over some shards, or None if none of them used it. A list holds several weights'."""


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
    """Accepts gradients from any thread, in any order. Each is held only until its sibling's arrives.

    `finished` is called with a weight's key, one of the `roots` and that subtree's sum, as soon as it is complete.
    """

    def __init__(self, roots: Iterable[range], finished: Callable[[int, range, Gradient], None]) -> None:
        self._relatives = {node: found for root in roots for node, found in _relatives(root).items()}
        self._finished = finished
        self._waiting: dict[Hashable, Gradient] = {}
        self._lock = threading.Lock()

    def add(self, key: int, node: range, gradient: Gradient) -> None:
        """May modify the gradient in place, except a single shard's tensor, which autograd may still be reading."""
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
    """Add two gradients. `first` is overwritten if it is a list or `in_place` is set."""
    if isinstance(first, list):
        assert isinstance(second, list)
        torch._foreach_add_(first, second)
        return first
    if first is None or second is None:
        only = second if first is None else first
        return only.clone() if isinstance(only, Tensor) and not (in_place and only is first) else only
    if isinstance(first, SparseRows):
        assert isinstance(second, SparseRows)
        return first.plus(second)
    assert isinstance(second, Tensor)
    return first.add_(second) if in_place else first + second


def total(shards: int, parts: Iterable[tuple[range, Gradient]]) -> Gradient:
    """The sum over all shards, from the sums of subtrees that cover each shard once."""
    sums: list[Gradient] = []
    tree = TreeSum([range(shards)], lambda _key, _node, gradient: sums.append(gradient))
    for node, gradient in parts:
        tree.add(0, node, gradient)
    [whole] = sums
    return whole
