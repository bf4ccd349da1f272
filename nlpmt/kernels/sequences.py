"""Describes packed sequences to an attention kernel: where each one lies, and which keys a query may see."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from nlpmt.batch import positions_within, send

T = TypeVar("T")


class Sequences:
    """Sequences that lie end to end. Their lengths are known on the host, so no kernel needs a GPU sync."""

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self.lengths = lengths
        self.starts = lengths.cumsum() - lengths
        self.positions = positions_within(lengths)
        self.longest = int(lengths.max())
        self.device = device
        self.cache: dict[object, object] = {}

    def tensor(self, array: np.ndarray) -> Tensor:
        return send(torch.from_numpy(np.ascontiguousarray(array)), self.device)

    def cached(self, build: Callable[..., T], *arguments: object) -> T:
        """`build(self, *arguments)`, computed once for all layers."""
        if (build, arguments) not in self.cache:
            self.cache[build, arguments] = build(self, *arguments)
        return cast(T, self.cache[build, arguments])

    @cached_property
    def offsets(self) -> Tensor:
        """int32, on the device: the start of each sequence, and the end of the last. Also known as `cu_seqlens`."""
        return self.tensor(np.append(0, self.lengths.cumsum()).astype(np.int32))


class AttentionForm(NamedTuple):
    """The factor on the scores, and which keys of its own sequence a query sees."""

    scale: float
    causal: bool = False  # no key after the query
    window: int | None = None  # only keys that are fewer than this many positions away

    def visible(self, distance: Tensor) -> Tensor:
        """Whether a query sees a key, given the query's position minus the key's."""
        near = distance.abs() < self.window if self.window else torch.ones_like(distance, dtype=torch.bool)
        return near & (distance >= 0) if self.causal else near
