"""The back-end interface, with each operation in plain torch. Every faster back end is checked against this one."""

import torch
from torch import Tensor, nn

from nlpmt.kernels.masks import KeyedMask, keep_mask
from nlpmt.kernels.sequences import AttentionForm, Sequences


class Backend:
    """Three differentiable operations. Where `mask` is None, they drop nothing."""

    name = "reference"

    def attention(
        self, query: Tensor, key: Tensor, value: Tensor, within: Sequences, form: AttentionForm, mask: KeyedMask | None
    ) -> Tensor:
        """`[tokens, heads, width]` in and out, all of one dtype. `key` and `value` may have fewer heads.

        The mask's rows are `[tokens, heads]`, and its columns are the keys' positions in their sequence.
        """
        key, value = (states.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for states in (key, value))
        outputs = []
        for start, length in zip(within.starts.tolist(), within.lengths.tolist(), strict=True):
            q, k, v = (states[start : start + length].transpose(0, 1) for states in (query, key, value))
            positions = torch.arange(length, device=query.device)
            hidden = ~form.visible(positions[:, None] - positions)
            weights = (q @ k.mT * form.scale).masked_fill(hidden, -torch.inf).softmax(-1)
            if mask:
                weights = Backend.dropout(self, weights, mask._replace(rows=mask.rows[start : start + length].T))
            outputs.append((weights @ v).transpose(0, 1))
        return torch.cat(outputs)

    def dropout(self, x: Tensor, mask: KeyedMask) -> Tensor:
        """The mask's rows have the shape of `x` without its last dimension."""
        kept = keep_mask(mask.rows, mask.place, x.shape[-1], mask.rate).to(x.dtype)
        if x.element_size() < 4:  # 16 bits would round the scale, and so bias every layer
            return x * kept * mask.scale
        return x * kept.mul_(mask.scale)

    def dropout_add_norm(self, x: Tensor, residual: Tensor, norm: nn.LayerNorm, mask: KeyedMask | None) -> Tensor:
        """`norm(dropout(x) + residual)` for `[tokens, width]`. Only `x` may have 16 bits: the rest is fp32."""
        return norm((Backend.dropout(self, x, mask) if mask else x) + residual)
