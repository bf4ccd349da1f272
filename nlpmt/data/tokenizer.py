"""Turns texts into token ids: tokenises each alone, truncates them, and adds the model's special tokens."""

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from nlpmt.config import InputOptions
from nlpmt.data.example import TokenSequence
from nlpmt.errors import ConfigError
from nlpmt.hashing import digest


class Tokens(NamedTuple):
    """A text without special tokens, and the characters that each token covers."""

    ids: list[int]
    offsets: list[tuple[int, int]]


class _TemplatePart(NamedTuple):
    """A part of the special-token template: special tokens, or the slot for a text (`ids` is None)."""

    ids: list[int] | None
    type_ids: list[int]


class Tokenizer:
    """A Hugging Face tokenizer under one task's length limits.

    Turn texts into ids with `ids` or `tokens`, and those into an encoder input with `fit_and_join`. A task that cuts
    texts in its own way asks for the `room` and then calls `join`. `stock` is the Hugging Face tokenizer itself,
    `max_length` the limit on one sequence, and `field_limit` that on each text, if `max_seq_len` sets one.
    `spare_ids` are the tokens for which the model has no embedding.
    """

    def __init__(self, stock: Any, options: InputOptions, model_limit: int, vocab_size: int | None = None) -> None:
        self.stock = stock
        self.spare_ids = range(vocab_size or len(stock), len(stock))
        self.max_length = min(options.max_length or model_limit, model_limit)
        self.field_limit = options.max_seq_len - 2 if options.max_seq_len else None
        self._templates = {1: self._template("a"), 2: self._template("a", "b")}
        # Stands in for a text or word that gives no token at all.
        self.filler: int = next(i for i in (stock.unk_token_id, stock.eos_token_id, 0) if i is not None)

    def _template(self, *texts: str) -> list[_TemplatePart]:
        """Find where the special tokens go by encoding a sample. Some tokenizers add none."""
        whole = self.stock(*texts, return_special_tokens_mask=True, return_token_type_ids=True)
        owners = iter([number for number, ids in enumerate(self.ids(texts)) for _ in ids])
        marks = [None if special else next(owners) for special in whole["special_tokens_mask"]]
        template = []
        for owner, run in groupby(enumerate(marks), key=lambda item: item[1]):
            places = [place for place, _ in run]
            ids = [whole["input_ids"][place] for place in places] if owner is None else None
            template.append(_TemplatePart(ids, [whole["token_type_ids"][place] for place in places]))
        if sum(part.ids is None for part in template) != len(texts):
            raise ConfigError(f"input_module: the tokenizer of {self.stock.name_or_path} gives no tokens for {texts}.")
        return template

    def _call(self, texts: Sequence[str], **extra: bool) -> Any:
        plain = {"return_attention_mask": False, "return_token_type_ids": False, "verbose": False}
        return self.stock(list(texts), add_special_tokens=False, **plain, **extra)

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text whole, without special tokens."""
        return self._call(texts)["input_ids"] if texts else []

    def tokens(self, texts: Sequence[str]) -> list[Tokens]:
        """Each text whole, with character offsets."""
        if not self.stock.is_fast:
            raise ConfigError(
                f"input_module: the tokenizer of {self.stock.name_or_path} gives no character offsets, "
                "which this kind of task needs. Choose a model with a fast tokenizer."
            )
        if not texts:
            return []
        found = self._call(texts, return_offsets_mapping=True)
        return [Tokens(*pair) for pair in zip(found["input_ids"], found["offset_mapping"], strict=True)]

    def room(self, texts: int) -> int:
        """How many tokens one or two texts may have together."""
        room = self.max_length - sum(len(part.ids or ()) for part in self._templates[texts])
        if room < texts:
            raise ConfigError(f"max_length = {self.max_length} leaves no room for text. Raise it.")
        return room

    def fit(self, *lengths: int) -> tuple[int, ...]:
        """The lengths to which one or two texts are cut. Of two, the longer gives way first."""
        room = self.room(len(lengths))
        wanted = [min(length, self.field_limit or length) for length in lengths]
        if len(wanted) == 1:
            return (min(wanted[0], room),)
        shorter = min(*wanted, room // 2)
        longer = min(max(wanted), room - shorter)
        return (shorter, longer) if wanted[0] <= wanted[1] else (longer, shorter)

    def join(self, *texts: Sequence[int]) -> TokenSequence:
        """One or two texts that already fit, with their special tokens."""
        ids: list[int] = []
        type_ids: list[int] = []
        starts: list[int] = []
        for part in self._templates[len(texts)]:
            if part.ids is None:
                text = texts[len(starts)]
                starts.append(len(ids))
                ids += text
                type_ids += part.type_ids[:1] * len(text)
            else:
                ids += part.ids
                type_ids += part.type_ids
        assert len(ids) <= self.max_length, "texts are cut before they are joined"
        return TokenSequence(ids or [self.filler], type_ids or [0], tuple(starts))

    def fit_and_join(self, *texts: Sequence[int]) -> tuple[TokenSequence, bool]:
        """The sequence, and whether anything was cut to make it."""
        lengths = tuple(map(len, texts))
        kept = self.fit(*lengths)
        return self.join(*(text[:length] for text, length in zip(texts, kept, strict=True))), kept != lengths

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the same text could give other ids."""
        if self.stock.is_fast:
            rules: object = _rules_digest(self.stock.backend_tokenizer.to_str())
        else:
            rules = {"vocabulary": self.stock.get_vocab(), "settings": repr(sorted(self.stock.init_kwargs.items()))}
        special = [self.stock.all_special_ids, self.stock.split_special_tokens, self.filler, len(self.spare_ids)]
        return digest(type(self.stock).__name__, rules, special, self._templates, self.max_length, self.field_limit)


@lru_cache(maxsize=2)
def _rules_digest(serialised: str) -> str:
    """Cached, since every task has the same, and it holds the whole vocabulary."""
    return digest(json.loads(serialised) | {"truncation": None, "padding": None})
