"""Keyed dropout, the residual and the layer norm as one Triton kernel, and one for their gradients.

The backward pass needs only the normalised values and one factor for each token. Where the input has 16 bits, those
values are saved as fp16: none exceeds the root of the width, and they keep three more bits than bf16 would.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from nlpmt.kernels import triton_launch
from nlpmt.kernels.masks import KeyedMask
from nlpmt.kernels.triton_dropout import mask_arguments
from nlpmt.kernels.triton_masks import keep_tile

MIN_WIDTH, MAX_WIDTH = 8, 8192  # narrower gradients are mostly rounding, and a wider row spills from the registers
_PARTIAL_SUMS = 512  # at most. It does not follow the GPU's size, since the order of a sum defines its bits


# fmt: off
@triton.jit(do_not_specialize=["saves", "tokens", "threshold"], do_not_specialize_on_alignment=["rows"])
def dropout_add_norm_forward(
    output, normalised, inverse_stds, saves, x, residual, weight, bias, eps,
    tokens, rows, columns, threshold, kept_scale, WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr,
):
    """`saves` is no constant, so that training and evaluation run the same code and get the same bits."""
    own = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    features = tl.arange(0, PADDED)[None, :]
    offsets, inside = own[:, None] * WIDTH + features, (own[:, None] < tokens) & (features < WIDTH)
    summed = tl.load(x + offsets, inside, 0.0).to(tl.float32)
    if rows is not None:
        keep = keep_tile(tl.load(rows + own, own < tokens, 0), columns, 0, WIDTH, threshold, PADDED)
        summed *= tl.where(keep, kept_scale, 0.0)
    summed += tl.load(residual + offsets, inside, 0.0)
    centred = tl.where(inside, summed - tl.sum(summed, 1)[:, None] / WIDTH, 0.0)
    inverse_std = tl.rsqrt(tl.sum(centred * centred, 1) / WIDTH + eps)
    normal = centred * inverse_std[:, None]
    result = normal * tl.load(weight + features, features < WIDTH, 0.0)
    if bias is not None:
        result += tl.load(bias + features, features < WIDTH, 0.0)
    tl.store(output + offsets, result, inside)
    if saves:
        tl.store(normalised + offsets, normal.to(normalised.dtype.element_ty), inside)
        tl.store(inverse_stds + own, inverse_std, own < tokens)


@triton.jit(do_not_specialize=["tokens", "threshold"], do_not_specialize_on_alignment=["rows"])
def dropout_add_norm_backward(
    d_x, d_residual, partial_sums, d_output, normalised, inverse_stds, weight,
    tokens, rows, columns, threshold, kept_scale, WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr,
):
    """`partial_sums` is `[programs, 2, WIDTH]`: each program's share of the gradients of the weight and the bias."""
    features = tl.arange(0, PADDED)[None, :]
    gain = tl.load(weight + features, features < WIDTH, 0.0)
    d_weight = tl.zeros((ROWS, PADDED), tl.float32)
    d_bias = tl.zeros((ROWS, PADDED), tl.float32)
    for first in range(tl.program_id(0) * ROWS, tokens, tl.num_programs(0) * ROWS):
        own = (first + tl.arange(0, ROWS)).to(tl.int64)
        offsets, inside = own[:, None] * WIDTH + features, (own[:, None] < tokens) & (features < WIDTH)
        d_out = tl.load(d_output + offsets, inside, 0.0)
        normal = tl.load(normalised + offsets, inside, 0.0).to(tl.float32)
        d_weight += d_out * normal
        d_bias += d_out
        d_normal = d_out * gain
        absorbed = (tl.sum(d_normal, 1)[:, None] + normal * tl.sum(d_normal * normal, 1)[:, None]) / WIDTH
        d_summed = (d_normal - absorbed) * tl.load(inverse_stds + own[:, None], own[:, None] < tokens, 0.0)
        tl.store(d_residual + offsets, d_summed, inside)
        if rows is not None:
            keep = keep_tile(tl.load(rows + own, own < tokens, 0), columns, 0, WIDTH, threshold, PADDED)
            d_summed *= tl.where(keep, kept_scale, 0.0)
        tl.store(d_x + offsets, d_summed.to(d_x.dtype.element_ty), inside)
    share = partial_sums + tl.program_id(0) * 2 * WIDTH + features
    tl.store(share, tl.sum(d_weight, 0)[None, :], features < WIDTH)
    tl.store(share + WIDTH, tl.sum(d_bias, 0)[None, :], features < WIDTH)
# fmt: on


@cache
def _options(width: int) -> dict[str, int]:
    padded = max(16, 1 << (width - 1).bit_length())
    return {"WIDTH": width, "PADDED": padded, "ROWS": max(1, 2048 // padded), "num_warps": max(4, padded // 512)}


class _DropoutAddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        residual: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        eps: float,
        mask: KeyedMask | None,
        saves: bool,
    ) -> Tensor:
        tokens, width = x.shape
        options, ctx.dropout, ctx.dtype = _options(width), mask_arguments(mask, width), x.dtype
        output, inverse_stds = residual.new_empty(x.shape), residual.new_empty(tokens)
        normalised = x.new_empty(x.shape, dtype=torch.float16 if x.element_size() == 2 else x.dtype)
        inputs = (x.contiguous(), residual.contiguous(), weight, bias, eps)
        arguments = (output, normalised, inverse_stds, int(saves), *inputs, tokens, *ctx.dropout)
        triton_launch.launch(dropout_add_norm_forward, (-(-tokens // options["ROWS"]),), *arguments, **options)
        ctx.save_for_backward(normalised, inverse_stds, weight)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        tokens, width = d_output.shape
        options, wanted = _options(width), ctx.needs_input_grad
        programs = min(-(-tokens // options["ROWS"]), _PARTIAL_SUMS)
        d_x, d_residual = d_output.new_empty(d_output.shape, dtype=ctx.dtype), d_output.new_empty(d_output.shape)
        partial_sums = d_output.new_empty((programs, 2, width))
        arguments = (d_x, d_residual, partial_sums, d_output.contiguous(), *ctx.saved_tensors, tokens, *ctx.dropout)
        triton_launch.launch(dropout_add_norm_backward, (programs,), *arguments, **options)
        d_weight, d_bias = partial_sums.sum(0).unbind() if wanted[2] or wanted[3] else (None, None)
        return d_x, d_residual, d_weight, d_bias if wanted[3] else None, None, None, None


def dropout_add_norm(x: Tensor, residual: Tensor, norm: nn.LayerNorm, mask: KeyedMask | None) -> Tensor:
    return _DropoutAddNorm.apply(x, residual, norm.weight, norm.bias, float(norm.eps), mask, torch.is_grad_enabled())
