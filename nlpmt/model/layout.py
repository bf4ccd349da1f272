"""Maps each token of a shard to its example, sequence and position, and converts between packed and padded."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpmt.batch import Ragged
from nlpmt.kernels.sequences import Sequences

# The fixed overhead of one more length group in attention, counted in query-key pairs.
GROUP_COST = 6000
GPU_GROUP_COST = 400_000  # an estimate, from the time that its kernels take to launch


class Layout(Sequences):
    """The sequence lengths and offsets of one shard. They are computed on the host, to avoid GPU syncs."""

    def __init__(self, sequence_lengths: Ragged, device: torch.device, packed: bool, cls_only: bool = False) -> None:
        super().__init__(sequence_lengths.values.numpy(), device)
        self.sequences_per_example: np.ndarray = sequence_lengths.lengths.numpy()
        self.packed = packed
        self.cls_only = cls_only  # the last layer gives only each sequence's first token

    @cached_property
    def first_sequences(self) -> np.ndarray:
        """The index of each example's first sequence."""
        return self.sequences_per_example.cumsum() - self.sequences_per_example

    @cached_property
    def mask(self) -> Tensor:
        """`[sequences, longest]`, true at tokens and false at padding."""
        return torch.arange(self.longest, device=self.device) < self.tensor(self.lengths[:, None])

    @cached_property
    def _padded_indices(self) -> Tensor:
        return self.tensor(np.repeat(np.arange(len(self.lengths)) * self.longest, self.lengths) + self.positions)

    def pad(self, values: Tensor, fill: float = 0) -> Tensor:
        """`[tokens, ...]` to `[sequences, longest, ...]`."""
        blank = values.new_full((len(self.lengths) * self.longest, *values.shape[1:]), fill)
        return blank.index_copy(0, self._padded_indices, values).unflatten(0, (len(self.lengths), self.longest))

    def unpad(self, values: Tensor) -> Tensor:
        """`[sequences, longest, ...]` to `[tokens, ...]`."""
        return values.flatten(0, 1).index_select(0, self._padded_indices)

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The sequences, grouped by length so that attention costs least. A padded batch is one group."""
        if not self.packed:
            return [np.arange(len(self.lengths))]
        order = np.argsort(self.lengths, kind="stable")
        sizes, counts = np.unique(self.lengths, return_counts=True)
        bounds = np.concatenate([[0], counts.cumsum()])
        cost, previous = np.zeros(len(bounds)), np.zeros(len(bounds), int)
        overhead = GROUP_COST if self.device.type == "cpu" else GPU_GROUP_COST
        for end, size in enumerate(sizes, 1):
            options = cost[:end] + (bounds[end] - bounds[:end]) * size**2 + overhead
            previous[end] = options.argmin()
            cost[end] = options[previous[end]]
        groups, end = [], len(sizes)
        while end:
            groups.append(order[bounds[previous[end]] : bounds[end]])
            end = previous[end]
        return groups


class Regrouping:
    """A short sequence is padded with copies of its last token, which attention must mask."""

    def __init__(self, layout: Layout, heads: int) -> None:
        sources, real = [], []
        self._shapes: list[tuple[int, int, int]] = []
        for group in layout.groups:
            lengths = layout.lengths[group, None, None]
            positions = np.arange(lengths.max())
            tokens = layout.starts[group, None, None] + np.minimum(positions, lengths - 1)
            rows = tokens * heads + np.arange(heads)[:, None]
            sources.append(rows.ravel())
            real.append(np.broadcast_to(positions < lengths, rows.shape).ravel())
            self._shapes.append(rows.shape)
        inward, is_real = np.concatenate(sources), np.concatenate(real)
        kept = np.flatnonzero(is_real)
        outward = np.empty_like(kept)
        outward[inward[kept]] = kept
        self._inward, self._outward, self._padding = map(layout.tensor, (inward, outward, np.flatnonzero(~is_real)))

    def into_groups(self, tokens: Tensor) -> list[Tensor]:
        """`[tokens, heads, width]` to each group's `[sequences, heads, length, width]`."""
        rows = _Gather.apply(tokens.flatten(0, 1), self._inward, self._outward, None)
        parts = rows.split([count * heads * length for count, heads, length in self._shapes])
        return [part.view(*shape, -1) for part, shape in zip(parts, self._shapes, strict=True)]

    def out_of_groups(self, groups: list[Tensor]) -> Tensor:
        rows = torch.cat([group.flatten(0, 2) for group in groups])
        return _Gather.apply(rows, self._outward, self._inward, self._padding).unflatten(0, (-1, groups[0].shape[1]))


class _Gather(torch.autograd.Function):
    """`index_select` whose backward pass is a gather too. It needs no scatter-add, since padding has no gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, index: Tensor, inverse: Tensor, padding: Tensor | None) -> Tensor:
        ctx.inverse, ctx.padding = inverse, padding
        return rows.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        back = gradient.index_select(0, ctx.inverse)
        return back if ctx.padding is None else back.index_fill_(0, ctx.padding, 0), None, None, None
