"""Exact nearest-neighbour search, in blocks whose size changes no result."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

_CANDIDATES_AT_ONCE = {"cpu": 2048, "cuda": 16384}
_SCORES_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 24}
_PLACES = (1 << 32) - 1
_NEVER = torch.iinfo(torch.int64).min


class Rows(NamedTuple):
    """Some rows of a matrix, without a copy of them."""

    vectors: Tensor
    chosen: Tensor


class Found(NamedTuple):
    """For some queries, best first. Where the candidates run out, the place is -1."""

    queries: slice
    scores: Tensor
    places: Tensor


def nearest(
    queries: Rows,
    candidates: Rows,
    depth: int,
    comparable: Callable[[Tensor], Tensor],
    device: torch.device,
    excluded: Tensor | None = None,
) -> Iterator[Found]:
    """The best `depth` candidates of each query, but for its place in `excluded`. Of equal ones, the earlier is first.

    Scores are summed in float64 and then rounded, so that equal vectors tie wherever they stand in a block.
    """

    def block(rows: Rows, part: slice) -> Tensor:
        return comparable(rows.vectors[rows.chosen[part]].to(device, torch.float64))

    count, width = len(candidates.chosen), _CANDIDATES_AT_ONCE[device.type]
    depth = min(depth, count)
    width = max(width, depth)
    height = max(1, _SCORES_AT_ONCE[device.type] // width)
    for part in (slice(start, start + height) for start in range(0, len(queries.chosen), height)):
        asking = block(queries, part)
        best = torch.empty(len(asking), 0, dtype=torch.int64, device=device)
        for start in range(0, count, width):
            places = torch.arange(start, min(start + width, count), device=device)
            scores = (asking @ block(candidates, slice(start, start + width)).T).float() + 0.0  # no negative zero
            keys = _ordered(scores.view(torch.int32)).long() << 32 | _PLACES - places
            if excluded is not None:
                keys.masked_fill_(places == excluded[part, None].to(device), _NEVER)
            best = torch.cat([best, keys], 1).topk(depth).values
        best = best.cpu()
        found = (_PLACES - (best & _PLACES)).masked_fill(best == _NEVER, -1)
        yield Found(part, _ordered((best >> 32).int()).view(torch.float32), found)


def _ordered(bits: Tensor) -> Tensor:
    """From the bits of floats to integers in the same order, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
