"""Runs torch's `scaled_dot_product_attention` on packed sequences."""

from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from nlpmt.kernels.length_groups import Regrouping, additive_mask
from nlpmt.kernels.sequences import AttentionForm, Sequences

TOKENS_PER_RUN = 40  # from this mean size on, one call for each run of equal lengths beats regrouping on a CPU


def attend(
    query: Tensor, key: Tensor, value: Tensor, within: Sequences, form: AttentionForm, dropout: float = 0.0
) -> Tensor:
    """`[tokens, heads, width]` in and out. Any dropout is torch's own, and not keyed."""
    heads = query.shape[1]
    states = [query, *(with_heads(own, heads) for own in (key, value))]

    def on_batch(lengths: tuple[int, ...], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        # Padding comes last, so a causal query sees none.
        masked = form.window or (not form.causal and min(lengths) < q.shape[2])
        mask = within.cached(_mask, lengths, q.shape[2], form, q.dtype) if masked else None
        return scaled_dot_product_attention(q, k, v, mask, dropout, form.causal and not masked, scale=form.scale)

    if dropout == 0 and (runs := within.cached(_runs)):
        parts = zip(runs, *(_split_runs(own, runs) for own in states), strict=True)
        return torch.cat([on_batch((length,), *qkv).transpose(1, 2).flatten(0, 1) for (_, length), *qkv in parts])
    plan = within.cached(Regrouping, heads)
    groups = zip(plan.lengths, *(plan.split(plan.grouped(own)) for own in states), strict=True)
    outputs = [
        on_batch(tuple(lengths.tolist()), *(own.unflatten(0, (-1, heads)) for own in qkv)) for lengths, *qkv in groups
    ]
    return plan.packed(torch.cat([output.flatten(0, 2) for output in outputs]))


def with_heads(states: Tensor, heads: int) -> Tensor:
    """Keys or values of grouped-query attention, repeated for each query head."""
    return states if states.shape[1] == heads else states.repeat_interleave(heads // states.shape[1], dim=1)


def _runs(sequences: Sequences) -> list[tuple[int, int]]:
    """`(count, length)` for each run of adjacent sequences of equal length. Empty where regrouping is faster."""
    runs = [(len(list(equal)), length) for length, equal in groupby(sequences.lengths.tolist())]
    return runs if sequences.device.type == "cpu" and len(runs) * TOKENS_PER_RUN <= len(sequences.positions) else []


def _split_runs(tokens: Tensor, runs: list[tuple[int, int]]) -> list[Tensor]:
    parts = tokens.split([count * length for count, length in runs])
    return [part.unflatten(0, run).transpose(1, 2) for part, run in zip(parts, runs, strict=True)]


def _mask(
    sequences: Sequences, lengths: tuple[int, ...], padded: int, form: AttentionForm, dtype: torch.dtype
) -> Tensor:
    whole = slice(0, padded)
    return additive_mask(sequences.tensor(np.array(lengths)), whole, whole, form, dtype)[:, None]
