"""Adds `special_tokens` to a tokenizer, and gives them rows in the model's embedding table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpmt.hashing import child_keys, stable_key, to_unit

_SAMPLED_ROWS = 4096


def add_special_tokens(tokenizer: Any, tokens: Sequence[str], rows: int) -> dict[int, str]:
    """Returns, by id, the tokens that have no pretrained embedding. `rows` is the size of the pretrained table."""
    pretrained = min(len(tokenizer), rows)  # a table may be padded with rows that no token has used
    tokenizer.add_special_tokens({"extra_special_tokens": list(tokens)}, replace_extra_special_tokens=False)
    new_ids = range(pretrained, max(tokenizer.convert_tokens_to_ids(list(tokens))) + 1)
    return {number: tokenizer.convert_ids_to_tokens(number) for number in new_ids}


@torch.no_grad()
def add_embeddings(model: Any, new_tokens: Mapping[int, str]) -> None:
    """Grow the embeddings, and the language-model head if there is one. A token's first values depend on its text."""
    if max(new_tokens) >= model.config.vocab_size:
        _resize(model, max(new_tokens) + 1)
    output = model.get_output_embeddings()
    tables = [model.get_input_embeddings().weight, getattr(output, "weight", None), getattr(output, "bias", None)]
    for table in dict.fromkeys(table for table in tables if table is not None):
        _initialise(table, new_tokens)


def _resize(model: Any, rows: int) -> None:
    """Resizing ties what the config ties, though the weights may keep it apart, as those of Flan-T5 do."""
    output = model.get_output_embeddings()
    own = None if output is None or output.weight is model.get_input_embeddings().weight else output.weight
    model.resize_token_embeddings(rows, mean_resizing=False)
    if own is not None and (output := model.get_output_embeddings()).weight is model.get_input_embeddings().weight:
        output.weight = torch.nn.Parameter(torch.cat([own, own.new_zeros(rows - len(own), own.shape[1])]))


def _initialise(table: Tensor, new_tokens: Mapping[int, str]) -> None:
    """Uniform values with each feature's mean and variance. NumPy's sums do not depend on the number of threads."""
    pretrained = min(new_tokens)
    sample = table.detach()[: pretrained : 1 + pretrained // _SAMPLED_ROWS].double().numpy()
    mean, spread = sample.mean(0), sample.std(0) * 12**0.5
    for number, token in new_tokens.items():
        uniform = to_unit(child_keys(stable_key("special token", token), np.arange(mean.size)))
        table[number] = torch.from_numpy(mean + spread * (uniform - 0.5)).view_as(table[number])
