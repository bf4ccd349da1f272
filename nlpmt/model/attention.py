"""The attention function that stock models call: it keeps packed sequences apart, and keys its dropout."""

from collections.abc import Callable
from itertools import groupby
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from nlpmt.kernels import varlen
from nlpmt.model.layout import Layout
from nlpmt.model.randomness import current_keys, keyed_dropout
from nlpmt.model.regrouping import Regrouping

NAME = "nlpmt"
TOKENS_PER_RUN = 40  # from here on, one call for each run of equal lengths costs a CPU less than regrouping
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
    dropout_keys = current_keys()
    assert dropout_keys is not None, "the encoder runs inside a pass"
    if attention_mask is not None or any(options.get(name) is not None for name in _UNSUPPORTED):
        raise NotImplementedError("its attention takes a bias or a cap")
    layout, heads = dropout_keys.layout, query.shape[1]
    if key.shape[1] != heads:
        key, value = (shared.repeat_interleave(heads // shared.shape[1], dim=1) for shared in (key, value))
    causal = bool(getattr(module, "is_causal", False) if options.get("is_causal") is None else options["is_causal"])
    window = options.get("sliding_window")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    place = dropout_keys.next_place("attention")

    def fused(lengths: tuple[int, ...], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        sees_all = not causal and window is None and min(lengths) == max(lengths)
        bias = None if sees_all else _shared(layout, _bias, lengths, causal, window, q.dtype)
        return nn.functional.scaled_dot_product_attention(q, k, v, bias, dropout, scale=scale)

    def within(group: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        lengths = tuple(layout.lengths[layout.groups[group]].tolist())
        if dropout == 0 or not dropout_keys.keyed:
            return fused(lengths, q, k, v)
        bias = _shared(layout, _bias, lengths, causal, window, q.dtype)
        weights = torch.add(bias, q @ k.transpose(-1, -2), alpha=scale).softmax(-1)
        return (
            keyed_dropout(weights, dropout_keys.attention_rows(group, heads, q.shape[2]), place, dropout).to(v.dtype)
            @ v
        )

    if not layout.packed:
        return within(0, query, key, value).transpose(1, 2).contiguous(), None
    tokens = [states.squeeze(0).transpose(0, 1) for states in (query, key, value)]
    if dropout == 0 and varlen.applies(value, causal, window):
        return varlen.attend(tokens, _shared(layout, _bounds), layout.longest, scale, causal, window)[None], None
    if dropout == 0 and (runs := _shared(layout, _runs)):
        parts = zip(runs, *(_in_runs(states, runs) for states in tokens), strict=True)
        mixed = [fused((length,), *states).transpose(1, 2).flatten(0, 1) for (_, length), *states in parts]
        return torch.cat(mixed)[None], None
    plan = _shared(layout, Regrouping, heads)
    groups = zip(*map(plan.into_groups, tokens), strict=True)
    return plan.out_of_groups([within(group, *states) for group, states in enumerate(groups)])[None], None


def _shared(layout: Layout, build: Callable[..., T], *arguments: object) -> T:
    if (build, arguments) not in layout.memo:
        layout.memo[build, arguments] = build(layout, *arguments)
    return cast(T, layout.memo[build, arguments])


def _bounds(layout: Layout) -> Tensor:
    return layout.tensor(np.append(0, layout.lengths.cumsum()).astype(np.int32))


def _runs(layout: Layout) -> list[tuple[int, int]]:
    """The count and length of neighbouring sequences that are equally long, if such runs are long enough to pay."""
    runs = [(len(list(equal)), length) for length, equal in groupby(layout.lengths.tolist())]
    return runs if layout.device.type == "cpu" and len(runs) * TOKENS_PER_RUN <= len(layout.positions) else []


def _in_runs(tokens: Tensor, runs: list[tuple[int, int]]) -> list[Tensor]:
    parts = tokens.split([count * length for count, length in runs])
    return [part.unflatten(0, run).transpose(1, 2) for part, run in zip(parts, runs, strict=True)]


def _bias(layout: Layout, lengths: tuple[int, ...], causal: bool, window: int | None, dtype: torch.dtype) -> Tensor:
    """0 where a query may see a key and minus infinity elsewhere, in a shape that broadcasts over heads."""
    ends = layout.tensor(np.array(lengths)).view(-1, 1, 1, 1)
    keys = torch.arange(max(lengths), device=layout.device)
    visible = keys < ends
    if causal or window is not None:
        distance = torch.minimum(keys[:, None], ends - 1) - keys
        visible = visible & (distance >= 0 if causal else True) & (distance.abs() < (window or len(keys)))
    return torch.where(visible, 0.0, float("-inf")).to(dtype)
