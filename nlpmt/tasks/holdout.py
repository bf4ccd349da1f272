"""Chooses the examples of a training file that are held out for validation: stratified splits and folds, by groups."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple


class Candidate(NamedTuple):
    draw: int  # a hash that decides the order of choice
    group: object  # examples with the same one stay together; None for an example that stands alone
    labels: frozenset[str]


@dataclass
class _Group:
    draw: int
    positions: list[int] = field(default_factory=list)
    labels: frozenset[str] = frozenset()


def held_out(candidates: Iterable[Candidate], share: float) -> set[int]:
    """The positions of about `share` of the examples, and of each label's. Every label keeps an example in training.

    An example with several labels counts for the rarest.
    """
    groups = _groups(candidates)
    left = Counter(label for group in groups for label in group.labels)
    strata = _strata(groups)

    def can_spare(group: _Group) -> bool:
        return len(chosen) + 1 < len(groups) and all(left[label] > 1 for label in group.labels)

    chosen: list[_Group] = []
    owed = 0.0  # carried from one stratum to the next, so that their roundings cancel
    for members in strata:
        owed += share * sum(len(group.positions) for group in members)
        for group in members:
            if owed >= len(group.positions) / 2 and can_spare(group):
                chosen.append(group)
                owed -= len(group.positions)
                left.subtract(group.labels)
    chosen = chosen or list(filter(can_spare, groups))[:1]
    return {position for group in chosen for position in group.positions}


def into_folds(candidates: Iterable[Candidate], folds: int) -> list[set[int]]:
    """The positions of each fold's examples. Each has about the same share of every label, and may be empty."""
    groups = _groups(candidates)
    if len(groups) < folds:
        return [set()]
    parts: list[set[int]] = [set() for _ in range(folds)]
    for members in _strata(groups):
        # For each fold: its examples in this stratum, and in all.
        heap = sorted((0, len(part), fold) for fold, part in enumerate(parts))
        for size, run in groupby(sorted(members, key=lambda group: -len(group.positions)), lambda g: len(g.positions)):
            alike, emptiest = list(run), []
            for _ in alike:
                own, total, fold = heap[0]
                heapq.heapreplace(heap, (own + size, total + size, fold))
                emptiest.append(fold)
            # Sorted, so that copies of an example, which have one draw, stay together.
            for group, fold in zip(alike, sorted(emptiest), strict=True):
                parts[fold].update(group.positions)
    return parts


def stratified_by_all(candidates: Iterable[Candidate], shares: Sequence[float], first_has_all: bool) -> list[set[int]]:
    """The positions in each part, which gets its share of every label at once, as nearly as a greedy choice can.

    Rare labels are placed first and count most. With `first_has_all`, the first part keeps an example of each.
    """
    groups = _groups(candidates)
    counts = Counter(label for group in groups for label in group.labels)
    unplaced, owed = counts.copy(), {label: [0.0] * len(shares) for label in counts}
    parts: list[set[int]] = [set() for _ in shares]
    for group in sorted(groups, key=lambda own: (min(map(counts.__getitem__, own.labels)), -len(own.positions))):
        labels, size, need = sorted(group.labels), len(group.positions), [0.0] * len(shares)
        for label in labels:
            for part, share in enumerate(shares):
                owed[label][part] += share * size
                need[part] += owed[label][part] / counts[label]
        is_last = first_has_all and any(unplaced[label] == 1 for label in labels)
        chosen = 0 if is_last else need.index(max(need))
        parts[chosen].update(group.positions)
        for label in labels:
            owed[label][chosen] -= size
            unplaced[label] = unplaced[label] - 1 if chosen else 0  # 0 once the first part has one
    return parts


def _groups(candidates: Iterable[Candidate]) -> list[_Group]:
    gathered: dict[object, _Group] = {}
    for position, (draw, name, labels) in enumerate(candidates):
        group = gathered.setdefault(position if name is None else (name,), _Group(draw))
        group.positions.append(position)
        group.labels |= labels
    return sorted(gathered.values(), key=lambda group: group.draw)


def _strata(groups: Sequence[_Group]) -> list[list[_Group]]:
    """The groups by their rarest label, and the rarest stratum first."""
    counts = Counter(label for group in groups for label in group.labels)
    strata = defaultdict(list)
    for group in groups:
        strata[min(((counts[label], label) for label in group.labels), default=(0, ""))].append(group)
    return [members for _, members in sorted(strata.items())]
