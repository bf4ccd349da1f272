"""Finds the groups of a task that differ only in the fraction of its training data."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpmt.report.groups import Group, differing, signature, split
from nlpmt.report.labels import settings_text
from nlpmt.report.trials import DIGEST, JOINT, ROUTE

FRACTION = "data_fraction"
_FOLLOWING = (FRACTION, "max_epochs", "max_steps", "max_vals", "val_interval", "patience")
"""A study often sets these along with the fraction. They divide a series only where they vary at one fraction."""


@dataclass(frozen=True, eq=False)
class Series:
    label: str
    groups: dict[float, Group]
    """By fraction, from the smallest."""


def fraction_series(groups: Sequence[Group]) -> list[Series]:
    """Empty unless some setting was run at two fractions. One that was run at a single fraction is a point."""
    trained = [group for group in groups if FRACTION in group.settings]
    keys = differing(group.settings for group in trained)
    strict = sorted(key for key in keys if key.removeprefix(f"{JOINT} ") not in _FOLLOWING)
    lines: list[list[Group]] = []
    for alike in split(trained, lambda group: signature(group.settings, strict)).values():
        at_one = split(alike, lambda group: group.settings[FRACTION]).values()
        further = sorted(set().union(*(differing(group.settings for group in same) for same in at_one)))
        lines += split(alike, lambda group: signature(group.settings, further)).values()  # noqa: B023
    if not any(line[1:] for line in lines):
        return []
    by_fraction = [dict(sorted(((g.settings[FRACTION], g) for g in line), key=lambda pair: pair[0])) for line in lines]
    return [Series(_label(line, lines), own) for line, own in zip(lines, by_fraction, strict=True)]


def _label(line: Sequence[Group], lines: Sequence[Sequence[Group]]) -> str:
    """Its route, and the settings in which it differs from another line."""
    constant = [_constant(own) for own in lines]
    keys, own = differing(constant) - {ROUTE, FRACTION}, _constant(line)
    plain = {key for key in keys if not key.endswith(DIGEST) and not key.startswith(f"{JOINT} ")}
    lookalikes = [other for other in constant if all(other.get(key) == own.get(key) for key in {*plain, ROUTE})]
    return ", ".join([line[0].route, *settings_text(own, plain | (differing(lookalikes) - {FRACTION}))])


def _constant(line: Sequence[Group]) -> dict[str, object]:
    varying = differing(group.settings for group in line)
    return {key: value for key, value in line[0].settings.items() if key not in varying}
