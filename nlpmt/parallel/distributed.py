"""The `ddp` strategy: DistributedDataParallel, with one process for each replica."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nlpmt.batch import Batch, HeadOutput, cut, detached, gather, model_inputs, on_host
from nlpmt.errors import RunError, UserError, is_out_of_memory
from nlpmt.parallel.exchange import all_gather_objects
from nlpmt.parallel.strategy import Strategy, register_strategy
from nlpmt.parallel.threads import torch_threads

T = TypeVar("T")


class CollectiveError(RunError):
    """Another worker did not join a collective. Its own failure, if it reports one, is the cause."""


class _WithDummyParameter(nn.Module):
    """Idle heads and empty shards need `find_unused_parameters`. The dummy stops torch's warning that it found none."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.model, self.dummy = model, nn.Parameter(torch.zeros(1, device=device))

    def forward(self, shard: Batch, spec: object) -> HeadOutput:
        result = self.model(shard, spec)
        # Otherwise DDP would wait for the gradient of a weight that reaches the outputs but not the loss.
        return result._replace(outputs=detached(result.outputs))


@register_strategy("ddp", shards=True)
class DistributedStrategy(Strategy):
    """A process group, over NCCL or gloo. To sync gradients another way, override `wrap` and `backward`."""

    replicas_are = "processes"
    wrapped: Any = None

    def __enter__(self) -> Self:
        super().__enter__()
        if not self.setup.shards:
            self._exit_stack.enter_context(torch_threads(self.setup.threads or 1))
        backend = "cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo"
        with self._collective_errors():
            dist.init_process_group(backend, timeout=timedelta(seconds=self.setup.timeout))
        return self

    def __exit__(self, kind: object = None, *_: object) -> None:
        super().__exit__()
        if kind is None or self.device.type == "cpu":  # after a failure, NCCL would wait here for the others
            dist.destroy_process_group()

    def prepare(self, model: nn.Module) -> None:
        super().prepare(model)
        if not self.setup.shards:
            with self._collective_errors():
                self.wrapped = self.wrap(self.model)

    def release(self) -> None:
        super().release()
        self.wrapped = None

    def wrap(self, model: nn.Module) -> nn.Module:
        """The module that `backward` runs, as `self.wrapped`."""
        return DistributedDataParallel(_WithDummyParameter(model, self.device), find_unused_parameters=True)

    def backward(self, shard: Batch, work: object, weight: Tensor, last: bool) -> HeadOutput:
        """The forward and backward pass on this process's shard, which may be empty. Sync the gradients if `last`."""
        with nullcontext() if last else self.wrapped.no_sync():
            result = self.wrapped(shard, work)
            (result.loss_sum * weight * self.setup.replicas).backward()  # DDP averages, and we need the sum
        return result

    def train(self, batch: Batch, work: object, weight: Tensor, last: bool) -> HeadOutput:
        with self._collective_errors():
            if self.setup.shards:
                return super().train(batch, work, weight, last)
            return self._all_gather(self.backward(self.shard(batch), work, weight, last))

    def evaluate(self, batch: Batch, work: object) -> HeadOutput:
        with torch.no_grad(), self._collective_errors():
            if self.setup.shards:
                return super().evaluate(batch, work)
            return self._all_gather(self.model(self.shard(batch), work))

    def shard(self, batch: Batch) -> Batch:
        """This process's examples of a batch, as tensors on its device."""
        return model_inputs(cut(batch, self.setup.replicas)[self.setup.rank], self.device)

    def _all_gather(self, result: HeadOutput) -> HeadOutput:
        return gather(all_gather_objects(on_host(result)))

    def on_main(self, decide: Callable[[], T]) -> T:
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = decide()
            except (UserError, RunError) as error:
                outcome[1] = error
        with self._collective_errors():
            dist.broadcast_object_list(outcome, src=0)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def largest(self, value: int) -> int:
        values = torch.tensor(value)
        with self._collective_errors():
            dist.all_reduce(values, dist.ReduceOp.MAX)
        return int(values)

    @contextmanager
    def _collective_errors(self) -> Iterator[None]:
        """Raise CollectiveError if a collective fails. gloo raises plain RuntimeErrors, so their text is matched."""
        try:
            yield
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            text = str(error).lower()
            # Of several collectives that time out together, only the first names gloo.
            if not isinstance(error, dist.DistError) and not any(sign in text for sign in ("gloo", "pair closure")):
                raise
            if "timed out" in text or "timeout" in text:
                raise CollectiveError(
                    f"Worker {self.setup.rank} waited {self.setup.timeout:g} s for the others: one of them hangs. "
                    "If it was only slow, raise ddp_timeout."
                ) from error
            raise CollectiveError(
                f"Worker {self.setup.rank} lost contact with the others: {str(error)[:300]}"
            ) from error
