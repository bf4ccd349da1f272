"""Tokenises only as much of a long text as truncation will keep."""

from collections.abc import Sequence

from nlpmt.data.tokenizer import Tokenizer, Tokens

_CHARACTERS_PER_TOKEN = 8  # a first guess, which doubles until it is enough
_MARGIN = 128  # tokens near a cut may differ from those of the whole text
_COMPARED = 1 << 15


def leading_ids(tokenizer: Tokenizer, texts: Sequence[str], count: int) -> list[list[int]]:
    """Each text's ids. Of a text with more than `count`, the first `count + 1` are enough to tell."""
    found: list[list[int]] = [[] for _ in texts]
    left, reach = list(range(len(texts))), _CHARACTERS_PER_TOKEN * (count + _MARGIN)
    while left:
        for at, ids in zip(left, tokenizer.ids([texts[at][:reach] for at in left]), strict=True):
            found[at] = ids
        left = [at for at in left if len(texts[at]) > reach and len(found[at]) <= count + _MARGIN]
        reach *= 2
    return [ids[: count + 1] for ids in found]


def is_longer(tokenizer: Tokenizer, first: str, second: str) -> bool:
    """Whether the first text has more tokens. Of two with over 32,768 each, whether it has more characters."""
    count = tokenizer.max_length
    while count < _COMPARED:
        count *= 4
        one, other = map(len, leading_ids(tokenizer, [first, second], min(count, _COMPARED)))
        if min(one, other) <= min(count, _COMPARED):
            return one > other
    return len(first) > len(second)


def tokens_around(tokenizer: Tokenizer, text: str, start: int, end: int, count: int) -> Tokens:
    """The tokens of these characters, and on each side at least `count` more where the text has them."""
    reach = _CHARACTERS_PER_TOKEN * (count + _MARGIN)
    while True:
        first, stop = max(0, start - reach), end + reach
        [(ids, offsets)] = tokenizer.tokens([text[first:stop]])
        offsets = [(left + first, right + first) for left, right in offsets]
        before, after = sum(right <= start for _, right in offsets), sum(left >= end for left, _ in offsets)
        if (first == 0 or before > count + _MARGIN) and (stop >= len(text) or after > count + _MARGIN):
            return Tokens(ids, offsets)
        reach *= 2


def is_long(text: str, count: int) -> bool:
    """Whether it is worth tokenising only a part, to keep `count` tokens."""
    return len(text) > 2 * _CHARACTERS_PER_TOKEN * (count + _MARGIN)
