"""Maps each token of a shard to its example, sequence and position, and converts between packed and padded."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nlpmt.batch import Ragged
from nlpmt.kernels.sequences import Sequences


class Layout(Sequences):
    """The sequence lengths and offsets of one shard. They are computed on the host, to avoid GPU syncs."""

    def __init__(self, sequence_lengths: Ragged, device: torch.device, packed: bool, cls_only: bool = False) -> None:
        super().__init__(sequence_lengths.values.numpy(), device)
        self.sequences_per_example: np.ndarray = sequence_lengths.lengths.numpy()
        self.packed = packed
        self.cls_only = cls_only  # the last layer gives only each sequence's first token

    @cached_property
    def first_sequences(self) -> np.ndarray:
        """The index of each example's first sequence."""
        return self.sequences_per_example.cumsum() - self.sequences_per_example

    @cached_property
    def mask(self) -> Tensor:
        """`[sequences, longest]`, true at tokens and false at padding."""
        return torch.arange(self.longest, device=self.device) < self.tensor(self.lengths[:, None])

    @cached_property
    def _padded_indices(self) -> Tensor:
        return self.tensor(np.repeat(np.arange(len(self.lengths)) * self.longest, self.lengths) + self.positions)

    def pad(self, values: Tensor, fill: float = 0) -> Tensor:
        """`[tokens, ...]` to `[sequences, longest, ...]`."""
        blank = values.new_full((len(self.lengths) * self.longest, *values.shape[1:]), fill)
        return blank.index_copy(0, self._padded_indices, values).unflatten(0, (len(self.lengths), self.longest))

    def unpad(self, values: Tensor) -> Tensor:
        """`[sequences, longest, ...]` to `[tokens, ...]`."""
        return values.flatten(0, 1).index_select(0, self._padded_indices)
