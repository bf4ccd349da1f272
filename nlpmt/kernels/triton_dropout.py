"""Keyed dropout as one Triton kernel. The backward pass draws the mask again, so nothing is saved."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlpmt.kernels import triton_launch
from nlpmt.kernels.masks import KeyedMask
from nlpmt.kernels.triton_masks import keep_tile

_ROWS, _COLUMNS = 8, 128


# fmt: off
@triton.jit(do_not_specialize=["count", "units", "threshold"], do_not_specialize_on_alignment=["rows"])
def keyed_dropout(
    output, x, count, units, rows, columns, threshold, kept_scale,
    UNIT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):
    """`x` is `[count, units * UNIT]`. One compiled kernel serves every width, and knows the alignment of the rows."""
    width = units * UNIT
    across = tl.cdiv(width, COLUMNS)
    own = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    first = tl.program_id(0) % across * COLUMNS
    features = first + tl.arange(0, COLUMNS)[None, :]
    offsets, inside = own[:, None] * width + features, (own[:, None] < count) & (features < width)
    keep = keep_tile(tl.load(rows + own, own < count, 0), columns, first, width, threshold, COLUMNS)
    dropped = tl.load(x + offsets, inside, 0.0).to(tl.float32) * tl.where(keep, kept_scale, 0.0)
    tl.store(output + offsets, dropped.to(output.dtype.element_ty), inside)
# fmt: on


def unit_of(width: int) -> int:
    """How many numbers the kernel may move at once."""
    return 1 if width % 8 else 8


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: KeyedMask) -> Tensor:
        ctx.mask = mask
        output, count, width = x.new_empty(x.shape), mask.rows.numel(), x.shape[-1]
        grid, unit = (-(-count // _ROWS) * -(-width // _COLUMNS),), unit_of(width)
        arguments = (output, x.contiguous(), count, width // unit, *mask_arguments(mask, width))
        triton_launch.launch(keyed_dropout, grid, *arguments, UNIT=unit, ROWS=_ROWS, COLUMNS=_COLUMNS)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return dropout(gradient, ctx.mask), None


def mask_arguments(mask: KeyedMask | None, width: int) -> tuple[Tensor | None, Tensor | None, int, float]:
    """A kernel's `rows`, `columns`, `threshold` and `kept_scale`."""
    return (mask.rows.contiguous(), mask.columns(width), mask.threshold, mask.scale) if mask else (None, None, 0, 1.0)


def dropout(x: Tensor, mask: KeyedMask) -> Tensor:
    return _Dropout.apply(x, mask)
