"""One split of several heads, whose datasets each hold the rows that have its label."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from nlpmt.batch import Batch
from nlpmt.data.dataset import ROW, Dataset, Split
from nlpmt.joint_batch import join


class JointDataset(Split):
    """The rows that any head has, in the file's order."""

    def __init__(self, members: Mapping[str, Dataset], by_row: bool = True) -> None:
        """Unless they are matched `by_row`, all have the same examples."""
        self.members = members
        rows = {name: data.column(ROW) if by_row else np.arange(len(data)) for name, data in members.items()}
        every = reduce(np.union1d, rows.values())
        self._length = len(every)
        self._positions = {name: every.searchsorted(own) for name, own in rows.items()}  # of a head's examples, here

    def __len__(self) -> int:
        return self._length

    @property
    def mean_tokens(self) -> float:
        return max(data.mean_tokens for data in self.members.values())

    def batch(self, positions: Sequence[int] | np.ndarray) -> Batch:
        """A joint batch of the examples at these positions, in that order."""
        positions, batches = np.array(positions, np.int64), {}
        for name, own in self._positions.items():
            places = own.searchsorted(positions).clip(max=len(own) - 1)
            if (present := own[places] == positions).any():
                batches[name] = present, self.members[name].batch(places[present])
        return join(batches, positions)

    def sample(self, each: int) -> np.ndarray:
        """The positions of about `each` examples of each head, from all over the split."""
        return reduce(np.union1d, (own[:: 1 + len(own) // each] for own in self._positions.values()))

    def limited(self, limit: int | None, spread: bool) -> np.ndarray:
        """At least `limit` examples of each head that has them, however seldom it is labelled."""
        hashes, last = self._hashes(), []
        for own in self._positions.values():
            if limit is None or limit >= len(own):
                last.append(own)
            else:
                last.append(own[hashes[own] <= np.sort(hashes[own])[limit - 1]] if spread else own[:limit])
        return reduce(np.union1d, last)

    def _hashes(self) -> np.ndarray:
        hashes = np.zeros(len(self), np.uint64)
        for name, own in self._positions.items():
            hashes[own] = self.members[name]._hashes()
        return hashes
