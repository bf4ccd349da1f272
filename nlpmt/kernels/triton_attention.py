"""Chooses block sizes for the attention kernels, launches them, and joins them to autograd."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlpmt.batch import positions_within
from nlpmt.kernels import triton_attention_kernels as kernels
from nlpmt.kernels import triton_launch
from nlpmt.kernels.masks import KeyedMask
from nlpmt.kernels.sequences import AttentionForm, Sequences

MAX_WIDTH = 256
_UNLIMITED = 1 << 30  # a reach that no sequence has, and that a position can be added to in 32 bits
_MIN_COLUMNS = 512  # so that short batches share one copy of the column keys


class Tiling(NamedTuple):
    own: int  # the positions that a program owns
    step: int  # the positions that it meets in one turn of its loop
    warps: int
    stages: int


# By arithmetic and largest head width: for the forward pass, the queries' gradient, and the keys' and values'. They fit
# into 99 KB of shared memory with few register spills or none. Tuning them by time would change the bits between runs.
_TILINGS = {
    ("half", 64): (Tiling(64, 64, 4, 3), Tiling(64, 32, 4, 3), Tiling(64, 32, 4, 3)),
    ("half", 128): (Tiling(128, 64, 8, 2), Tiling(128, 32, 8, 2), Tiling(128, 32, 8, 2)),
    ("half", 256): (Tiling(32, 32, 8, 2),) * 3,
    ("tf32", 64): (Tiling(64, 32, 4, 2),) * 3,
    ("tf32", 128): (Tiling(32, 16, 4, 2),) * 3,
    ("tf32", 256): (Tiling(16, 16, 4, 2),) * 3,
    ("ieee", 64): (Tiling(32, 32, 4, 2),) * 3,
    ("ieee", 128): (Tiling(32, 16, 4, 2),) * 3,
    ("ieee", 256): (Tiling(16, 16, 8, 2),) * 3,
}


@cache
def _options(itemsize: int, width: int, banded: bool, tf32: bool) -> list[dict[str, Any]]:
    padded, precision = max(16, 1 << (width - 1).bit_length()), "tf32" if tf32 else "ieee"
    shared = {"WIDTH": width, "PADDED": padded, "BANDED": banded, "PRECISION": precision}
    return [
        shared | {"OWN": own, "STEP": step, "num_warps": warps, "num_stages": stages}
        for own, step, warps, stages in _TILINGS["half" if itemsize == 2 else precision, max(padded, 64)]
    ]


def _blocks(within: Sequences, size: int) -> Tensor:
    """One row for each program, so that none is idle. Long sequences come first, and short ones fill the gaps."""
    order = np.argsort(-within.lengths, kind="stable")
    counts = -(-within.lengths[order] // size)
    owners = np.repeat(order, counts)
    table = [within.starts[owners], within.lengths[owners], positions_within(counts) * size]
    return within.tensor(np.stack(table, axis=1).astype(np.int32))


def _in_vectors(states: Tensor) -> Tensor:
    """The same numbers, in a layout whose strides are whole vectors."""
    (token, head, feature), width = states.stride(), states.shape[2]
    if feature != 1 or token % width or head % width or states.storage_offset() % width:
        return states.clone(memory_format=torch.contiguous_format)
    return states


class _Call:
    """What the three kernels of one attention have in common. It holds no activations."""

    def __init__(
        self, query: Tensor, key: Tensor, within: Sequences, form: AttentionForm, mask: KeyedMask | None, tf32: bool
    ) -> None:
        tokens, heads, self._width = query.shape
        self._within = within
        self._options = _options(query.element_size(), self._width, bool(form.causal or form.window), tf32)
        behind = min(form.window or _UNLIMITED, _UNLIMITED) - 1
        dropout: tuple[object, ...] = (None, 0, 0, None, 0, 1.0)
        if mask:
            columns = mask.columns(max(within.longest, _MIN_COLUMNS))
            dropout = (mask.rows, *mask.rows.stride(), columns, mask.threshold, mask.scale)
        reach = (behind, 0 if form.causal else behind)
        self._arguments = (tokens, heads, heads // key.shape[1], float(form.scale) / math.log(2), *reach, *dropout)

    def launch(self, stage: int, states: tuple[Tensor, ...], *tensors: Tensor) -> None:
        """There is a program for each block, and each head of the first of `tensors`."""
        options = self._options[stage]
        blocks = self._within.cached(_blocks, options["OWN"])
        strides = [stride // self._width for one in states for stride in one.stride()[:2]]
        grid = (blocks.shape[0], tensors[0].shape[1])
        triton_launch.launch(_KERNELS[stage], grid, *tensors, *states, *strides, blocks, *self._arguments, **options)


_KERNELS = (kernels.attention_forward, kernels.attention_query_gradient, kernels.attention_key_value_gradient)
_FORWARD, _QUERY_GRADIENT, _KEY_VALUE_GRADIENT = range(3)


class _FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, call: _Call) -> Tensor:
        output = query.new_empty(query.shape)
        log_sums = query.new_empty((query.shape[1], query.shape[0]), dtype=torch.float32)
        call.launch(_FORWARD, (query, key, value), output, log_sums)
        ctx.call = call
        ctx.save_for_backward(query, key, value, output, log_sums)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        *saved, output, log_sums = ctx.saved_tensors
        states = tuple(map(_in_vectors, saved))  # a saved-tensor hook may return another layout
        d_query, d_key, d_value = (one.new_empty(one.shape) for one in states)
        deltas, d_output = log_sums.new_empty(log_sums.shape), d_output.contiguous()
        ctx.call.launch(_QUERY_GRADIENT, states, d_query, deltas, d_output, output, log_sums)
        ctx.call.launch(_KEY_VALUE_GRADIENT, states, d_key, d_value, deltas, d_output, log_sums)
        return d_query, d_key, d_value, None


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    within: Sequences,
    form: AttentionForm,
    mask: KeyedMask | None,
    tf32: bool,
) -> Tensor:
    call = _Call(query, key, within, form, mask, tf32)
    return _FlashAttention.apply(_in_vectors(query), _in_vectors(key), _in_vectors(value), call)
