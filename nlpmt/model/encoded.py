"""The encoder's output as a head receives it, which is the same for packed and padded batches."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nlpmt.batch import Ragged
from nlpmt.model.layout import Layout


@dataclass(frozen=True, eq=False)
class Encoded:
    """The hidden state of each token of a shard: `tokens` is `[tokens, width]`, sequence after sequence."""

    _vectors: Tensor
    layout: Layout

    @property
    def tokens(self) -> Tensor:
        """`[tokens, width]`."""
        if self.layout.cls_only:
            raise RuntimeError("The head promised in reads_only_first_tokens to read no other token.")
        return self._vectors

    def like(self, tokens: Tensor) -> "Encoded":
        """Other vectors for the same tokens, such as a projection."""
        return Encoded(tokens, self.layout)

    def pool(self, how: str) -> Tensor:
        """`[sequences, width]`: the `first` or `final` token of each sequence, or the `mean` or `max` of all."""
        layout = self.layout
        if how == "first":
            return self._vectors if layout.cls_only else self.tokens.index_select(0, layout.tensor(layout.starts))
        if how == "final":
            return self.tokens.index_select(0, layout.tensor(layout.starts + layout.lengths - 1))
        if how == "mean":
            return self.padded()[0].sum(1) / layout.tensor(layout.lengths[:, None])
        if how == "max":
            return self.padded(float("-inf"))[0].amax(1)
        raise ValueError(f"{how!r} is no way to pool: choose first, final, mean or max")

    def padded(self, fill: float = 0) -> tuple[Tensor, Tensor]:
        """`[sequences, longest, width]`, and a mask that is true at real tokens."""
        return self.layout.pad(self.tokens, fill), self.layout.mask

    def at(self, places: Ragged) -> Tensor:
        """The vectors of chosen tokens. `places` holds each example's token indices into its concatenated sequences."""
        firsts = self.layout.starts[self.layout.first_sequences].repeat(places.lengths.numpy())
        return self.tokens.index_select(0, places.values + self.layout.tensor(firsts))

    def by_example(self, per_sequence: Tensor) -> Ragged:
        """Group a tensor that has one row per sequence by example."""
        return Ragged(per_sequence, torch.from_numpy(self.layout.sequences_per_example))
