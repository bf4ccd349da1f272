"""Keyed dropout masks: each entry is a hash of its row's key and its column's key.

Stored runs resume with these very bits, so the hash must never change.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlpmt.hashing import child_keys, stable_key

LEVELS = 1 << 16  # each random number has 16 bits, so one 64-bit hash gives four
MULTIPLIER = 0x2545F4914F6CDD1D


class KeyedMask(NamedTuple):
    """All that is needed to draw a dropout mask, in the forward pass and again in the backward pass."""

    rows: Tensor  # int64, one key for each row
    place: str  # the column keys follow from it
    rate: float  # below 1

    @property
    def threshold(self) -> int:
        """An entry is kept if its random number, as a signed 16-bit integer, is at least this."""
        return self._dropped_levels - LEVELS // 2

    @property
    def scale(self) -> float:
        """The factor on the kept entries, which preserves the mean."""
        return LEVELS / (LEVELS - self._dropped_levels)

    @property
    def _dropped_levels(self) -> int:
        return min(round(self.rate * LEVELS), LEVELS - 1)

    def columns(self, width: int) -> Tensor:
        """int64 keys, each for four columns, for at least `width` columns. They stay on the device."""
        return _column_keys(self.place, 1 << (-(-width // 4) - 1).bit_length(), self.rows.device)


@lru_cache(maxsize=4096)
def _column_keys(place: str, count: int, device: torch.device) -> Tensor:
    keys = child_keys(stable_key(place), np.arange(count)) | np.uint64(1)
    return torch.from_numpy(keys.view(np.int64)).to(device)


def keep_mask(rows: Tensor, place: str, width: int, rate: float, first: int = 0) -> Tensor:
    """`[*rows.shape, width - first]` of 16-bit integers, from column `first`: 0 at the given rate, and otherwise 1."""
    mask = KeyedMask(rows, place, rate)
    bits = rows.unsqueeze(-1) * mask.columns(width)[first // 4 : -(-width // 4)]
    bits ^= bits >> 32
    bits *= MULTIPLIER
    return bits.view(torch.int16).ge_(mask.threshold)[..., first % 4 : first % 4 + width - first]
