"""Counter-based RNG for dropout and masking, so that an example gets the same masks however its batch is split.

Each random number is a hash of two keys. The row key covers the seed, step, example, sequence and token position. The
column key covers the feature and the `place`, which is the module's name. Neither depends on shards or padding.
"""

import copy
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from nlpmt.batch import positions_within
from nlpmt.hashing import child_keys, stable_key, to_unit
from nlpmt.kernels.backends import backend_for
from nlpmt.kernels.masks import KeyedMask
from nlpmt.model.layout import Layout


class DropoutKeys:
    """The RNG keys of one forward pass over one shard."""

    def __init__(self, key: int, example_positions: Tensor, layout: Layout, keyed: bool = True) -> None:
        self.layout = layout
        self.keyed = keyed  # if false, dropout uses torch's global RNG
        self._key = key
        self._examples = child_keys(key, example_positions.numpy())
        self._sequences = self._children(self._examples, layout.sequences_per_example)
        self._calls: Counter[str] = Counter()
        self._rows: dict[object, Tensor | None] = {}

    def fork(self) -> "DropoutKeys":
        """A copy that will produce the same random numbers from here on."""
        clone = copy.copy(self)
        clone._calls = self._calls.copy()
        return clone

    def of_others(self, name: str, examples: np.ndarray, numbers: np.ndarray, layout: Layout) -> "DropoutKeys":
        """Keys for further sequences, such as a decoder's: each is the one with that number of that shard's example."""
        other = DropoutKeys(stable_key(self._key, name), torch.from_numpy(examples), layout, self.keyed)
        other._examples = other._sequences = child_keys(child_keys(self._examples[examples], stable_key(name)), numbers)
        return other

    def next_place(self, name: str) -> str:
        """The name with a call count, so that a module that runs several times, as in ALBERT, gets new masks."""
        self._calls[name] += 1
        return f"{name}#{self._calls[name]}"

    def uniform(self, name: str) -> Tensor:
        """One float64 in [0, 1) for each token."""
        keys = child_keys(self._children(self._sequences, self.layout.lengths), stable_key(self.next_place(name)))
        return self.layout.tensor(to_unit(keys))

    def rows(self, shape: Sequence[int], lengths: Tensor | None = None) -> Tensor | None:
        """Keys for a tensor's leading dimensions, or None if they do not begin with examples, sequences or tokens.

        With `lengths`, the first dimension holds that many rows of each example.
        """
        if lengths is not None:
            return self._expand(self._children(self._examples, lengths.numpy()), shape)
        shape = tuple(shape)
        if shape not in self._rows:
            self._rows[shape] = self._rows_for(shape)
        return self._rows[shape]

    def shared_uniform(self, name: str) -> float:
        """One number in [0, 1) that belongs to no example, and so is the same in every shard."""
        return float(to_unit(child_keys(stable_key(self._key, self.next_place(name)), 0))[0])

    def shared_rows(self, shape: Sequence[int]) -> Tensor:
        """Keys for the leading dimensions of a tensor that belongs to no example, such as a table of weights."""
        return self._expand(child_keys(stable_key(self._key, "shared"), 0), (1, *shape))[0]

    def attention_rows(self, heads: int) -> Tensor:
        """Keys for `[tokens, heads]`: one for each row of attention weights."""
        if (known := self._rows.get(name := ("attention", heads))) is None:
            by_head = child_keys(self._sequences[:, None], np.arange(heads)).repeat(self.layout.lengths, axis=0)
            keys = child_keys(by_head, self.layout.positions[:, None])
            known = self._rows[name] = self.layout.tensor(keys.view(np.int64))
        return known

    def _rows_for(self, shape: tuple[int, ...]) -> Tensor | None:
        # A shape is ambiguous if each example has one sequence, or each sequence one token. Both readings then give
        # the same keys: an example has the key of its first sequence, and a sequence that of its first token.
        tokens = len(self.layout.positions)
        if shape == (tokens,):
            return self._expand(self._children(self._sequences, self.layout.lengths), shape)
        if shape == (1, tokens) and (flat := self.rows((tokens,))) is not None:
            return flat[None]
        if shape and shape[0] in (len(self._sequences), len(self._examples)):
            keys = self._sequences if shape[0] == len(self._sequences) else self._sequences[self.layout.first_sequences]
            return self._expand(keys, shape if len(shape) > 1 else (*shape, 1)).view(shape)
        return None

    def _expand(self, keys: np.ndarray, shape: Sequence[int]) -> Tensor:
        for extent in shape[1:]:
            keys = child_keys(keys[..., None], np.arange(extent))
        return self.layout.tensor(keys.view(np.int64))

    @staticmethod
    def _children(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return child_keys(np.repeat(keys, counts), positions_within(counts))


# Replicas may be threads, so each thread has its own current keys.
_thread = threading.local()


@contextmanager
def using_keys(keys: DropoutKeys) -> Iterator[None]:
    before, _thread.keys = current_keys(), keys
    try:
        yield
    finally:
        _thread.keys = before


def current_keys() -> DropoutKeys | None:
    return getattr(_thread, "keys", None)


def keyed_dropout(x: Tensor, rows: Tensor, place: str, rate: float) -> Tensor:
    """`rows` holds a key for each row of `x`, and so has its shape without the last dimension."""
    return backend_for(x.device).dropout(x, KeyedMask(rows, place, rate)) if rate < 1 else x * 0


class Dropout(nn.Dropout):
    """Dropout whose masks depend on the example, and not on its batch or device.

    It replaces every `nn.Dropout` in the encoder and the heads, and infers from the input's shape whether its rows are
    examples, sequences or tokens. For other rows, such as words, pass `lengths`: how many each example has.
    """

    place = ""

    def forward(self, input: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Falls back on torch's dropout outside the model's forward pass, or if the rows cannot be inferred."""
        if not self.training or self.p == 0:
            return input
        keys = current_keys()
        rows = keys.rows(input.shape[:-1], lengths) if keys and keys.keyed else None
        if keys is None or rows is None:
            return nn.functional.dropout(input, self.p)
        return keyed_dropout(input, rows, keys.next_place(self.place), self.p)


class SharedDropout(Dropout):
    """Dropout on a tensor that all examples share. Every shard of an update draws the same mask."""

    def forward(self, input: Tensor, lengths: Tensor | None = None) -> Tensor:
        keys = current_keys()
        if not (self.training and self.p and keys and keys.keyed):
            return super().forward(input)
        return keyed_dropout(input, keys.shared_rows(input.shape[:-1]), keys.next_place(self.place), self.p)


def key_dropout(module: nn.Module, prefix: str) -> None:
    """Replace every `nn.Dropout` below `module` with a keyed one, whose `place` is its qualified name."""
    for name, child in module.named_modules(prefix=prefix):
        if type(child) is nn.Dropout:
            child.__class__ = Dropout
        if isinstance(child, Dropout):
            child.place = name


@contextmanager
def seeded(key: int) -> Iterator[None]:
    """Seed torch's CPU RNG for the block, for example to initialise weights, and restore it afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(key)
        yield


def seed_generators(key: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(key)
    if device.type == "cuda":
        for index, generator in enumerate(torch.cuda.default_generators):
            generator.manual_seed(stable_key(key, index))


def generators_of(device: torch.device) -> list[torch.Generator]:
    return [torch.default_generator, *(torch.cuda.default_generators if device.type == "cuda" else ())]


def rng_state(device: torch.device) -> bytes:
    """The state of torch's global RNGs. Comparing two shows whether anything used them in between."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return b"".join(state.numpy().tobytes() for state in states)
