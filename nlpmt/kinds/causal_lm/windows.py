"""Cuts a text into windows, so that each of its tokens is scored exactly once."""

from collections.abc import Iterator
from dataclasses import dataclass

from nlpmt.data import Features, Tokenizer
from nlpmt.data.example import TokenSequence
from nlpmt.errors import ConfigError


@dataclass(frozen=True)
class Windows:
    """A text is read behind `start`, and `end` is scored after it. A later window is full, and begins with `prefix`."""

    length: int
    stride: int  # how many tokens a later window scores, at most
    start: list[int]
    prefix: list[int]
    end: list[int]

    @classmethod
    def of(cls, task: str, tokenizer: Tokenizer, stride: int | None, end_of_text: bool) -> "Windows":
        """A tokenizer that puts a token in front of every text has a model that needs it in every window."""
        stock, empty = tokenizer.stock, tokenizer.join([])
        prefix = empty.ids[: empty.starts[0]]
        start = prefix or [number for number in (stock.bos_token_id, stock.eos_token_id) if number is not None][:1]
        if not start:
            raise ConfigError(
                f"{task}: the tokenizer of {stock.name_or_path} has no bos_token or eos_token, from which a text's "
                "first token could be predicted. Save it with one, or choose another input_module."
            )
        if end_of_text and stock.eos_token_id is None:
            raise ConfigError(f"{task}: {stock.name_or_path} has no eos_token. Set end_of_text = 0.")
        length = min(tokenizer.max_length, tokenizer.field_limit + 2) if tokenizer.field_limit else tokenizer.max_length
        if (room := length - len(prefix)) < (stride or 1):
            raise ConfigError(
                f"{task}: stride = {stride or 1} would skip tokens, since a window holds {room} of the text. Lower "
                "it, or raise max_length."
            )
        return cls(length, stride or room, start, prefix, [stock.eos_token_id] * end_of_text)

    def encode(self, ids: list[int]) -> Features:
        """A token's target is the next one. A window's last `scored` tokens count, and `following` comes after it."""
        inputs, scored, following = zip(*self._cut(ids + self.end), strict=True)
        sequences = [TokenSequence(own, [0] * len(own), ()) for own in inputs]
        return Features(sequences, {"scored": list(scored), "following": list(following)})

    def _cut(self, ids: list[int]) -> Iterator[tuple[list[int], int, int]]:
        done, room = min(len(ids), self.length - len(self.start) + 1), self.length - len(self.prefix)
        yield (self.start + ids[: done - 1], done, ids[done - 1]) if ids else (self.start, 0, self.start[0])
        while done < len(ids):
            stop = min(done + self.stride, len(ids))
            yield self.prefix + ids[stop - 1 - room : stop - 1], stop - done, ids[stop - 1]
            done = stop
