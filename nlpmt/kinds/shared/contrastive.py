"""What the losses with in-batch negatives share."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from nlpmt.hashing import stable_key
from nlpmt.metrics import Line, ReportSection

_SCORES_AT_ONCE = 1 << 20


def text_key(text: str) -> int:
    """Equal for duplicates: texts that differ at most in letter case and spacing."""
    return stable_key(" ".join(text.casefold().split()))


def summed_in_blocks(loss_of: Callable[[Tensor], Tensor], anchors: Tensor, candidates: int) -> Tensor:
    """The sum of `loss_of` some anchors at a time, so that the scores of all pairs are never held at once."""
    blocks = anchors.split(max(1, _SCORES_AT_ONCE // candidates))
    if len(blocks) == 1:
        return loss_of(anchors)
    return torch.stack([checkpoint(loss_of, block, use_reentrant=False) for block in blocks]).sum()


class Rankings(ReportSection):
    """A line's `rank` is that of its first right answer, or None if the search gave none. The error is 1 - 1 / rank."""

    error_is_confidence = False

    def error(self, line: Line) -> float:
        return 1 - 1 / line["rank"] if line["rank"] else 1.0
