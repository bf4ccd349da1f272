"""Batches and head outputs, as columns with one row per example, and functions to split, move and join them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Ragged:
    """Rows of unequal length, stored end to end: row i has the next `lengths[i]` entries of `values`.

    `len` counts the rows, iterating gives a tensor for each, and a slice gives a `Ragged` of some. `lengths` stays on
    the CPU wherever `values` goes.
    """

    values: Tensor
    lengths: Tensor

    def __post_init__(self) -> None:
        if int(self.lengths.sum()) != len(self.values):
            raise ValueError(f"the lengths add up to {int(self.lengths.sum())}, for {len(self.values)} values")

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.values.split(self.lengths.tolist()))

    def __getitem__(self, rows: slice) -> "Ragged":
        start, stop, step = rows.indices(len(self))
        if step != 1:
            return self.take(np.arange(start, stop, step))
        first, lengths = int(self.lengths[:start].sum()), self.lengths[start:stop]
        return Ragged(self.values[first : first + int(lengths.sum())], lengths)

    def take(self, rows: np.ndarray) -> "Ragged":
        """These rows, in this order."""
        every = self.lengths.numpy()
        indices = np.repeat((every.cumsum() - every)[rows], every[rows]) + positions_within(every[rows])
        return Ragged(self.values[torch.from_numpy(indices)], self.lengths[torch.from_numpy(rows)])

    def like(self, values: Tensor) -> "Ragged":
        """Other values, cut into the same rows."""
        return Ragged(values, self.lengths)

    def to(self, device: torch.device | str) -> "Ragged":
        """The same rows, with their values on the device."""
        return self.like(send(self.values, device))

    def detach(self) -> "Ragged":
        """The same rows, without gradient history."""
        return self.like(self.values.detach())

    def tolist(self) -> list[list[Any]]:
        """A Python list for each row."""
        return [row.tolist() for row in self]

    def rows(self) -> Tensor:
        """The row of each value, on the values' device."""
        return send(torch.repeat_interleave(self.lengths), self.values.device)

    def padded(self, fill: float = 0) -> Tensor:
        """`[rows, longest, ...]`, with `fill` after the end of each row."""
        return torch.nn.utils.rnn.pad_sequence(list(self), batch_first=True, padding_value=fill)


Batch = Mapping[str, Any]
"""Named columns: a tensor, a `Ragged` or a list, each with one row per example.

`input_ids` and `token_type_ids` hold an example's sequences end to end, `sequence_lengths` says where to cut them,
and `position` is the example's place in its split. The lists `idx`, `examples` and `info` never reach the model.
"""

Outputs = Mapping[str, Any]
"""What a head gives for each example: tensors and `Ragged`s whose rows are those of the batch."""

HOST_COLUMNS = ("sequence_lengths", "position")  # control flow reads them, so they stay on the CPU to avoid a sync
OWN_SEQUENCES = " sequences"  # after a head's name, a column of a joint batch that stays there too


class HeadOutput(NamedTuple):
    """A summed loss, the number of items summed, and per-example outputs. Without labels, both numbers are 0."""

    loss_sum: Tensor | float
    loss_count: Tensor | float
    outputs: Outputs


def size(batch: Batch) -> int:
    """The number of examples."""
    return len(batch["position"])


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of several runs: lengths 2 and 3 give 0 1 0 1 2."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def cut(batch: Batch, parts: int) -> list[Batch]:
    """Split into consecutive shards with about equal numbers of tokens. With too few examples, some are empty."""
    bounds = _even_bounds(batch["input_ids"].lengths.numpy(), parts)
    return [{name: column[bounds[i] : bounds[i + 1]] for name, column in batch.items()} for i in range(parts)]


def cut_by_length(batch: Batch, parts: int) -> list[np.ndarray]:
    """The row indices of at most `parts` non-empty shards with about equal numbers of tokens, longest examples first.

    This split fixes the bits of a run with `shards`, so it depends only on the lengths, and must never change.
    """
    tokens = batch["input_ids"].lengths.numpy()
    order = np.argsort(-tokens, kind="stable")
    return [rows for rows in np.split(order, _even_bounds(tokens[order], parts)[1:-1]) if len(rows)]


def _even_bounds(tokens: np.ndarray, parts: int) -> list[int]:
    middles = tokens.cumsum() - tokens / 2
    return np.searchsorted(middles, np.linspace(0, tokens.sum(), parts + 1)).tolist()


def take(columns: Batch, rows: np.ndarray) -> Batch:
    """These rows of a batch or of outputs, in this order."""

    def taken(column: Any) -> Any:
        if isinstance(column, Ragged):
            return column.take(rows)
        return column[torch.from_numpy(rows)] if isinstance(column, Tensor) else [column[row] for row in rows]

    return {name: taken(column) for name, column in columns.items()}


def send(tensor: Tensor, device: torch.device | str) -> Tensor:
    """`Tensor.to`, but a copy to a GPU is non-blocking, from pinned memory."""
    if tensor.is_cpu and not tensor.requires_grad and torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def model_inputs(batch: Batch, device: torch.device) -> Batch:
    """The batch's tensors, on the device."""

    def placed(column: Tensor | Ragged) -> Tensor | Ragged:
        return column.to(device) if isinstance(column, Ragged) else send(column, device)

    tensors = {name: column for name, column in batch.items() if isinstance(column, Tensor | Ragged)}
    stay = {name for name in tensors if name in HOST_COLUMNS or name.endswith(OWN_SEQUENCES)}
    return {name: column if name in stay else placed(column) for name, column in tensors.items()}


def on_host(result: HeadOutput) -> HeadOutput:
    """A result with plain numbers and detached CPU tensors."""
    outputs = {name: column.to("cpu") for name, column in detached(result.outputs).items()}
    return HeadOutput(_number(result.loss_sum), _number(result.loss_count), outputs)


def detached(outputs: Outputs) -> Outputs:
    """The same outputs, detached from the autograd graph."""
    return {name: column.detach() for name, column in outputs.items()}


def _number(value: Tensor | float) -> float:
    return float(value.detach() if isinstance(value, Tensor) else value)


def gather(results: Sequence[HeadOutput]) -> HeadOutput:
    """Sum the losses and concatenate the outputs of consecutive shards. They must be on the host."""
    filled = [result.outputs for result in results if result.outputs]
    return HeadOutput(
        sum(result.loss_sum for result in results),
        sum(result.loss_count for result in results),
        {name: _concatenate(name, filled) for name in dict.fromkeys(chain(*filled))},
    )


def concatenate(batches: Sequence[Batch]) -> Batch:
    """The tensors of consecutive batches, as one."""
    names = (name for name, column in batches[0].items() if isinstance(column, Tensor | Ragged))
    return {name: _concatenate(name, batches) for name in names}


def values_of(column: Tensor | Ragged) -> Tensor:
    return column.values if isinstance(column, Ragged) else column


def _concatenate(name: str, shards: Sequence[Outputs]) -> Tensor | Ragged:
    columns = [outputs[name] for outputs in shards if name in outputs]
    if not isinstance(columns[0], Ragged):
        return torch.cat([outputs[name] for outputs in shards])

    def lengths(outputs: Outputs) -> Tensor:
        """Of several heads, one may have no example in a shard."""
        rows = len(next(iter(outputs.values())))
        return outputs[name].lengths if name in outputs else columns[0].lengths.new_zeros(rows)

    return Ragged(torch.cat([part.values for part in columns]), torch.cat([*map(lengths, shards)]))
