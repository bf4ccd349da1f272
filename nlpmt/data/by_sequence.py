"""Treats each sequence as an example, for the tasks whose sequences are scored apart: the windows of a long text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from nlpmt.batch import Batch, Outputs, Ragged, take
from nlpmt.data.dataset import Dataset, Split

_PER_TOKEN = ("input_ids", "token_type_ids")


def by_sequence(batch: Batch) -> Batch:
    """A row for each sequence. Any `Ragged` of the task's has an entry for each; its other columns are repeated."""
    lengths: Ragged = batch["sequence_lengths"]
    ragged = {name: column.values for name, column in batch.items() if isinstance(column, Ragged)}
    repeated = take({name: column for name, column in batch.items() if name not in ragged}, lengths.rows().numpy())
    ones = torch.ones_like(lengths.values)
    return {**repeated} | {
        name: Ragged(own, lengths.values if name in _PER_TOKEN else ones) for name, own in ragged.items()
    }


def summed_by_example(outputs: Outputs, batch: Batch) -> Outputs:
    """From the outputs for `by_sequence(batch)`, which are numbers, to those for the batch."""
    lengths: Ragged = batch["sequence_lengths"]
    return {name: own.new_zeros(len(lengths)).index_add(0, lengths.rows(), own) for name, own in outputs.items()}


class SequenceSplit(Split):
    """The sequences of a dataset, in order. A fraction of it keeps or drops all those of an example."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._counts = data, data.ragged("sequence_lengths").lengths.numpy()
        self._ends = self._counts.cumsum()

    def __len__(self) -> int:
        return int(self._ends[-1])

    @property
    def mean_tokens(self) -> float:
        return self._data.summary.tokens / len(self)

    def batch(self, positions: Sequence[int] | np.ndarray) -> Batch:
        """The sequences at these positions, in that order."""
        positions = np.array(positions, np.int64)
        examples, owners = np.unique(self._ends.searchsorted(positions, "right"), return_inverse=True)
        rows = positions - (self._ends[examples] - self._counts[examples].cumsum())[owners]
        found: dict[str, Any] = {**take(by_sequence(self._data.batch(examples)), rows)}
        return found | {"position": torch.from_numpy(positions)}

    def _hashes(self) -> np.ndarray:
        return self._data._hashes().repeat(self._counts)
