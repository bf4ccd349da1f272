"""Computes the last layer for each sequence's first (CLS) token alone, when the head reads no other.

The other tokens skip that layer's matmuls. The dropout masks are those that the full layer would draw.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.model.fused_layer import ARCHITECTURES, LayerParts
from nlpmt.model.lora import merged_weight
from nlpmt.model.randomness import DropoutKeys, current_keys, keyed_dropout


def with_cls_only_path(model_type: str, forward: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the last layer's `forward`, to return `[1, sequences, width]` if the layout is `cls_only`."""

    def run(layer: nn.Module, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        keys = current_keys()
        if keys is None or not keys.layout.cls_only:
            return forward(layer, hidden_states, *arguments, **options)
        parts, tokens = ARCHITECTURES[model_type](layer), hidden_states.squeeze(0)
        cls = tokens.index_select(0, keys.layout.tensor(keys.layout.starts))
        return parts.after_attention(_attend(parts, cls, tokens, keys), cls, keys)[None]

    return run


def _attend(parts: LayerParts, cls: Tensor, tokens: Tensor, keys: DropoutKeys) -> Tensor:
    """Attention with one query per sequence, `[sequences, width]`.

    With one query, it is far cheaper to apply the key matrix to the query, and the value matrix to the weighted mean
    of the tokens, than to project every token with both.
    """
    layout, place = keys.layout, keys.next_place("attention")
    query, key, value, heads, rate = parts.query(cls), parts.key, parts.value, parts.heads, parts.attention_dropout
    key_weight, value_weight = (merged_weight(layer).unflatten(0, (heads, -1)) for layer in (key, value))
    query, padded = query.unflatten(1, (heads, -1)) * key_weight.shape[1] ** -0.5, layout.pad(tokens)
    scores = torch.einsum("shd,hdw->shw", query, key_weight) @ padded.mT
    scores = scores + (query * key.bias.view(heads, -1)).sum(-1, keepdim=True)
    weights = scores.masked_fill(~layout.mask[:, None], float("-inf")).softmax(-1).unsqueeze(2)
    if rate and (rows := keys.rows(weights.shape[:-1]) if keys.keyed else None) is not None:
        weights = keyed_dropout(weights, rows, place, rate)
    elif rate:
        weights = nn.functional.dropout(weights, rate)
    context = torch.einsum("shw,hdw->shd", weights.squeeze(2) @ padded, value_weight)
    return (context + weights.sum(-1) * value.bias.view(heads, -1)).flatten(1)
