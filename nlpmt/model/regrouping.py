"""Gathers packed tokens into padded groups of similar length, so that attention is a batched matmul, and back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpmt.model.layout import Layout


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
