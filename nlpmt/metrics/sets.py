"""Scores where the gold and the prediction of an example are sets."""

from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from typing import Any

import numpy as np

from nlpmt.metrics.base import Metric, Tally, from_statistics
from nlpmt.metrics.classes import ACCURACY
from nlpmt.metrics.sufficient_stats import Statistics, by_class, class_counts, from_columns

_LARGEST_PLAIN_SET = 64


class PackedSet(Set[int]):
    """A set of label ids as the bits of a number. An untrained head predicts half of all labels for each example."""

    __slots__ = ("bits",)

    def __init__(self, bits: int) -> None:
        self.bits = bits

    @classmethod
    def _from_iterable(cls, members: Iterable[Any]) -> set[Any]:
        return set(members)

    def __contains__(self, label: object) -> bool:
        return isinstance(label, int) and label >= 0 and bool(self.bits >> label & 1)

    def __iter__(self) -> Iterator[int]:
        return iter(self.members().tolist())

    def __len__(self) -> int:
        return self.bits.bit_count()

    def members(self) -> np.ndarray:
        packed = np.frombuffer(self.bits.to_bytes(self.bits.bit_length() // 8 + 1, "little"), np.uint8)
        return np.flatnonzero(np.unpackbits(packed, bitorder="little")).astype(np.int32)


def label_set(flags: np.ndarray) -> Set[int]:
    """The positions of the flags that are set: as a plain set, unless there are very many."""
    if len(members := np.flatnonzero(flags)) <= _LARGEST_PLAIN_SET:
        return set(members.tolist())
    return PackedSet(int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little"))


def sides(tally: Tally, suffix: str = "") -> tuple[Sequence[Set[Hashable]], ...]:
    """The true positives, the gold and the predictions."""
    gold, predicted = tally[f"gold{suffix}"], tally[f"predicted{suffix}"]
    return [wanted & found for wanted, found in zip(gold, predicted, strict=True)], gold, predicted


def micro_average(ratio: str, suffix: str = "") -> Metric:
    """Precision, recall or F1 over the members of all the sets together. `suffix` ends the names of the columns."""
    return from_statistics(lambda tally: from_columns(ratio, *(list(map(len, side)) for side in sides(tally, suffix))))


def set_metrics(label_count: int) -> dict[str, Metric]:
    """For sets of label ids. A label that is neither gold nor predicted adds 0 to the macro average."""

    def counts(tally: Tally) -> Statistics:
        parts = [
            (np.repeat(np.arange(len(side)), list(map(len, side))), np.concatenate(list(map(_members, side))))
            for side in sides(tally)
        ]
        return class_counts("f1", parts, len(tally["gold"]), label_count)

    def macro_f1(tally: Tally) -> float:
        sums = np.zeros((3, label_count))
        for own, side in zip(sums, sides(tally), strict=True):
            for labels in side:
                own[_members(labels)] += 1
        return sum(by_class("f1", sums.reshape(1, -1))[0].tolist()) / label_count

    return {
        "micro_f1": micro_average("f1"),
        "macro_f1": Metric(macro_f1, statistics=counts),
        "em": ACCURACY,
        "precision": micro_average("precision"),
        "recall": micro_average("recall"),
    }


def _members(labels: Set[Any]) -> np.ndarray:
    return labels.members() if isinstance(labels, PackedSet) else np.fromiter(labels, np.int32)
