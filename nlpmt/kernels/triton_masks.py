"""Draws the bits of `masks.keep_mask` inside a Triton kernel."""

import triton
import triton.language as tl

from nlpmt.kernels import masks

MULTIPLIER = tl.constexpr(masks.MULTIPLIER)


@triton.jit
def keep_fours(row_keys, columns, first, width, threshold, COUNT: tl.constexpr):
    """`[rows, COUNT / 4, 2, 2]`: whether to keep each of `COUNT` columns from `first`, which is a multiple of 4."""
    fours = first // 4 + tl.arange(0, COUNT // 4)
    bits = row_keys[:, None] * tl.load(columns + fours, fours * 4 < width, 0)[None, :]
    bits = (bits ^ (bits >> 32)) * MULTIPLIER  # signed, so the shift is arithmetic
    words = tl.join(bits.to(tl.int32), (bits >> 32).to(tl.int32))
    # In the upper half of a word, a signed 16-bit number compares rightly whatever the lower half holds.
    return tl.join(words << 16, words) >= threshold * 65536


@triton.jit
def keep_tile(row_keys, columns, first, width, threshold, COUNT: tl.constexpr):
    """`[rows, COUNT]`, with the columns in their order."""
    return tl.reshape(keep_fours(row_keys, columns, first, width, threshold, COUNT), (row_keys.shape[0], COUNT))
