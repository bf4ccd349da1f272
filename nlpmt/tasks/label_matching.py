"""Matches a task's labels to those of a head that was trained elsewhere."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nlpmt.errors import printable
from nlpmt.tasks.labels import find_label

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_UNNAMED = re.compile(r"LABEL_(\d+)")  # as transformers calls a class that was given no name
_LISTED = 12


class NoMatch(Exception):
    """The message is the reason."""


@dataclass(frozen=True)
class LabelMatch:
    """The task's `labels` from now on, and for each its row among the head's, which calls them `theirs`."""

    labels: tuple[str, ...]
    rows: tuple[int, ...]
    theirs: tuple[str, ...]
    by_position: bool = False
    added: tuple[str, ...] = ()
    """Those that only the head had."""

    @property
    def is_guess(self) -> bool:
        """Numbers have an order, but nothing shows that a task's names are in the order of a head's numbers."""
        return self.by_position and not _are_numbers(self.labels)

    def __str__(self) -> str:
        pairs = zip(self.labels, (self.theirs[row] for row in self.rows), strict=True)
        shown = listed([own if own == other else f"{own} = {other}" for own, other in pairs])
        added = f" Only the head has {listed(self.added)}, which it can still predict." if self.added else ""
        return f"Labels matched by {'position' if self.by_position else 'name'}: {shown}.{added}"


def match_labels(own: Sequence[str], theirs: Sequence[str], fixed: bool) -> LabelMatch:
    """By name, or else by position where a side has only numbers. Unless `fixed`, `own` may be some of `theirs`."""
    names = tuple(theirs)
    if all(unnamed := [_UNNAMED.fullmatch(name) for name in theirs]):
        names = tuple(number[1] for number in unnamed if number)
    found = [find_label(names, label) for label in own]
    spelt = {row: label for row, label in zip(found, own, strict=True) if row is not None}
    if len(spelt) == len(own) == len(names):
        return LabelMatch(tuple(own), tuple(spelt), tuple(theirs))
    may_count_from_1 = names != tuple(theirs) and bool(own) and 0 not in spelt
    if len(spelt) == len(own) and not (fixed or may_count_from_1) and len(set(names)) == len(names):
        labels = tuple(spelt.get(row, name) for row, name in enumerate(names))
        added = tuple(name for row, name in enumerate(names) if row not in spelt)
        return LabelMatch(labels, tuple(range(len(names))), tuple(theirs), added=added)
    if len(own) == len(names) and (_are_numbers(own) or _are_numbers(names)):
        rows = dict(zip(_in_order(own), _in_order(names), strict=True))
        return LabelMatch(tuple(own), tuple(rows[i] for i in range(len(own))), tuple(theirs), by_position=True)
    sides = f"the task has the labels {listed(own)}, and the head {listed(theirs)}"
    if len(spelt) == len(own) or _are_numbers(own) or _are_numbers(names):
        raise NoMatch(f"{sides}: {len(own):,} against {len(names):,}")
    lacking = [label for label, row in zip(own, found, strict=True) if row is None or spelt[row] != label]
    raise NoMatch(f"{sides}, with no match for {lacking[0]!r}")


def _are_numbers(labels: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, labels))


def _in_order(labels: Sequence[str]) -> list[int]:
    """Their positions: of numbers by value, and of names as they stand."""
    positions = range(len(labels))
    return sorted(positions, key=lambda i: float(labels[i])) if _are_numbers(labels) else list(positions)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if names[_LISTED:] else ""
    return printable(", ".join(names[:_LISTED])) + more
