"""Parses numbers as spreadsheets write them: with decimal commas, thousands separators and percent signs."""

import math
import re
import unicodedata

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
