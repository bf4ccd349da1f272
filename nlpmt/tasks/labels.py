"""Normalises label names, maps them to ids, and computes class weights."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from nlpmt.config import HeadOptions
from nlpmt.errors import ConfigError, printable, suggest

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}")


def spelling(label: object) -> str:
    """A label as text. JSON's `true` is "true", and a spreadsheet's `1.0` is "1"."""
    if isinstance(label, bool):
        return str(label).lower()
    text = str(label).strip()
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def _folded(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def label_key(label: object) -> str:
    """Equal for all the spellings of a label."""
    return _folded(spelling(label))


_Index = tuple[dict[str, int], dict[str, int]]
_INDEXES: dict[int, tuple[tuple[str, ...], _Index]] = {}  # by identity, since hashing a tuple reads all of it
_MANY = 64


def _index(labels: tuple[str, ...]) -> _Index:
    if len(labels) < _MANY:
        return _build_index(labels)
    if id(labels) not in _INDEXES:
        if len(_INDEXES) >= _MANY:
            _INDEXES.clear()
        _INDEXES[id(labels)] = labels, _build_index(labels)
    return _INDEXES[id(labels)][1]


@lru_cache(maxsize=256)
def _build_index(labels: tuple[str, ...]) -> _Index:
    counts = Counter(map(label_key, labels))
    loose = {key: i for i, label in enumerate(labels) if counts[key := label_key(label)] == 1}
    return {label: i for i, label in enumerate(labels)}, loose


def find_label(labels: Sequence[str], label: object) -> int | None:
    """Its position among `labels`: by exact name, or else whatever the letter case and spaces."""
    exact, loose = _index(tuple(labels))
    position = exact.get(label) if isinstance(label, str) else None
    return loose.get(label_key(label)) if position is None else position


def label_ids(labels: Sequence[str], found: Iterable[object]) -> list[int]:
    """The positions among `labels`: by exact name, or else whatever the letter case and spaces. Raises ValueError."""
    ids = []
    for label in found:
        if (position := find_label(labels, label)) is None:
            raise ValueError(f"{spelling(label)!r} is not one of the task's labels. {suggest(spelling(label), labels)}")
        ids.append(position)
    return ids


def distinct_labels(counts: Mapping[str, int], ignore_case: bool = True) -> tuple[str, ...]:
    """The labels behind counted spellings, each as it is most often spelt; numbers by value, then words by alphabet."""
    chosen: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], not label.islower(), label)):
        chosen.setdefault(_folded(label) if ignore_case else label, label)

    def order(label: str) -> tuple[float, str, str]:
        return float(label) if re.fullmatch(r"[+-]?\d+(\.\d+)?", label) else float("inf"), _folded(label), label

    return tuple(sorted(chosen.values(), key=order))


def counts_by_label(labels: Sequence[str], spellings: Mapping[str, int]) -> list[int]:
    """How often each label occurs, under any of its counted spellings."""
    counts = [0] * len(labels)
    for position, count in zip(label_ids(labels, spellings), spellings.values(), strict=True):
        counts[position] += count
    return counts


def class_weights(task: str, options: HeadOptions, labels: Sequence[str], counts: Sequence[int]) -> list[float] | None:
    """One loss weight per label. `balanced` is scikit-learn's: examples / (classes * examples of the class)."""
    wanted = options.class_weights
    if wanted is None:
        return None
    if wanted == "balanced":
        present = sum(count > 0 for count in counts)
        return [sum(counts) / (present * count) if count else 1.0 for count in counts]
    if isinstance(wanted, Mapping):
        try:
            named = dict(zip(label_ids(labels, wanted), wanted.values(), strict=True))
        except ValueError as error:
            raise ConfigError(f"{task}.class_weights: {error}") from None
        return [named.get(position, 1.0) for position in range(len(labels))]
    if len(wanted) != len(labels):
        raise ConfigError(
            f"{task}.class_weights has {len(wanted)} values, for the labels {printable(', '.join(labels))}."
        )
    return list(wanted)
