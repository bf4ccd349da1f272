"""The back end for any device, made of torch's own operations."""

from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.kernels import block_attention, sdpa, varlen
from nlpmt.kernels.masks import KeyedMask, keep_mask
from nlpmt.kernels.reference import Backend
from nlpmt.kernels.sequences import AttentionForm, Sequences


class Blockwise(Backend):
    """Its attention keeps no length-by-length tensor for the backward pass."""

    name = "torch"

    def attention(
        self, query: Tensor, key: Tensor, value: Tensor, within: Sequences, form: AttentionForm, mask: KeyedMask | None
    ) -> Tensor:
        if not mask and varlen.applies(value, form):
            return varlen.attend(query, key, value, within, form)
        if not mask and not form.window:  # for a window, SDPA would need a length-by-length mask
            return sdpa.attend(query, key, value, within, form)
        return block_attention.attend(query, key, value, within, form, mask)

    def dropout_add_norm(self, x: Tensor, residual: Tensor, norm: nn.LayerNorm, mask: KeyedMask | None) -> Tensor:
        return norm(_DropoutAdd.apply(x, residual, mask) if mask else x + residual)


class _DropoutAdd(torch.autograd.Function):
    """One pass over memory each way. `addcmul` applies the scale in fp32, which its own derivative would not."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor, mask: KeyedMask) -> Tensor:
        kept = keep_mask(mask.rows, mask.place, x.shape[-1], mask.rate).to(x.dtype)
        ctx.save_for_backward(kept)
        ctx.scale = mask.scale
        return torch.addcmul(residual, x, kept, value=mask.scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        return torch.addcmul(gradient.new_zeros(()), gradient, *ctx.saved_tensors, value=ctx.scale), gradient, None
