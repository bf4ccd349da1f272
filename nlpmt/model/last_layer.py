"""The last layer for the first token of each sequence alone, when a head reads no other.

No other token then passes through a weight matrix of that layer. The masks are those that the whole layer would draw
for these tokens.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.model.lora import whole_weight
from nlpmt.model.randomness import DropoutKeys, current_keys, keyed_dropout


def _bert(layer: Any, tokens: Tensor, firsts: Tensor, dropout_keys: DropoutKeys) -> Tensor:
    own = layer.attention.self
    rate = own.dropout.p if layer.training else 0.0
    mixed = _attend(own.query(firsts), own.key, own.value, tokens, own.num_attention_heads, rate, dropout_keys)
    attended = layer.attention.output(mixed, firsts)
    return layer.output(layer.intermediate(attended), attended)


def _distilbert(layer: Any, tokens: Tensor, firsts: Tensor, dropout_keys: DropoutKeys) -> Tensor:
    own = layer.attention
    rate = own.dropout.p if layer.training else 0.0
    mixed = _attend(own.q_lin(firsts), own.k_lin, own.v_lin, tokens, own.n_heads, rate, dropout_keys)
    attended = layer.sa_layer_norm(own.out_lin(mixed) + firsts)
    return layer.output_layer_norm(layer.ffn(attended) + attended)


SHORTCUTS = {
    "distilbert": _distilbert,
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert", "electra"), _bert),
}


def shortened(model_type: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Wraps the last layer's `forward`, to give `[1, sequences, width]` where the layout asks for that."""

    def wrap(forward: Callable[..., Any]) -> Callable[..., Any]:
        def run(layer: nn.Module, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
            dropout_keys = current_keys()
            if dropout_keys is None or not dropout_keys.layout.firsts_only:
                return forward(layer, hidden_states, *arguments, **options)
            tokens = hidden_states.squeeze(0)
            firsts = tokens.index_select(0, dropout_keys.layout.tensor(dropout_keys.layout.starts))
            return SHORTCUTS[model_type](layer, tokens, firsts, dropout_keys)[None]

        return run

    return wrap


def _attend(
    query: Tensor, key: Any, value: Any, tokens: Tensor, heads: int, rate: float, dropout_keys: DropoutKeys
) -> Tensor:
    """One query for each sequence, `[sequences, width]`, over its tokens. `key` and `value` are the linear layers.

    With a single query it is far cheaper to take the query back through the key matrix, and the average of the tokens
    through the value matrix, than every token through both.
    """
    layout, place = dropout_keys.layout, dropout_keys.next_place("attention")
    to_key, to_value = (whole_weight(layer).unflatten(0, (heads, -1)) for layer in (key, value))
    query, padded = query.unflatten(1, (heads, -1)) * to_key.shape[1] ** -0.5, layout.pad(tokens)
    scores = torch.einsum("shd,hdw->shw", query, to_key) @ padded.mT
    scores = scores + (query * key.bias.view(heads, -1)).sum(-1, keepdim=True)
    weights = scores.masked_fill(~layout.real[:, None], float("-inf")).softmax(-1).unsqueeze(2)
    if rate and (rows := dropout_keys.rows(weights.shape[:-1]) if dropout_keys.keyed else None) is not None:
        weights = keyed_dropout(weights, rows, place, rate)
    elif rate:
        weights = nn.functional.dropout(weights, rate)
    mixed = torch.einsum("shw,hdw->shd", weights.squeeze(2) @ padded, to_value)
    return (mixed + weights.sum(-1) * value.bias.view(heads, -1)).flatten(1)
