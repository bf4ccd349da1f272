"""The geometry of extractive QA: windows over a passage, and spans between its characters and its tokens."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Span = tuple[int, int]

_LAST_RESORT = -1e9  # a score that loses to every proper one, and still leaves an answer where there is no other


class Window(NamedTuple):
    """The passage's tokens from `first` to before `stop`. The first lies at `place` in the window's sequence."""

    first: int
    stop: int
    place: int


class Answer(NamedTuple):
    """Characters of the passage, and the log-probability that they are the answer."""

    start: int
    end: int
    score: float


def window_starts(length: int, width: int) -> list[int]:
    """Windows overlap by half or more, so that any span up to half as long as a window lies whole in one."""
    if length <= width:
        return [0]
    return [*range(0, length - width, max(1, width // 2)), length - width]


def visible_offsets(text: str, offsets: Sequence[Span]) -> list[Span]:
    """Each token's characters, without spaces and with the combining marks that a tokenizer may have dropped."""
    visible = []
    plain = text.isascii()
    for number, (start, end) in enumerate(offsets, 1):
        if not plain:
            limit = offsets[number][0] if number < len(offsets) else len(text)
            while start < end < limit and unicodedata.category(text[end]).startswith("M"):
                end += 1
        piece = text[start:end]
        start += len(piece) - len(piece.lstrip())
        visible.append((start, start + len(piece.strip())))
    return visible


def covering_tokens(offsets: Sequence[Span], start: int, end: int) -> Span | None:
    """The first and last token that hold any of these characters."""
    inside = [number for number, (left, right) in enumerate(offsets) if left < right and left < end and right > start]
    return (inside[0], inside[-1]) if inside else None


def find_answer(text: str, answer: str, near: int) -> Span | None:
    """An answer's characters. Its white space may differ from the passage's, as after a copy by hand."""
    if not text.startswith(answer, max(near, 0)) and len(words := answer.split()) > 1:
        spaced = re.compile(r"\s+".join(map(re.escape, words)))
        if near >= 0 and (found := spaced.match(text, near)):
            return found.span()
        if answer not in text:
            return min(
                (found.span() for found in spaced.finditer(text)), key=lambda at: abs(at[0] - near), default=None
            )
    start = nearest_occurrence(text, answer, near)
    return None if start is None else (start, start + len(answer))


def nearest_occurrence(text: str, answer: str, near: int) -> int | None:
    """Where `answer` starts in `text`: at `near`, or else as close to it as may be, and as whole words if it can."""
    if near >= 0 and text.startswith(answer, near):
        return near
    places: list[int] = []
    while (place := text.find(answer, places[-1] + 1 if places else 0)) >= 0:
        places.append(place)

    def distance(start: int) -> tuple[bool, int]:
        return _inside_word(text, start) or _inside_word(text, start + len(answer)), abs(start - near)

    return min(places, key=distance, default=None)


def best_answer(
    text: str, offsets: Sequence[Span], windows: Sequence[Window], scores: Sequence[np.ndarray], whole_words: bool
) -> Answer | None:
    """The likeliest span of any window, from each window's `[tokens, 2]` log-probabilities of a start and an end."""
    bounds = np.array(offsets).reshape(-1, 2)
    unfit = np.repeat(bounds[:, :1] == bounds[:, 1:], 2, axis=1)
    if whole_words and len(bounds):
        unfit |= [[_inside_word(text, start), _inside_word(text, end)] for start, end in offsets]
    best = None
    for (first, stop, place), own in zip(windows, scores, strict=True):
        if stop > first:
            starts, ends = (own[place : place + stop - first] + _LAST_RESORT * unfit[first:stop]).T
            totals = np.maximum.accumulate(starts) + ends
            end = int(totals.argmax())
            start = int(starts[: end + 1].argmax())
            if best is None or totals[end] > best.score:
                best = Answer(offsets[first + start][0], offsets[first + end][1], float(totals[end]))
    return best


def _inside_word(text: str, place: int) -> bool:
    return 0 < place < len(text) and text[place - 1 : place + 1].isalnum()
