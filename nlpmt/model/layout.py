"""Maps each token of a shard to its example, sequence and position, and converts between packed and padded."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nlpmt.batch import Ragged, positions_within, send

# The fixed overhead of one more length group in attention, counted in query-key pairs.
GROUP_COST = 6000
GPU_GROUP_COST = 400_000  # an estimate, from the time that its kernels take to launch


class Layout:
    """The sequence lengths and offsets of one shard. They are computed on the host, to avoid GPU syncs."""

    def __init__(self, sequence_lengths: Ragged, device: torch.device, packed: bool, cls_only: bool = False) -> None:
        self.lengths: np.ndarray = sequence_lengths.values.numpy()
        self.sequences_per_example: np.ndarray = sequence_lengths.lengths.numpy()
        self.starts = self.lengths.cumsum() - self.lengths
        self.positions = positions_within(self.lengths)
        self.longest = int(self.lengths.max())
        self.device = device
        self.packed = packed
        self.cls_only = cls_only  # the last layer gives only each sequence's first token
        self.cache: dict[object, object] = {}  # indices and masks that all layers share

    def tensor(self, array: np.ndarray) -> Tensor:
        return send(torch.from_numpy(np.ascontiguousarray(array)), self.device)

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

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The sequences, grouped by length so that attention costs least. A padded batch is one group."""
        if not self.packed:
            return [np.arange(len(self.lengths))]
        order = np.argsort(self.lengths, kind="stable")
        sizes, counts = np.unique(self.lengths, return_counts=True)
        bounds = np.concatenate([[0], counts.cumsum()])
        cost, previous = np.zeros(len(bounds)), np.zeros(len(bounds), int)
        overhead = GROUP_COST if self.device.type == "cpu" else GPU_GROUP_COST
        for end, size in enumerate(sizes, 1):
            options = cost[:end] + (bounds[end] - bounds[:end]) * size**2 + overhead
            previous[end] = options.argmin()
            cost[end] = options[previous[end]]
        groups, end = [], len(sizes)
        while end:
            groups.append(order[bounds[previous[end]] : bounds[end]])
            end = previous[end]
        return groups
