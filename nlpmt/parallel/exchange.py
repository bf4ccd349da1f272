"""A deterministic all-reduce: sums gradients across processes in the fixed order of `tree.py`.

Each process has already summed some whole subtrees. An all-to-all gives each process one slice of every subtree's sum.
It adds up the rest of the tree for that slice, and an all-gather shares the result. Gradients are sent in buckets, each
as soon as it is complete, so that communication overlaps the backward passes.
"""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from nlpmt.parallel.tree import NO_GRADIENT, Gradient, share, subtrees, total

T = TypeVar("T")

BUCKET_BYTES = 25 << 20
_ALIGNMENT = 128  # elements. A GPU's reductions round differently unless a tensor is aligned like a new one


def all_gather_objects(value: T) -> list[T]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


@dataclass(eq=False)
class _Bucket:
    """Gradients of one dtype, flattened into one buffer."""

    slices: dict[int, slice] = field(default_factory=dict)
    length: int = 0

    def append(self, key: int, weight: Tensor) -> None:
        self.slices[key] = slice(self.length, self.length + weight.numel())
        self.length += -(-weight.numel() // _ALIGNMENT) * _ALIGNMENT


@dataclass(eq=False)
class _Message:
    """One all-to-all, of one bucket. Process r sends its sum over the shards `nodes[r]`, unless there are none."""

    bucket: _Bucket
    nodes: Sequence[range]
    missing: int  # gradients that this process still needs before it can send
    sent: Tensor | None = None
    received: Tensor | None = None
    handle: Any = None


class Exchange:
    """One all-reduce over `shards` shards. Every process passes the same weights, in backward-pass order."""

    def __init__(self, weights: Mapping[int, Tensor], shards: int) -> None:
        self._weights, self._shards = weights, shards
        self._rank, self._replicas = dist.get_rank(), dist.get_world_size()
        self._buckets = _buckets(weights)
        owned = [subtrees(range(shards), share(shards, rank, self._replicas)) for rank in range(self._replicas)]
        # A round carries one subtree of each process. Rounds are aligned at the end, when all processes finish.
        rounds = max(map(len, owned))
        self._messages = [
            _Message(bucket, nodes, len(bucket.slices) if nodes[self._rank] else 0)
            for nodes in zip(*([range(0)] * (rounds - len(own)) + own for own in owned), strict=True)
            for bucket in self._buckets
        ]
        self._message_for = {(key, m.nodes[self._rank]): m for m in self._messages for key in m.bucket.slices}
        self._unsent, self._in_flight = deque(self._messages), deque[_Message]()
        self._lock = threading.Lock()
        self._send()

    def add(self, key: int, node: range, gradient: Tensor | None) -> None:
        """Add one weight's gradient, summed over one of this process's subtrees. Thread-safe."""
        message = self._message_for[key, node]
        with self._lock:
            if message.sent is None:
                message.sent = self._empty(message.bucket, self._replicas)
            target = message.sent[message.bucket.slices[key]]
            if gradient is None:
                target.fill_(NO_GRADIENT)
            else:
                target.view_as(gradient).copy_(gradient)
            message.missing -= 1
            self._send()

    def finish(self) -> dict[int, Tensor]:
        """Each weight's gradient, summed over all shards."""
        assert not self._unsent, "every subtree of this process has been added"
        self._free_sent(wait=True)
        sums: dict[int, Tensor] = {}
        for bucket in self._buckets:
            whole = self._empty(bucket, self._replicas)
            dist.all_gather(list(whole.chunk(self._replicas)), self._own_slice(bucket))
            sums |= {key: whole[target].view_as(self._weights[key]) for key, target in bucket.slices.items()}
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
        """Start the all-to-alls whose buckets are complete. All processes start them in the same order."""
        while self._unsent and not self._unsent[0].missing:
            message = self._unsent.popleft()
            sent = self._empty(message.bucket, 0) if message.sent is None else message.sent
            received = self._empty(message.bucket, sum(map(bool, message.nodes)))
            incoming = [self._slice_length(message.bucket) * bool(node) for node in message.nodes]
            outgoing = [len(sent) // self._replicas] * self._replicas
            message.handle = dist.all_to_all_single(received, sent, incoming, outgoing, async_op=True)
            message.received = received
            self._in_flight.append(message)
        self._free_sent(wait=False)

    def _free_sent(self, wait: bool) -> None:
        """Free the send buffers of finished all-to-alls."""
        while self._in_flight and (wait or self._in_flight[0].handle.is_completed()):
            message = self._in_flight.popleft()
            message.handle.wait()
            message.sent = message.handle = None

    def _slice_length(self, bucket: _Bucket) -> int:
        return -(-bucket.length // self._replicas)

    def _empty(self, bucket: _Bucket, slices: int) -> Tensor:
        like = self._weights[next(iter(bucket.slices))]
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
