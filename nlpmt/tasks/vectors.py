"""The vectors of a split's texts, from which a kind that compares texts makes its outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from nlpmt.batch import Ragged
from nlpmt.data import Example
from nlpmt.data.dataset import Dataset

VECTORS = "vectors"  # the output of a head that embeds: a `Ragged` with a vector for each sequence
PREFIX_LENGTHS = "prefix_lengths"  # an optional tensor: for each sequence, how many of its first tokens are not pooled


@dataclass(frozen=True, eq=False)
class SplitVectors:
    """Equal sequences share one row of `vectors`."""

    data: Dataset
    positions: np.ndarray
    vectors: Tensor
    rows: Ragged  # for each example, the row of each of its sequences

    def of_sequences(self) -> Ragged:
        """As the head would give them for all the examples at once."""
        return self.rows.like(self.vectors[self.rows.values])

    def column(self, name: str) -> np.ndarray:
        return self.data.column(name)[self.positions]

    def examples(self) -> Iterator[Example]:
        return self.data.examples(self.positions)

    @cached_property
    def ids(self) -> list[str]:
        return [str(example.idx) for example in self.examples()]
