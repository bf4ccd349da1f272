"""Parses numbers as spreadsheets write them: with decimal commas, thousands separators and percent signs."""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

log = logging.getLogger(__name__)

_PLAIN = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}", re.ASCII)  # plain too, but the point may group thousands
_FORMATS = {
    mark: re.compile(
        rf"(?P<sign>[-+]?)(?P<whole>\d*|[1-9]\d{{0,2}}(?P<gap>[{other} '’])(?:\d{{2,3}}(?P=gap))*\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?(?P<percent> ?%)?"
    )
    for mark, other in (".,", ",.")
}
_LONGEST = 400


class StoredNumber(str):
    """The text of a cell that a workbook holds as a number, so that its decimal mark is a point."""


def plain_number(text: str) -> float | None:
    """The value of an unambiguous number in Python's notation, or None."""
    if _PLAIN.fullmatch(text) and not _GROUPED.fullmatch(text) and math.isfinite(value := float(text)):
        return value
    return None


def readings(text: str) -> dict[str, float]:
    """The text's value for each decimal mark, "." or ",", that makes it a finite number."""
    text = unicodedata.normalize("NFKC", text.strip()[: _LONGEST + 1]).replace("\u2212", "-")
    if len(text) > _LONGEST:
        return {}
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    values = {}
    for mark, pattern in _FORMATS.items():
        found = pattern.fullmatch(text)
        if found and (found["whole"] or found["fraction"]):
            whole = found["whole"].replace(found["gap"] or " ", "")
            value = float(f"{found['sign']}{whole}.{found['fraction'] or ''}{found['exponent'] or ''}")
            if math.isfinite(value):
                values[mark] = value / 100 if found["percent"] else value
    return values


class DecimalMarks:
    """What the cells of a column, each given with its place, show of its decimal mark."""

    def __init__(self, cells: Iterable[tuple[str, object]]) -> None:
        self.first: dict[str, str] = {}  # by mark: the first cell that can have no other, with its place
        self._counts: Counter[str] = Counter()
        self._ambiguous, self._warned = 0, False
        self._grouped = False  # some cell can only have a thousands separator
        for where, cell in cells:
            if type(cell) is str and (marks := cell.count(".") + cell.count(",")):
                values = readings(cell)
                self._ambiguous += len(set(values.values())) > 1
                if len(values) == 1:
                    [mark] = values
                    self.first.setdefault(mark, f"{where} has {cell.strip()!r}")
                    self._counts[mark] += 1
                    self._grouped |= marks > 1

    def settle(self, values: Mapping[str, float], usual: str | None) -> float | None:
        """Which of a cell's `readings` holds, if that is clear. A few stray cells cannot multiply the others."""
        as_decimal = min(values.values(), key=abs)
        if not self.first:
            return as_decimal if usual and values[usual] == as_decimal else None
        mark, *others = self.first
        if others or values[mark] == as_decimal or self._grouped:
            return None if others else values[mark]
        if self._counts[mark] < max(self._ambiguous, 2 if mark == "," else 1):
            return None
        if mark == "," and not self._warned:
            self._warned = True
            advice = 'If it is a decimal point, set decimal = "." and mend that cell.'
            log.warning("%s, so a point in that column is read as a thousands separator. %s", self.first[mark], advice)
        return values[mark]

    def examples(self) -> str:
        return f" ({' and '.join(self.first.values())})" if self.first else ""
