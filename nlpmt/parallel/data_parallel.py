"""The `dp` strategy: DataParallel, with the replicas as threads of one process."""

from collections.abc import Sequence
from threading import Thread
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, cut, gather, model_inputs, on_host, size
from nlpmt.parallel.strategy import Strategy, register_strategy
from nlpmt.parallel.threads import set_torch_threads, without_autocast_cache


class ExampleParallel(nn.DataParallel):
    """torch's DataParallel, with a scatter that keeps examples whole and a gather that handles ragged outputs."""

    def scatter(self, inputs: tuple[Any, ...], kwargs: Any, device_ids: Sequence[Any]) -> Any:
        batch, spec = inputs
        shards = [shard for shard in cut(batch, len(device_ids)) if size(shard)]
        scattered = [(model_inputs(rows, torch.device(at)), spec) for rows, at in zip(shards, device_ids, strict=False)]
        return scattered, [{} for _ in scattered]

    def gather(self, outputs: Sequence[HeadOutput], output_device: Any) -> HeadOutput:
        losses = [result.loss_sum for result in outputs]
        total = sum(loss.to(output_device) if isinstance(loss, Tensor) else loss for loss in losses)
        return gather([on_host(result) for result in outputs])._replace(loss_sum=total)


class ThreadParallel(ExampleParallel):
    """DataParallel on the CPU, where torch's class would not split the batch. The threads share the weights."""

    def __init__(self, module: nn.Module, replicas: int, threads: int) -> None:
        nn.Module.__init__(self)
        self.module, self.threads = module, threads
        cpu: Any = torch.device("cpu")  # torch's class expects GPU indices here
        self.output_device, self.src_device_obj, self.device_ids = cpu, cpu, [cpu] * replicas

    def replicate(self, module: nn.Module, device_ids: Sequence[Any]) -> list[Any]:
        return [module] * len(device_ids)

    def parallel_apply(self, replicas: Sequence[Any], inputs: Sequence[Any], kwargs: Any) -> list[Any]:
        results: list[Any] = [None] * len(replicas)
        grad_enabled, threads_before = torch.is_grad_enabled(), torch.get_num_threads()

        def run(index: int) -> None:
            try:
                set_torch_threads(self.threads)
                with torch.set_grad_enabled(grad_enabled), without_autocast_cache():
                    results[index] = replicas[index](*inputs[index])
            except BaseException as error:
                results[index] = error

        # Not a pool: autograd orders the backward pass by per-thread counters, which reuse would make unpredictable.
        workers = [Thread(target=run, args=(index,)) for index in range(len(replicas))]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        torch.set_num_threads(threads_before)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results


@register_strategy("dp", shards=True)
class DataParallelStrategy(Strategy):
    """Threads of one process, each with a share of the batch: one for each GPU, or several on the CPU."""

    replicas_are = "threads"

    def prepare(self, model: nn.Module) -> None:
        super().prepare(model)
        if not self.setup.shards:
            self.model = self.wrap(self.model)

    def wrap(self, model: nn.Module) -> ExampleParallel:
        """The module that scatters a batch, runs `model` on each shard and gathers the results."""
        if self.device.type == "cpu":
            return ThreadParallel(model, self.setup.replicas, self.setup.threads or 1)
        return ExampleParallel(model, [torch.device(name) for name in self.setup.devices])

    def forward(self, batch: Batch, work: object) -> HeadOutput:
        return self.model(batch, work)
