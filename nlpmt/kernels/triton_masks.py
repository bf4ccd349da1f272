"""Draws the bits of `masks.keep_mask` inside a Triton kernel."""

import triton
import triton.language as tl

from nlpmt.kernels import masks

MULTIPLIER = tl.constexpr(masks.MULTIPLIER)


@triton.jit
def keep_tile(row_keys, columns, first, width, threshold, COUNT: tl.constexpr, SPREAD: tl.constexpr = False):
    """`[rows, COUNT]`: whether to keep each column from `first`, which is a multiple of 4.

    With `SPREAD`, the columns come in the order of `spread_range`.
    """
    RUN: tl.constexpr = min(8, COUNT // 4) if SPREAD else 1
    fours = first // 4 + tl.arange(0, COUNT // 4 // RUN)[None, :, None, None] * RUN
    fours += tl.arange(0, RUN)[None, None, None, :]
    bits = row_keys[:, None, None, None] * tl.load(columns + fours, fours * 4 < width, 0)
    bits = (bits ^ (bits >> 32)) * MULTIPLIER  # signed, so the shift is arithmetic
    quarters = tl.arange(0, 4)[None, None, :, None]
    words = tl.where(quarters < 2, bits.to(tl.int32), (bits >> 32).to(tl.int32))
    # In the upper half of a word, a signed 16-bit number compares rightly whatever the lower half holds.
    numbers = words << (16 - quarters % 2 * 16)
    return tl.reshape(numbers, (row_keys.shape[0], COUNT)) >= threshold * 65536


@triton.jit
def spread_range(COUNT: tl.constexpr):
    """0 to `COUNT`, as 0, 4, ..., 28, 1, 5, ..., 29, 2, and so on in each 32.

    In the result of a matmul, a thread holds entries that are 8 apart. In this order, they share a hash.
    """
    RUN: tl.constexpr = min(8, COUNT // 4)
    slots = tl.arange(0, COUNT)
    return slots // (4 * RUN) * (4 * RUN) + slots % RUN * 4 + slots // RUN % 4
