"""Takes the gradients of one batch from its shards, through the tree and the exchange, to the weights' `.grad`.

A large weight's gradient is summed during the backward pass, as soon as it exists. The others are summed together after
it, since each call from that pass into Python may have to wait for another thread.
"""

from collections.abc import Mapping, Set
from itertools import chain

import torch
from torch import Tensor

from nlpmt.parallel.exchange import Exchange, from_every_process
from nlpmt.parallel.tree import NOTHING, Gradient, Rows, TreeSum, subtrees, total

_TOGETHER = -1  # the key of the weights that are summed together


class GradientSums:
    """`weights` are known by their keys. The gradients of those in `tables` stay sparse."""

    def __init__(
        self, weights: Mapping[int, Tensor], large: Set[int], tables: Set[int], shards: int, own: range, in_group: bool
    ) -> None:
        self._weights, self._tables, self._shards = weights, weights.keys() & tables, shards
        self._small = [key for key in weights if key not in large and key not in tables]
        self._alone = weights.keys() - self._small
        in_order_of_arrival = [*sorted(self._alone - tables, reverse=True), *self._small]
        self._exchange = Exchange({key: weights[key] for key in in_order_of_arrival}, shards) if in_group else None
        self._tree = TreeSum(subtrees(range(shards), own), self._at_a_root)
        self._kept: list[tuple[int, range, Gradient]] = []

    def add(self, shard: int, key: int, gradient: Tensor | None) -> None:
        """A shard's gradient of a large weight or a table."""
        found: Gradient = None
        if gradient is not None:
            gradient = gradient.to(self._weights[key].device)
            found = Rows.of(gradient) if key in self._tables else gradient.to_dense()
        self._tree.add(key, range(shard, shard + 1), found)

    def add_rest(self, shard: int, gradients: Mapping[int, Tensor | None]) -> None:
        """Those of all the weights that `add` has not had from this shard. None where the shard did not reach one."""
        for key in self._alone & gradients.keys():
            self.add(shard, key, gradients[key])
        if self._small:
            in_use: set[int] = set()
            together = [_writable(gradients[key], self._weights[key], in_use) for key in self._small]
            self._tree.add(_TOGETHER, range(shard, shard + 1), together)

    def _at_a_root(self, key: int, node: range, gradient: Gradient) -> None:
        if isinstance(gradient, list):
            for small, own in zip(self._small, gradient, strict=True):
                self._at_a_root(small, node, own)
        elif self._exchange and key not in self._tables:
            assert not isinstance(gradient, Rows)
            self._exchange.add(key, node, gradient)
        else:
            self._kept.append((key, node, gradient))

    def store(self) -> None:
        """Finish the sums, and make them the weights' `.grad`."""
        sums: dict[int, Gradient]
        if self._exchange:
            sums = dict(self._exchange.finish())
            rows = list(chain(*from_every_process(self._kept))) if self._tables else []
            for table in self._tables:
                sums[table] = total(self._shards, [(node, found) for key, node, found in rows if key == table])
        else:
            sums = {key: gradient for key, _, gradient in self._kept}
        self._kept.clear()
        in_use: set[int] = set()
        for key, weight in self._weights.items():
            found = sums.pop(key)
            assert not isinstance(found, list)
            if isinstance(found, Rows):
                weight.grad = found.as_sparse(weight.shape)
            else:
                weight.grad = _writable(found, weight, in_use)


def _writable(gradient: Tensor | None, weight: Tensor, in_use: set[int]) -> Tensor:
    """A dense gradient, laid out like its weight. Autograd may give two weights one tensor, which `in_use` shows."""
    if gradient is None:
        return torch.full_like(weight, NOTHING)
    fits = not gradient.is_sparse and gradient.device == weight.device and gradient.stride() == weight.stride()
    if not fits or gradient.data_ptr() in in_use:
        gradient = torch.empty_like(weight).copy_(gradient.to_dense())
    in_use.add(gradient.data_ptr())
    return gradient
