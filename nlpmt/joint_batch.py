"""Joins the batches of several heads on the same examples into one, and takes it and its outputs apart again.

A joint batch has each example's distinct token sequences once. Beside them are the heads' own columns, each with an
empty row wherever its head lacks the example, so a strategy cuts and gathers it like any other batch.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpmt.batch import OWN_SEQUENCES, Batch, HeadOutput, Outputs, Ragged, positions_within, send, size

LOSSES = "losses"
"""The output `[examples, heads, 2]`. A shard's first row has each head's loss sum and count, and the others zeros."""

_PER_TOKEN = ("input_ids", "token_type_ids")
_SHARED = (*_PER_TOKEN, "sequence_lengths", "position")
_OF_TENSOR, _AS_IT_IS = " tensor ", " column "  # between a head's name, which has no spaces, and its column's


def join(batches: Mapping[str, tuple[np.ndarray, Batch]], positions: np.ndarray) -> Batch:
    """For each head: a mask of the examples that it has, and its batch of those. Every example has some head."""
    distinct: list[dict[tuple[bytes, ...], int]] = [{} for _ in positions]
    joint: dict[str, Any] = {"position": torch.from_numpy(positions), "idx": [None] * len(positions)}
    for head, (present, own) in batches.items():
        lengths, tokens = own["sequence_lengths"], [own[name].values.numpy() for name in _PER_TOKEN]
        rows, sizes, numbers = np.flatnonzero(present), lengths.values.tolist(), []
        for row, end, length in zip(rows.repeat(lengths.lengths.numpy()), accumulate(sizes), sizes, strict=True):
            sequence = tuple(column[end - length : end].tobytes() for column in tokens)
            numbers.append(distinct[row].setdefault(sequence, len(distinct[row])))
        joint[head + OWN_SEQUENCES] = Ragged(torch.tensor(numbers), _filled(lengths.lengths, present))
        joint |= spread({name: column for name, column in own.items() if name not in _SHARED}, head, present)
        for row, idx in zip(rows, own["idx"], strict=True):
            joint["idx"][row] = idx
    sizes_by_example = [[len(ids) // np.int64().nbytes for ids, _ in own] for own in distinct]
    tokens_by_example = torch.tensor(list(map(sum, sizes_by_example)))
    for name, parts in zip(_PER_TOKEN, zip(*chain(*distinct), strict=True), strict=True):
        joint[name] = Ragged(torch.frombuffer(bytearray().join(parts), dtype=torch.int64), tokens_by_example)
    joint["sequence_lengths"] = Ragged(torch.tensor([*chain(*sizes_by_example)]), torch.tensor([*map(len, distinct)]))
    return joint


def spread(columns: Batch, head: str, present: np.ndarray) -> dict[str, Any]:
    """A head's columns or outputs, as those of a joint batch."""
    found: dict[str, Any] = {}
    for name, column in columns.items():
        if isinstance(column, Tensor):
            found[head + _OF_TENSOR + name] = Ragged(column, torch.from_numpy(present.astype(np.int64)))
        elif isinstance(column, Ragged):
            found[head + _AS_IT_IS + name] = Ragged(column.values, _filled(column.lengths, present))
        else:
            items = iter(column)
            found[head + _AS_IT_IS + name] = [next(items) if has else None for has in present]
    return found


def _filled(lengths: Tensor, present: np.ndarray) -> Tensor:
    filled = np.zeros(len(present), np.int64)
    filled[present] = lengths.numpy()
    return torch.from_numpy(filled)


def rows_of(batch: Batch, head: str) -> np.ndarray:
    """A mask of the examples that the head has."""
    if (own := batch.get(head + OWN_SEQUENCES)) is None:
        return np.zeros(size(batch), bool)
    return own.lengths.numpy() > 0


class HeadView:
    """A head's share of a joint batch, of which it must have some example.

    `batch` is as the head would have it alone. `sequences` and `tokens` are the indices of its own among all, or None
    where it reads all.
    """

    def __init__(self, joint: Batch, head: str) -> None:
        self.head, self.present = head, rows_of(joint, head)
        self.sequences: Tensor | None = None
        self.tokens: Tensor | None = None
        own, every = joint[head + OWN_SEQUENCES], joint["sequence_lengths"]
        counts, sizes = every.lengths.numpy(), every.values.numpy()
        sequences = (counts.cumsum() - counts).repeat(own.lengths.numpy()) + own.values.numpy()
        shared = {name: joint[name] for name in _SHARED}
        if not np.array_equal(sequences, np.arange(len(sizes))):
            kept, device = sizes[sequences], joint["input_ids"].values.device
            tokens = (sizes.cumsum() - sizes)[sequences].repeat(kept) + positions_within(kept)
            self.sequences, self.tokens = (send(torch.from_numpy(places), device) for places in (sequences, tokens))
            counts = own.lengths.numpy()[self.present]
            by_example = torch.from_numpy(np.add.reduceat(kept, counts.cumsum() - counts))
            shared = {name: Ragged(joint[name].values.index_select(0, self.tokens), by_example) for name in _PER_TOKEN}
            shared["sequence_lengths"] = Ragged(torch.from_numpy(kept), torch.from_numpy(counts))
            shared["position"] = torch.from_numpy(joint["position"].numpy()[self.present])
        self.batch = shared | self.own(joint)

    def own(self, columns: Batch | Outputs) -> dict[str, Any]:
        """The inverse of `spread`."""
        found: dict[str, Any] = {}
        of_tensor, as_it_is = self.head + _OF_TENSOR, self.head + _AS_IT_IS
        for name, column in columns.items():
            if name.startswith(of_tensor):
                found[name.removeprefix(of_tensor)] = column.values
            elif name.startswith(as_it_is) and isinstance(column, Ragged):
                lengths = torch.from_numpy(column.lengths.numpy()[self.present])
                found[name.removeprefix(as_it_is)] = Ragged(column.values, lengths)
            elif name.startswith(as_it_is):
                found[name.removeprefix(as_it_is)] = list(compress(column, self.present))
        return found


def by_head(batch: Batch, outputs: Outputs, heads: Sequence[str]) -> dict[str, tuple[Batch, HeadOutput]]:
    """The batch and the result of each head that has examples here. `heads` are those that gave the outputs."""
    found: dict[str, tuple[Batch, HeadOutput]] = {}
    for head, (loss_sum, count) in zip(heads, outputs[LOSSES].numpy().sum(0).tolist(), strict=True):
        if rows_of(batch, head).any():
            view = HeadView(batch, head)
            found[head] = view.batch, HeadOutput(loss_sum, count, view.own(outputs))
    return found
