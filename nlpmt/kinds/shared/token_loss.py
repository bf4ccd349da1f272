"""A language model's loss for each token, computed in blocks so that the logits of all tokens are never held."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from nlpmt.batch import Ragged

BLOCK_TOKENS = 512  # it sets the order in which the output layer's gradient is summed, and so a run's bits


def token_nll(hidden: Tensor, output_layer: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
    """`[tokens]` in fp32: the negative log-likelihood of each target id, from `[tokens, width]` hidden states.

    `output_layer` gives the logits of some rows. The backward pass calls it again, so it must have no dropout.
    """

    def of_block(rows: Tensor, ids: Tensor) -> Tensor:
        return nn.functional.cross_entropy(output_layer(rows).float(), ids, reduction="none")

    def recomputed(rows: Tensor, ids: Tensor) -> Tensor:
        return checkpoint(of_block, rows, ids, use_reentrant=False, preserve_rng_state=False)

    # The last block keeps its logits, since the backward pass starts with it.
    *others, last = zip(hidden.split(BLOCK_TOKENS), targets.split(BLOCK_TOKENS), strict=True)
    run = recomputed if torch.is_grad_enabled() else of_block
    return torch.cat([*(run(*block) for block in others), of_block(*last)])


def nll_by_example(nll: Ragged) -> dict[str, Tensor]:
    """The outputs `nll` and `tokens`: each row's sum, in fp64 and without a gradient, and its length."""
    values = nll.values.detach().double()
    return {"nll": values.new_zeros(len(nll)).index_add(0, nll.rows(), values), "tokens": nll.lengths}
