"""Sums the gradients of one batch's shards, within and across processes, and stores them in the weights' `.grad`.

A large weight's gradient is summed during the backward pass, as soon as it exists. Small ones are summed together
afterwards, since each hook that calls into Python may have to wait for another thread.
"""

from collections.abc import Mapping, Set
from itertools import chain

import torch
from torch import Tensor

from nlpmt.parallel.exchange import Exchange, all_gather_objects
from nlpmt.parallel.tree import NO_GRADIENT, Gradient, SparseRows, TreeSum, subtrees, total

_SMALL = -1  # the one key under which all small weights are summed


class GradientSums:
    """`large` and `tables` hold keys of `weights`. `tables` are the embedding tables, whose gradients stay sparse."""

    def __init__(
        self, weights: Mapping[int, Tensor], large: Set[int], tables: Set[int], shards: int, own: range, in_group: bool
    ) -> None:
        self._weights, self._tables, self._shards = weights, weights.keys() & tables, shards
        self._small = [key for key in weights if key not in large and key not in tables]
        self._separate = weights.keys() - self._small
        backward_order = [*sorted(self._separate - tables, reverse=True), *self._small]
        self._exchange = Exchange({key: weights[key] for key in backward_order}, shards) if in_group else None
        self._tree = TreeSum(subtrees(range(shards), own), self._subtree_done)
        self._subtree_sums: list[tuple[int, range, Gradient]] = []

    def add(self, shard: int, key: int, gradient: Tensor | None) -> None:
        """Add a shard's gradient of a large weight or an embedding table."""
        found: Gradient = None
        if gradient is not None:
            gradient = gradient.to(self._weights[key].device)
            found = SparseRows.of(gradient) if key in self._tables else gradient.to_dense()
        self._tree.add(key, range(shard, shard + 1), found)

    def add_rest(self, shard: int, gradients: Mapping[int, Tensor | None]) -> None:
        """Add the gradients that `add` has not had from this shard. None marks a weight that the shard did not use."""
        for key in self._separate & gradients.keys():
            self.add(shard, key, gradients[key])
        if self._small:
            in_use: set[int] = set()
            together = [_writable(gradients[key], self._weights[key], in_use) for key in self._small]
            self._tree.add(_SMALL, range(shard, shard + 1), together)

    def _subtree_done(self, key: int, node: range, gradient: Gradient) -> None:
        if isinstance(gradient, list):
            for small, own in zip(self._small, gradient, strict=True):
                self._subtree_done(small, node, own)
        elif self._exchange and key not in self._tables:
            assert not isinstance(gradient, SparseRows)
            self._exchange.add(key, node, gradient)
        else:
            self._subtree_sums.append((key, node, gradient))

    def store(self) -> None:
        """Finish the sums, and store them in the weights' `.grad`."""
        sums: dict[int, Gradient]
        if self._exchange:
            sums = dict(self._exchange.finish())
            rows = list(chain(*all_gather_objects(self._subtree_sums))) if self._tables else []
            for table in self._tables:
                sums[table] = total(self._shards, [(node, found) for key, node, found in rows if key == table])
        else:
            sums = {key: gradient for key, _, gradient in self._subtree_sums}
        self._subtree_sums.clear()
        in_use: set[int] = set()
        for key, weight in self._weights.items():
            found = sums.pop(key)
            assert not isinstance(found, list)
            if isinstance(found, SparseRows):
                weight.grad = found.as_sparse(weight.shape)
            else:
                weight.grad = _writable(found, weight, in_use)


def _writable(gradient: Tensor | None, weight: Tensor, in_use: set[int]) -> Tensor:
    """A dense gradient with its weight's strides. It is copied if `in_use` shows that another weight shares it."""
    if gradient is None:
        return torch.full_like(weight, NO_GRADIENT)
    fits = not gradient.is_sparse and gradient.device == weight.device and gradient.stride() == weight.stride()
    if not fits or gradient.data_ptr() in in_use:
        gradient = torch.empty_like(weight).copy_(gradient.to_dense())
    in_use.add(gradient.data_ptr())
    return gradient
