"""Sorts packed sequences into a few groups of like length, on which batched matmuls can work."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpmt.kernels.sequences import AttentionForm, Sequences

# The fixed overhead of one more length group in attention, counted in query-key pairs.
GROUP_COST = 2500
GPU_GROUP_COST = 400_000  # an estimate, from the time that its kernels take to launch
# Matmuls and softmax take 16 positions faster than 11, and 56 no slower than 53: they then fill whole vectors.
SHORTEST, MULTIPLE = 16, 8


def padded_length(length: Any) -> Any:
    return np.maximum(SHORTEST, -(-length // MULTIPLE) * MULTIPLE)


def length_groups(sequences: Sequences) -> list[np.ndarray]:
    """The sequences' indices, grouped so that attention costs least."""
    order = np.argsort(sequences.lengths, kind="stable")
    sizes, counts = np.unique(padded_length(sequences.lengths), return_counts=True)
    bounds = np.concatenate([[0], counts.cumsum()])
    cost, previous = np.zeros(len(bounds)), np.zeros(len(bounds), int)
    overhead = GROUP_COST if sequences.device.type == "cpu" else GPU_GROUP_COST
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
    """Converts between `[tokens, heads, ...]` and rows in the order of group, sequence, head and position.

    A short sequence is padded with copies of its last token, which attention must mask.
    """

    def __init__(self, sequences: Sequences, heads: int) -> None:
        groups = length_groups(sequences)
        self.heads = heads
        self.lengths = [sequences.lengths[group] for group in groups]
        self.shapes = [(len(lengths) * heads, int(padded_length(lengths.max()))) for lengths in self.lengths]
        sources, real = [], []
        for group, (_, longest) in zip(groups, self.shapes, strict=True):
            lengths = sequences.lengths[group, None, None]
            positions = np.arange(longest)
            tokens = sequences.starts[group, None, None] + np.minimum(positions, lengths - 1)
            rows = tokens * heads + np.arange(heads)[:, None]
            sources.append(rows.ravel())
            real.append(np.broadcast_to(positions < lengths, rows.shape).ravel())
        inward, is_real = np.concatenate(sources), np.concatenate(real)
        kept = np.flatnonzero(is_real)
        outward = np.empty_like(kept)
        outward[inward[kept]] = kept
        padding = np.flatnonzero(~is_real)
        self._inward, self._outward, self._padding = map(sequences.tensor, (inward, outward, padding))

    def grouped(self, tokens: Tensor) -> Tensor:
        return _Gather.apply(tokens.flatten(0, 1), self._inward, self._outward, None)

    def packed(self, rows: Tensor) -> Tensor:
        return _Gather.apply(rows, self._outward, self._inward, self._padding).unflatten(0, (-1, self.heads))

    def split(self, rows: Tensor) -> list[Tensor]:
        """Views of the grouped rows: for each group, `[sequences * heads, length, ...]`."""
        parts = rows.split([count * length for count, length in self.shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self.shapes, strict=True)]


def additive_mask(ends: Tensor, queries: slice, keys: slice, form: AttentionForm, dtype: torch.dtype) -> Tensor:
    """0 where a query may see a key, and -inf elsewhere, for sequences whose lengths are `ends`.

    It is `[sequences, queries, keys]`, or `[sequences, 1, keys]` if all queries see the same.
    """
    ends, columns = ends.view(-1, 1, 1), torch.arange(keys.start, keys.stop, device=ends.device)
    visible = columns < ends
    if form.causal or form.window:
        rows = torch.arange(queries.start, queries.stop, device=ends.device)[:, None]
        # A query in the padding sees everything, since a row of -inf would give NaN.
        visible = (visible & form.visible(rows - columns)) | (rows >= ends)
    return torch.where(visible, 0.0, -torch.inf).to(dtype)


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
