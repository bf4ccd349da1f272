"""Turns the token vectors of each sequence into one vector, by a `Recipe`."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from nlpmt.kinds.shared.recipe import Recipe


class Pooler(nn.Module):
    """It computes in fp32 in any precision, since a low temperature magnifies the rounding of a similarity."""

    def __init__(self, recipe: Recipe, weights: Sequence[Mapping[str, Tensor]] = ()) -> None:
        """Without `weights`, a checkpoint is about to give the Dense layers theirs."""
        super().__init__()
        self.recipe = recipe
        self.dense = nn.ModuleList(
            nn.Linear(own["in_features"], own["out_features"], bool(own["bias"])) for own in recipe.dense
        )
        for linear, state in zip(self.dense, weights, strict=bool(weights)):
            linear.load_state_dict(state)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """From `[sequences, longest, width]`, and a mask that is true at the tokens to pool."""
        with torch.autocast(tokens.device.type, enabled=False):
            vectors = torch.cat([_pooled(mode, tokens.float(), mask) for mode in self.recipe.pooling], -1)
            linears = iter(self.dense)
            for layer in self.recipe.layers:
                if layer["type"] == "Dense":
                    vectors = getattr(nn, layer["activation"])()(next(linears)(vectors))
                else:
                    vectors = nn.functional.normalize(vectors, dim=-1)
        return vectors[:, : self.recipe.truncate_dim]


def _pooled(mode: str, tokens: Tensor, mask: Tensor) -> Tensor:
    """If its prompt covers a whole sequence, the vector is zero, or for `cls` that of the first token."""
    if mode == "max":
        return tokens.masked_fill(~mask[..., None], -torch.inf).amax(1).where(mask.any(1, keepdim=True), 0.0)
    places = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    if mode == "cls":
        mask = places == mask.int().argmax(1, keepdim=True) + 1
    elif mode == "lasttoken":
        mask = places == (mask * places).amax(1, keepdim=True)
    weights = (mask * places if mode == "weightedmean" else mask).float()
    total = weights.sum(1, keepdim=True).clamp(min=1)
    return (tokens * weights[..., None]).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
