"""Finishes the tree of gradients across processes, where an all-reduce would add in an order of its own.

Each process has summed some whole subtrees. An all-to-all gives each process one slice of the weights from every
subtree; it finishes the tree for that slice, and an all-gather hands the result to all. Weights travel in buckets, each
as soon as it is complete, while the backward passes go on.
"""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from nlpmt.parallel.tree import NOTHING, Gradient, share, subtrees, total

T = TypeVar("T")

BUCKET_BYTES = 25 << 20
_ALIGNMENT = 128  # elements. A GPU's sum follows the tensor's alignment, which must thus be that of a new tensor


def from_every_process(value: T) -> list[T]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


@dataclass(eq=False)
class _Bucket:
    """Weights of one type, laid end to end."""

    places: dict[int, slice] = field(default_factory=dict)
    length: int = 0

    def append(self, key: int, weight: Tensor) -> None:
        self.places[key] = slice(self.length, self.length + weight.numel())
        self.length += -(-weight.numel() // _ALIGNMENT) * _ALIGNMENT


@dataclass(eq=False)
class _Message:
    """One all-to-all, of one bucket. Process r sends its sum over the shards `nodes[r]`, unless there are none."""

    bucket: _Bucket
    nodes: Sequence[range]
    missing: int  # weights, before this process can send
    sent: Tensor | None = None
    received: Tensor | None = None
    pending: Any = None


class Exchange:
    """For one sum over `shards` shards. Every process makes one, for the same weights in the order of their coming."""

    def __init__(self, weights: Mapping[int, Tensor], shards: int) -> None:
        self._weights, self._shards = weights, shards
        self._rank, self._replicas = dist.get_rank(), dist.get_world_size()
        self._buckets = _buckets(weights)
        owned = [subtrees(range(shards), share(shards, rank, self._replicas)) for rank in range(self._replicas)]
        # A round carries one subtree of each process. All processes' last ones end at about the same time.
        rounds = max(map(len, owned))
        self._messages = [
            _Message(bucket, nodes, len(bucket.places) if nodes[self._rank] else 0)
            for nodes in zip(*([range(0)] * (rounds - len(own)) + own for own in owned), strict=True)
            for bucket in self._buckets
        ]
        self._carrier = {(key, m.nodes[self._rank]): m for m in self._messages for key in m.bucket.places}
        self._unsent, self._under_way = deque(self._messages), deque[_Message]()
        self._lock = threading.Lock()
        self._send()

    def add(self, key: int, node: range, gradient: Tensor | None) -> None:
        """Take one weight's sum over one of this process's subtrees, from any thread."""
        message = self._carrier[key, node]
        with self._lock:
            if message.sent is None:
                message.sent = self._empty(message.bucket, self._replicas)
            place = message.sent[message.bucket.places[key]]
            if gradient is None:
                place.fill_(NOTHING)
            else:
                place.view_as(gradient).copy_(gradient)
            message.missing -= 1
            self._send()

    def finish(self) -> dict[int, Tensor]:
        """Each weight's sum over all shards."""
        assert not self._unsent, "every subtree of this process has been added"
        self._settle(wait=True)
        sums: dict[int, Tensor] = {}
        for bucket in self._buckets:
            whole = self._empty(bucket, self._replicas)
            dist.all_gather(list(whole.chunk(self._replicas)), self._own_slice(bucket))
            sums |= {key: whole[place].view_as(self._weights[key]) for key, place in bucket.places.items()}
        return sums

    def _own_slice(self, bucket: _Bucket) -> Gradient:
        parts: list[tuple[range, Gradient]] = []
        for message in (message for message in self._messages if message.bucket is bucket):
            assert message.received is not None
            nodes = [node for node in message.nodes if node]
            parts += zip(nodes, message.received.chunk(len(nodes)), strict=True)
            message.received = None
        return total(self._shards, parts)

    def _send(self) -> None:
        """Start those that are complete, in the one order that all processes keep."""
        while self._unsent and not self._unsent[0].missing:
            message = self._unsent.popleft()
            sent = self._empty(message.bucket, 0) if message.sent is None else message.sent
            received = self._empty(message.bucket, sum(map(bool, message.nodes)))
            incoming = [self._slice_length(message.bucket) * bool(node) for node in message.nodes]
            outgoing = [len(sent) // self._replicas] * self._replicas
            message.pending = dist.all_to_all_single(received, sent, incoming, outgoing, async_op=True)
            message.received = received
            self._under_way.append(message)
        self._settle(wait=False)

    def _settle(self, wait: bool) -> None:
        """Free what has been sent."""
        while self._under_way and (wait or self._under_way[0].pending.is_completed()):
            message = self._under_way.popleft()
            message.pending.wait()
            message.sent = message.pending = None

    def _slice_length(self, bucket: _Bucket) -> int:
        return -(-bucket.length // self._replicas)

    def _empty(self, bucket: _Bucket, slices: int) -> Tensor:
        like = self._weights[next(iter(bucket.places))]
        return torch.empty(slices * self._slice_length(bucket), dtype=like.dtype, device=like.device)


def _buckets(weights: Mapping[int, Tensor]) -> list[_Bucket]:
    buckets: list[_Bucket] = []
    dtype = None
    for key, weight in weights.items():
        if weight.dtype != dtype or (buckets[-1].length + weight.numel()) * weight.element_size() > BUCKET_BYTES:
            buckets.append(_Bucket())
        buckets[-1].append(key, weight)
        dtype = weight.dtype
    return buckets
