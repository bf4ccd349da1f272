"""Runs a batch as a fixed number of shards, so that the result is bit-identical on any number of devices.

A shard is one forward and backward pass on one thread. Threads share the weights; `gradients.py` sums their gradients.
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

from nlpmt.batch import Batch, HeadOutput, cut_by_length, detached, gather, model_inputs, on_host, take
from nlpmt.parallel.devices import Setup
from nlpmt.parallel.exchange import all_gather_objects
from nlpmt.parallel.gradients import GradientSums
from nlpmt.parallel.threads import in_threads, without_autocast_cache
from nlpmt.parallel.tree import share

# The gradient of a weight with this many elements is summed during the backward pass, which saves memory and starts
# communication early. But threads wait for each other at each such weight, so the higher limit applies when they are
# few enough to hold at most 1 + log2(shards) extra gradients. Neither limit affects the result.
LARGE, LARGE_AMONG_THREADS = 1 << 16, 1 << 20


class ShardRunner:
    """Runs this process's shards, as many at once as it has GPUs or CPU threads."""

    def __init__(self, model: nn.Module, setup: Setup, in_group: bool) -> None:
        """The model is on the first device. `in_group` says that other processes compute shards too."""
        assert setup.shards
        self._model: Any = model
        self._shards, self._threads = setup.shards, setup.shards_at_once
        self._rank, self._processes = (setup.rank, setup.replicas) if in_group else (0, 1)
        first, *others = dict.fromkeys(setup.devices)
        self._copies = {first: model} | {device: copy.deepcopy(model).to(device) for device in others}
        self._free_devices: SimpleQueue[str] = SimpleQueue()
        for thread in range(self._threads):
            self._free_devices.put(setup.devices[thread % len(setup.devices)])
        self._weights = {own: list(own.parameters()) for own in self._copies.values()}
        self._keys: dict[Tensor, int] = {weight: key for key, weight in enumerate(self._weights[model])}
        self._embeddings = [module for module in model.modules() if isinstance(module, nn.Embedding)]
        few_threads = self._threads == 2 or (self._threads > 2 and self._shards <= 4)
        limit = LARGE_AMONG_THREADS if few_threads and self._processes == 1 else LARGE  # processes must agree on it
        self._large = {key for weight, key in self._keys.items() if weight.requires_grad and weight.numel() >= limit}
        self._local = threading.local()
        self._hooks = [
            weight.register_hook(partial(self._gradient_hook, key, weight.new_zeros(()).expand(weight.shape)))
            for weights in self._weights.values()
            for key, weight in enumerate(weights)
            if key in self._large
        ]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def evaluate(self, batch: Batch, spec: object) -> HeadOutput:
        def run(model: nn.Module, shard: Batch, _: int) -> HeadOutput:
            with torch.no_grad():
                return model(shard, spec)

        cut = cut_by_length(batch, self._shards)
        return self._gather(self._run(run, batch, cut), cut)

    def train(self, batch: Batch, spec: object, weight: Tensor) -> HeadOutput:
        """Set the gradient of `weight` times the batch's loss sum, on the weights that `spec` trains."""
        cut = cut_by_length(batch, self._shards)
        weights = {self._keys[parameter]: parameter for parameter in self._model.trainable_parameters(spec)}
        tables = {self._keys[table.weight] for table in self._embeddings if table.sparse}
        sums = GradientSums(weights, self._large, tables, len(cut), self._own_shards(cut), self._processes > 1)

        def run(model: nn.Module, shard: Batch, number: int) -> HeadOutput:
            with torch.enable_grad():
                result = model(shard, spec)
                loss = result.loss_sum * weight.to(shard["input_ids"].values.device)
            if weights:
                self._backward(loss, {key: self._weights[model][key] for key in weights}, sums, number)
            return result._replace(loss_sum=result.loss_sum.detach(), outputs=detached(result.outputs))

        results = self._run(run, batch, cut)
        sums.store()
        return self._gather(results, cut)

    def _backward(self, loss: Tensor, weights: dict[int, Tensor], sums: GradientSums, shard: int) -> None:
        added = set()

        def add_now(key: int, gradient: Tensor) -> None:
            added.add(key)
            sums.add(shard, key, gradient)

        self._local.add = add_now
        try:
            # Keep the backward pass on this thread, even for a GPU: the hook finds its shard in a thread-local.
            with torch.autograd.set_multithreading_enabled(False):
                gradients = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
        finally:
            del self._local.add
        sums.add_rest(shard, {key: found for key, found in zip(weights, gradients, strict=True) if key not in added})

    def _gradient_hook(self, key: int, placeholder: Tensor, gradient: Tensor | None) -> Tensor | None:
        """Sum a large gradient as soon as it exists, and give autograd a placeholder that takes no memory."""
        if gradient is None or not hasattr(self._local, "add"):
            return None
        self._local.add(key, gradient)
        return None if gradient.is_sparse else placeholder

    def _own_shards(self, cut: Sequence[np.ndarray]) -> range:
        return share(len(cut), self._rank, self._processes)

    def _run(
        self, run: Callable[[nn.Module, Batch, int], HeadOutput], batch: Batch, cut: Sequence[np.ndarray]
    ) -> list[HeadOutput]:
        def on_a_free_device(number: int) -> HeadOutput:
            with self._free_device() as (device, model), without_autocast_cache():
                return run(model, model_inputs(take(batch, cut[number]), device), number)

        self._sync_copies()
        # Copy to the host only at the end, to avoid a GPU sync between shards.
        return [on_host(result) for result in in_threads(on_a_free_device, self._own_shards(cut), self._threads)]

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
    def _sync_copies(self) -> None:
        for other in (own for own in self._weights if own is not self._model):
            for mine, theirs in zip(self._model.modules(), other.modules(), strict=True):
                theirs.training = mine.training
            for source, target in zip(self._weights[self._model], self._weights[other], strict=True):
                target.copy_(source)

    def _gather(self, results: list[HeadOutput], cut: Sequence[np.ndarray]) -> HeadOutput:
        """Add the losses in shard order, and put the outputs back in batch order."""
        whole = gather(list(chain(*all_gather_objects(results))) if self._processes > 1 else results)
        return whole._replace(outputs=take(whole.outputs, np.argsort(np.concatenate(cut))))
