"""Runs a layer of BERT or a relative in fewer operations than transformers does, with the same weights and masks.

One matmul gives queries, keys and values, and each dropout is fused with its residual and its norm.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nlpmt.kernels import onednn_linear
from nlpmt.kernels.backends import backend_for
from nlpmt.kernels.masks import KeyedMask
from nlpmt.kernels.sequences import AttentionForm
from nlpmt.model.attention import attend_packed
from nlpmt.model.randomness import Dropout, DropoutKeys, current_keys


class Sublayer(NamedTuple):
    """The end of the attention or the feed-forward half of a layer."""

    linear: nn.Module
    dropout: Dropout | None
    norm: nn.LayerNorm

    def __call__(self, x: Tensor, residual: Tensor, keys: DropoutKeys) -> Tensor:
        x, dropout, mask = self.linear(x), self.dropout, None
        if dropout is not None and dropout.training:
            if keys.keyed and 0 < dropout.p < 1 and (rows := keys.rows(x.shape[:-1])) is not None:
                mask = KeyedMask(rows, keys.next_place(dropout.place), dropout.p)
            else:
                x = dropout(x)
        return backend_for(x.device).dropout_add_norm(x, residual, self.norm, mask)


class LayerParts(NamedTuple):
    """The modules of a post-norm transformer layer."""

    query: Any
    key: Any
    value: Any
    heads: int
    causal: bool
    attention_dropout: float  # 0 in evaluation
    attention_output: Sublayer
    expand: Callable[[Tensor], Tensor]  # the first linear layer of the feed-forward half, and its activation
    output: Sublayer

    def after_attention(self, context: Tensor, residual: Tensor, keys: DropoutKeys) -> Tensor:
        attended = self.attention_output(context, residual, keys)
        return self.output(self.expand(attended), attended, keys)


def _bert(layer: Any) -> LayerParts:
    own = layer.attention.self
    first, second = (Sublayer(end.dense, end.dropout, end.LayerNorm) for end in (layer.attention.output, layer.output))
    attention = own.num_attention_heads, own.is_causal, own.dropout.p * own.training
    return LayerParts(own.query, own.key, own.value, *attention, first, layer.intermediate, second)


def _distilbert(layer: Any) -> LayerParts:
    own, ffn = layer.attention, layer.ffn
    return LayerParts(
        *(own.q_lin, own.k_lin, own.v_lin, own.n_heads, False, own.dropout.p * own.training),
        attention_output=Sublayer(own.out_lin, None, layer.sa_layer_norm),
        expand=lambda x: ffn.activation(ffn.lin1(x)),
        output=Sublayer(ffn.lin2, ffn.dropout, layer.output_layer_norm),
    )


_LIKE_BERT = ("bert", "roberta", "xlm-roberta", "camembert", "electra")
ARCHITECTURES = {"distilbert": _distilbert, **dict.fromkeys(_LIKE_BERT, _bert)}


def fused(model_type: str, forward: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a layer's `forward`, which still runs where the input is not packed."""

    def run(layer: nn.Module, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        keys = current_keys()
        if keys is None or not keys.layout.packed:
            return forward(layer, hidden_states, *arguments, **options)
        parts, tokens = ARCHITECTURES[model_type](layer), hidden_states.squeeze(0)
        query, key, value = _project(parts, tokens)
        form = AttentionForm(query.shape[-1] ** -0.5, parts.causal)
        context = attend_packed(query, key, value, form, parts.attention_dropout, keys)
        return parts.after_attention(context.flatten(1), tokens, keys)[None]

    return run


def _project(parts: LayerParts, tokens: Tensor) -> tuple[Tensor, ...]:
    """Queries, keys and values, each `[tokens, heads, width]`."""
    layers = parts.query, parts.key, parts.value
    if not all(isinstance(layer, nn.Linear) for layer in layers):  # one has a LoRA adapter
        return tuple(layer(tokens).unflatten(1, (parts.heads, -1)) for layer in layers)
    linear = onednn_linear.linear if isinstance(parts.query, onednn_linear.Linear) else nn.functional.linear
    weight, bias = torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers])
    return linear(tokens, weight, bias).unflatten(1, (3, parts.heads, -1)).unbind(1)
