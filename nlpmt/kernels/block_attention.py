"""Attention with keyed dropout, computed block by block so that its memory is linear in the length.

The backward pass computes each block's weights again, and draws its mask again from the keys.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nlpmt.kernels.length_groups import Regrouping, additive_mask
from nlpmt.kernels.masks import KeyedMask, keep_mask
from nlpmt.kernels.sdpa import with_heads
from nlpmt.kernels.sequences import AttentionForm, Sequences

# The most scores in one block: what a CPU's cache holds, and what keeps a GPU busy for longer than its launch takes.
BLOCK_SCORES, GPU_BLOCK_SCORES = 1 << 19, 1 << 25
MIN_QUERIES = 64


class ScoreBlock(NamedTuple):
    """Some queries of some of a length group's sequences and heads, with all the keys that they may see."""

    group: int
    batch: slice
    queries: slice
    keys: slice
    ends: Tensor | None  # the length of each sequence of the batch, if any key is hidden
    bias: Tensor | None  # the additive mask, if it is the same for all queries and so small enough to keep


class Plan(NamedTuple):
    regrouping: Regrouping
    form: AttentionForm
    blocks: list[ScoreBlock]
    splits_queries: bool


def attend(
    query: Tensor, key: Tensor, value: Tensor, within: Sequences, form: AttentionForm, mask: KeyedMask | None
) -> Tensor:
    heads = query.shape[1]
    plan = within.cached(_plan, heads, form, query.dtype)
    grouped = plan.regrouping.grouped
    if mask:
        mask = mask._replace(rows=within.cached(_grouped_rows, mask.rows))
    states = (grouped(with_heads(own, heads)) for own in (query, key, value))
    return plan.regrouping.packed(_BlockAttention.apply(*states, plan, mask))


def _grouped_rows(sequences: Sequences, rows: Tensor) -> Tensor:
    return sequences.cached(Regrouping, rows.shape[1]).grouped(rows)


def _plan(sequences: Sequences, heads: int, form: AttentionForm, dtype: torch.dtype) -> Plan:
    regrouping, blocks = sequences.cached(Regrouping, heads), []
    limit = BLOCK_SCORES if sequences.device.type == "cpu" else GPU_BLOCK_SCORES
    for group, (lengths, (count, longest)) in enumerate(zip(regrouping.lengths, regrouping.shapes, strict=True)):
        by_query, padded = form.causal or form.window, lengths.min() < longest
        ends = sequences.tensor(lengths.repeat(heads)) if by_query or padded else None
        reach = min(form.window or longest, longest) - 1
        height = min(longest, max(MIN_QUERIES, min(limit // longest, reach + 1)))
        for first in range(0, longest, height):
            queries = slice(first, min(first + height, longest))
            keys = slice(max(0, first - reach), min(queries.stop + (0 if form.causal else reach), longest))
            batches = -(-count // max(1, limit // (height * (keys.stop - keys.start))))
            for number in range(batches):
                batch = slice(count * number // batches, count * (number + 1) // batches)
                own = None if ends is None else ends[batch]
                small = height == longest and not by_query
                bias = additive_mask(own, queries, keys, form, dtype) if own is not None and small else None
                blocks.append(ScoreBlock(group, batch, queries, keys, own, bias))
    return Plan(regrouping, form, blocks, any(block.queries.start for block in blocks))


def _weights(plan: Plan, query: Tensor, key: Tensor, mask: KeyedMask | None) -> Iterator[tuple[Any, ...]]:
    """Each block, with its queries, its keys, its attention weights and, with dropout, its mask of 0 and 1."""
    queries, keys = plan.regrouping.split(query), plan.regrouping.split(key)
    rows = plan.regrouping.split(mask.rows) if mask else []
    for block in plan.blocks:
        q, k = queries[block.group][block.batch, block.queries], keys[block.group][block.batch, block.keys]
        bias = block.bias
        if bias is None and block.ends is not None:
            bias = additive_mask(block.ends, block.queries, block.keys, plan.form, q.dtype)
        scores = q.new_empty(len(q), q.shape[1], k.shape[1])
        if bias is None:
            scores.baddbmm_(q, k.mT, beta=0, alpha=plan.form.scale)
        else:
            torch.baddbmm(bias, q, k.mT, alpha=plan.form.scale, out=scores)
        kept = None
        if mask:
            own = rows[block.group][block.batch, block.queries]
            kept = keep_mask(own, mask.place, block.keys.stop, mask.rate, block.keys.start).to(q.dtype)
        yield block, q, k, scores.softmax(-1, q.dtype), kept


def _product(into: Tensor, left: Tensor, right: Tensor, factor: float, add: bool = False) -> None:
    """The factor is applied before the product is rounded to 16 bits."""
    if add:
        into.add_(left @ right, alpha=factor)
    else:
        into.baddbmm_(left, right, beta=0, alpha=factor)


class _BlockAttention(torch.autograd.Function):
    """Its tensors are rows in the order of a `Regrouping`."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, plan: Plan, mask: KeyedMask | None) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.plan, ctx.mask = plan, mask
        output = torch.empty_like(value)
        values, outputs = plan.regrouping.split(value), plan.regrouping.split(output)
        for block, _, _, weights, kept in _weights(plan, query, key, mask):
            into, v = outputs[block.group][block.batch, block.queries], values[block.group][block.batch, block.keys]
            _product(into, weights.mul_(kept) if mask else weights, v, mask.scale if mask else 1)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (query, key, value), plan, mask = ctx.saved_tensors, ctx.plan, ctx.mask
        add, scale = plan.splits_queries, mask.scale if mask else 1
        # If several blocks add to a key's gradient, they do so in fp32.
        sums = [torch.zeros_like(own, dtype=torch.float32) if add else torch.empty_like(own) for own in (key, value)]
        found = [torch.empty_like(query), *sums]
        values, gradients, for_query, for_key, for_value = map(plan.regrouping.split, (value, gradient, *found))
        for (group, batch, queries, keys, *_), q, k, weights, kept in _weights(plan, query, key, mask):
            d_output = gradients[group][batch, queries]
            d_weights = torch.bmm(d_output, values[group][batch, keys].mT)
            d_scores = torch._softmax_backward_data(d_weights.mul_(kept) if mask else d_weights, weights, -1, q.dtype)
            _product(for_query[group][batch, queries], d_scores, k, scale * plan.form.scale)
            _product(for_key[group][batch, keys], d_scores.mT, q, scale * plan.form.scale, add)
            _product(for_value[group][batch, keys], (weights.mul_(kept) if mask else weights).mT, d_output, scale, add)
        return *(own.to(query.dtype) for own in found), None, None
