"""Computes a batch in fixed shards, so that the result has the same bits whoever computes which.

A shard is one forward and backward pass on one thread. Its gradients never reach `.grad`: as the backward pass
produces them, they go into the tree of `tree.py`, and only the sum at its root does.
"""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, cut_by_length, gather, model_inputs, on_host, take
from nlpmt.errors import RunError
from nlpmt.parallel.devices import Setup
from nlpmt.parallel.exchange import Exchange, from_every_process
from nlpmt.parallel.threads import in_threads
from nlpmt.parallel.tree import NOTHING, Gradient, Rows, TreeSum, share, subtrees, total


class ShardRunner:
    """Runs this process's shards, as many at once as it has GPUs or CPU threads."""

    def __init__(self, model: nn.Module, setup: Setup, in_group: bool) -> None:
        """The model is on the first device. `in_group` says that other processes compute shards too."""
        assert setup.shards
        self._model: Any = model
        self._shards, self._lanes = setup.shards, setup.shards_at_once
        self._rank, self._processes = (setup.rank, setup.replicas) if in_group else (0, 1)
        first, *others = dict.fromkeys(setup.devices)
        self._copies = {first: model} | {device: copy.deepcopy(model).to(device) for device in others}
        self._free_devices: SimpleQueue[str] = SimpleQueue()
        for lane in range(self._lanes):
            self._free_devices.put(setup.devices[lane % len(setup.devices)])
        self._keys = {weight: key for key, weight in enumerate(model.parameters())}
        self._running = threading.local()
        self._hooks = [
            # A weight holds its accumulator only weakly, so it is kept here with the hook.
            (node, node.register_prehook(partial(self._divert, key)))
            for own in self._copies.values()
            for key, weight in enumerate(own.parameters())
            if weight.requires_grad
            for node in [torch.autograd.graph.get_gradient_edge(weight).node]
        ]

    def close(self) -> None:
        for _, hook in self._hooks:
            hook.remove()
        self._hooks.clear()

    def evaluate(self, batch: Batch, work: object) -> HeadOutput:
        def run(model: nn.Module, shard: Batch, _: int) -> HeadOutput:
            with torch.no_grad():
                return model(shard, work)

        cut = cut_by_length(batch, self._shards)
        return self._gathered(self._run(run, batch, cut), cut)

    def train(self, batch: Batch, work: object, weight: Tensor) -> HeadOutput:
        """Set the gradient of `weight` times the batch's loss sum, on the weights that `work` may change."""
        cut = cut_by_length(batch, self._shards)
        weights = {self._keys[moving]: moving for moving in self._model.moving(work)}
        tables = {self._keys[m.weight] for m in self._model.modules() if isinstance(m, nn.Embedding) and m.sparse}
        sums = _GradientSums(weights, tables, len(cut), self._own(cut), self._processes > 1)

        def run(model: nn.Module, shard: Batch, number: int) -> HeadOutput:
            # On this very thread, also for a GPU: that is how `_divert` knows the shard.
            with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
                result = model(shard, work)
                with sums.of_shard(number) as self._running.collect:
                    (result.loss_sum * weight.to(shard["input_ids"].values.device)).backward()
            return result

        results = self._run(run, batch, cut)
        sums.store()
        return self._gathered(results, cut)

    def _divert(self, key: int, gradients: tuple[Tensor | None]) -> tuple[None]:
        if gradients[0] is not None:
            self._running.collect(key, gradients[0])
        return (None,)

    def _own(self, cut: Sequence[np.ndarray]) -> range:
        return share(len(cut), self._rank, self._processes)

    def _run(
        self, run: Callable[[nn.Module, Batch, int], HeadOutput], batch: Batch, cut: Sequence[np.ndarray]
    ) -> list[HeadOutput]:
        def on_a_free_device(number: int) -> HeadOutput:
            with self._free_device() as (device, model), _without_autocast_cache():
                return run(model, model_inputs(take(batch, cut[number]), device), number)

        self._refresh_copies()
        # Brought to the host only now, so that a GPU is not waited for between its shards.
        return [on_host(result) for result in in_threads(on_a_free_device, self._own(cut), self._lanes)]

    @contextmanager
    def _free_device(self) -> Iterator[tuple[torch.device, nn.Module]]:
        name = self._free_devices.get()
        device = torch.device(name)
        try:
            with torch.cuda.device(device if device.type == "cuda" else -1):
                yield device, self._copies[name]
        finally:
            self._free_devices.put(name)

    @torch.no_grad()
    def _refresh_copies(self) -> None:
        for other in (own for own in self._copies.values() if own is not self._model):
            for mine, theirs in zip(self._model.modules(), other.modules(), strict=True):
                theirs.training = mine.training
            for source, target in zip(self._model.parameters(), other.parameters(), strict=True):
                target.copy_(source)

    def _gathered(self, results: list[HeadOutput], cut: Sequence[np.ndarray]) -> HeadOutput:
        """The losses are added in the order of the shards, and the outputs put back in that of the batch."""
        whole = gather(list(chain(*from_every_process(results))) if self._processes > 1 else results)
        return whole._replace(outputs=take(whole.outputs, np.argsort(np.concatenate(cut))))


@contextmanager
def _without_autocast_cache() -> Iterator[None]:
    """Threads may share that cache, and a weight that is used twice rounds otherwise if its cast is found there."""
    before = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(before)


class _GradientSums:
    """The gradients of one batch on their way to the root. Those of the weights in `tables` stay sparse."""

    def __init__(self, weights: dict[int, Tensor], tables: set[int], shards: int, own: range, in_group: bool) -> None:
        self._weights, self._tables, self._shards = weights, tables, shards
        dense = {key: weight for key, weight in weights.items() if key not in tables}
        self._exchange = Exchange(dense, shards) if in_group else None
        self._tree = TreeSum(subtrees(range(shards), own), self._at_a_root)
        self._kept: list[tuple[int, range, Gradient]] = []

    @contextmanager
    def of_shard(self, number: int) -> Iterator[Callable[[int, Tensor], None]]:
        """Yield the function that takes each weight's gradient from this shard."""
        leaf, unreached = range(number, number + 1), set(self._weights)

        def collect(key: int, gradient: Tensor) -> None:
            if key in unreached:
                unreached.remove(key)
                gradient = gradient.to(self._weights[key].device)
                self._tree.add(key, leaf, Rows.of(gradient) if key in self._tables else gradient.to_dense())
            elif key in self._weights:
                raise RunError("With shards, a head must not call backward, or checkpoint with use_reentrant=True.")

        yield collect
        for key in unreached:
            self._tree.add(key, leaf, None)

    def _at_a_root(self, key: int, node: range, gradient: Gradient) -> None:
        if self._exchange and key not in self._tables:
            assert not isinstance(gradient, Rows)
            self._exchange.add(key, node, gradient)
        else:
            self._kept.append((key, node, gradient))

    def store(self) -> None:
        """Finish the sums, and make them the weights' `.grad`."""
        if self._exchange:
            sums = self._exchange.finish()
            rows = list(chain(*from_every_process(self._kept)))
            for table in self._tables & self._weights.keys():
                sums[table] = total(self._shards, [(node, found) for key, node, found in rows if key == table])
        else:
            sums = {key: gradient for key, _, gradient in self._kept}
        self._kept.clear()
        for key, weight in self._weights.items():
            weight.grad = _as_grad(sums.pop(key), weight, may_be_shared=self._shards == 1)


def _as_grad(gradient: Gradient, weight: Tensor, may_be_shared: bool) -> Tensor:
    """In memory of its own and laid out like the weight, as clipping and the fused optimizers need it."""
    if gradient is None:
        return torch.full_like(weight, NOTHING)
    if isinstance(gradient, Rows):
        return gradient.as_sparse(weight.shape)
    if may_be_shared or gradient.stride() != weight.stride():
        return torch.empty_like(weight).copy_(gradient)
    return gradient
