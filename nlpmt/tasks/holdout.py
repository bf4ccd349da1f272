"""Chooses the examples of a training file that are held out for validation: a stratified split by groups."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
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
    gathered: dict[object, _Group] = {}
    for position, (draw, name, labels) in enumerate(candidates):
        group = gathered.setdefault(position if name is None else (name,), _Group(draw))
        group.positions.append(position)
        group.labels |= labels
    groups = sorted(gathered.values(), key=lambda group: group.draw)
    left = Counter(label for group in groups for label in group.labels)
    strata = defaultdict(list)
    for group in groups:
        strata[min(((left[label], label) for label in group.labels), default=(0, ""))].append(group)

    def can_spare(group: _Group) -> bool:
        return len(chosen) + 1 < len(groups) and all(left[label] > 1 for label in group.labels)

    chosen: list[_Group] = []
    owed = 0.0  # carried from one stratum to the next, so that their roundings cancel
    for _, members in sorted(strata.items()):
        owed += share * sum(len(group.positions) for group in members)
        for group in members:
            if owed >= len(group.positions) / 2 and can_spare(group):
                chosen.append(group)
                owed -= len(group.positions)
                left.subtract(group.labels)
    chosen = chosen or list(filter(can_spare, groups))[:1]
    return {position for group in chosen for position in group.positions}
