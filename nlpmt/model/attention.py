"""Attention for packed sequences, with example-keyed dropout. transformers calls it in place of its own."""

from collections.abc import Callable
from itertools import groupby
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from nlpmt.kernels import varlen
from nlpmt.model.layout import Layout, Regrouping
from nlpmt.model.randomness import current_keys, keyed_dropout

NAME = "nlpmt"
TOKENS_PER_RUN = 40  # from this mean size on, one call for each run of equal lengths beats regrouping on a CPU
_UNSUPPORTED = ("softcap", "s_aux", "position_bias")

T = TypeVar("T")


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """`[rows, heads, positions, width]` in and `[rows, positions, heads, width]` out, as transformers expects."""
    keys = current_keys()
    assert keys is not None, "the encoder runs inside using_keys"
    if attention_mask is not None or any(options.get(name) is not None for name in _UNSUPPORTED):
        raise NotImplementedError("its attention takes a bias or a cap")
    layout, heads = keys.layout, query.shape[1]
    if key.shape[1] != heads:  # grouped-query attention
        key, value = (kv.repeat_interleave(heads // kv.shape[1], dim=1) for kv in (key, value))
    causal = bool(getattr(module, "is_causal", False) if options.get("is_causal") is None else options["is_causal"])
    window = options.get("sliding_window")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    place = keys.next_place("attention")

    def sdpa(lengths: tuple[int, ...], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        unmasked = not causal and window is None and min(lengths) == max(lengths)
        mask = None if unmasked else _cached(layout, _mask, lengths, causal, window, q.dtype)
        return nn.functional.scaled_dot_product_attention(q, k, v, mask, dropout, scale=scale)

    def attend_group(group: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        lengths = tuple(layout.lengths[layout.groups[group]].tolist())
        if dropout == 0 or not keys.keyed:
            return sdpa(lengths, q, k, v)
        mask = _cached(layout, _mask, lengths, causal, window, q.dtype)
        weights = torch.add(mask, q @ k.transpose(-1, -2), alpha=scale).softmax(-1)
        return keyed_dropout(weights, keys.attention_rows(group, heads, q.shape[2]), place, dropout).to(v.dtype) @ v

    if not layout.packed:
        return attend_group(0, query, key, value).transpose(1, 2).contiguous(), None
    tokens = [states.squeeze(0).transpose(0, 1) for states in (query, key, value)]
    if dropout == 0 and varlen.applies(value, causal, window):
        return varlen.attend(tokens, _cached(layout, _cu_seqlens), layout.longest, scale, causal, window)[None], None
    if dropout == 0 and (runs := _cached(layout, _runs)):
        parts = zip(runs, *(_split_runs(states, runs) for states in tokens), strict=True)
        outputs = [sdpa((length,), *states).transpose(1, 2).flatten(0, 1) for (_, length), *states in parts]
        return torch.cat(outputs)[None], None
    plan = _cached(layout, Regrouping, heads)
    groups = zip(*map(plan.into_groups, tokens), strict=True)
    return plan.out_of_groups([attend_group(group, *qkv) for group, qkv in enumerate(groups)])[None], None


def _cached(layout: Layout, build: Callable[..., T], *arguments: object) -> T:
    if (build, arguments) not in layout.cache:
        layout.cache[build, arguments] = build(layout, *arguments)
    return cast(T, layout.cache[build, arguments])


def _cu_seqlens(layout: Layout) -> Tensor:
    return layout.tensor(np.append(0, layout.lengths.cumsum()).astype(np.int32))


def _runs(layout: Layout) -> list[tuple[int, int]]:
    """`(count, length)` for each run of adjacent sequences of equal length. Empty where regrouping is faster."""
    runs = [(len(list(equal)), length) for length, equal in groupby(layout.lengths.tolist())]
    return runs if layout.device.type == "cpu" and len(runs) * TOKENS_PER_RUN <= len(layout.positions) else []


def _split_runs(tokens: Tensor, runs: list[tuple[int, int]]) -> list[Tensor]:
    parts = tokens.split([count * length for count, length in runs])
    return [part.unflatten(0, run).transpose(1, 2) for part, run in zip(parts, runs, strict=True)]


def _mask(layout: Layout, lengths: tuple[int, ...], causal: bool, window: int | None, dtype: torch.dtype) -> Tensor:
    """The additive attention mask: 0 where a query may see a key, and -inf elsewhere. It broadcasts over heads."""
    ends = layout.tensor(np.array(lengths)).view(-1, 1, 1, 1)
    columns = torch.arange(max(lengths), device=layout.device)
    visible = columns < ends
    if causal or window is not None:
        distance = torch.minimum(columns[:, None], ends - 1) - columns
        visible = visible & (distance >= 0 if causal else True) & (distance.abs() < (window or len(columns)))
    return torch.where(visible, 0.0, float("-inf")).to(dtype)
