"""Attention for packed sequences, with example-keyed dropout. transformers calls it in place of its own."""

from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.kernels import sdpa
from nlpmt.kernels.backends import backend_for
from nlpmt.kernels.masks import KeyedMask
from nlpmt.kernels.sequences import AttentionForm
from nlpmt.model.randomness import DropoutKeys, current_keys

NAME = "nlpmt"
_UNSUPPORTED = ("softcap", "s_aux", "position_bias")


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
    causal = bool(getattr(module, "is_causal", False) if options.get("is_causal") is None else options["is_causal"])
    form = AttentionForm(query.shape[-1] ** -0.5 if scaling is None else scaling, causal, options.get("sliding_window"))
    layout = keys.layout
    # Rotary position embeddings may have turned queries and keys back into fp32.
    rows = (states.transpose(1, 2).to(value.dtype) for states in (query, key, value))
    query, key, value = (own.squeeze(0) if layout.packed else layout.unpad(own) for own in rows)
    output = attend_packed(query, key, value, form, dropout, keys)
    return output[None] if layout.packed else layout.pad(output), None


def attend_packed(
    query: Tensor, key: Tensor, value: Tensor, form: AttentionForm, dropout: float, keys: DropoutKeys
) -> Tensor:
    """`[tokens, heads, width]` in and out."""
    place = keys.next_place("attention")
    if dropout >= 1:
        return torch.zeros_like(query)
    if dropout and not keys.keyed:
        return sdpa.attend(query, key, value, keys.layout, form, dropout)
    mask = KeyedMask(keys.attention_rows(query.shape[1]), place, dropout) if dropout else None
    return backend_for(query.device).attention(query, key, value, keys.layout, form, mask)
