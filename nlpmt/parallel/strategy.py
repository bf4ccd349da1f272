"""The interface of a strategy, which is also the strategy for one device."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, model_inputs, on_host
from nlpmt.config import DeviceOptions
from nlpmt.errors import ConfigError
from nlpmt.parallel.determinism import deterministic
from nlpmt.parallel.devices import Machine, Replicas, Setup, choose_setup
from nlpmt.parallel.shards import ShardRunner
from nlpmt.registry import Registry

T = TypeVar("T")
StrategyClass = TypeVar("StrategyClass", bound="type[Strategy]")

STRATEGIES: "Registry[Strategy]" = Registry("strategy")
_KEEPS_SHARDS: set[type] = set()  # not inherited, since a subclass may well compute in its own way


def register_strategy(name: str, *, shards: bool = False) -> Callable[[StrategyClass], StrategyClass]:
    """A class decorator that makes a strategy a value of the `strategy` key.

    `shards=True` promises that it leaves the computing to the `prepare`, `train` and `evaluate` of a built-in strategy,
    and so keeps the bits of a run with `shards`. Any other strategy is refused with that key.
    """

    def register(cls: StrategyClass) -> StrategyClass:
        if name == "auto" or not (isinstance(cls, type) and issubclass(cls, Strategy)):
            raise ConfigError(f"register_strategy({name!r}) needs a free name and a subclass of nlpmt.Strategy.")
        STRATEGIES.add(name, cls)
        if shards:
            _KEEPS_SHARDS.add(cls)
        return cls

    return register


def setup_on(machine: Machine, options: DeviceOptions) -> Setup:
    """`choose_setup` among the strategies that are registered now."""
    setup = choose_setup(options, machine, {name: cls.replicas_are for name, cls in STRATEGIES.items()})
    if setup.shards and STRATEGIES[setup.strategy] not in _KEEPS_SHARDS:
        able = [name for name, cls in STRATEGIES.items() if cls in _KEEPS_SHARDS]
        raise ConfigError(
            f"strategy = {setup.strategy} does not promise the fixed sums that shards = {setup.shards} needs. "
            f"Set shards = none, or a strategy that does: {', '.join(able)}."
        )
    return setup


class Strategy:
    """Runs the model on a whole batch, wherever its rows go. Every process makes the same calls in the same order.

    With `shards`, a batch is all of a task's examples in an update, and a strategy decides only who computes which
    shard of it.
    """

    replicas_are: ClassVar[Replicas] = "one"
    _runner: ShardRunner | None = None

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.device = torch.device(setup.devices[0])
        self.model: nn.Module = nn.Identity()
        self._entered = ExitStack()

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that scores, logs and writes."""
        return self.setup.rank == 0

    def __enter__(self) -> Self:
        if self.setup.shards:
            self._entered.enter_context(deterministic(self.device))
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self._entered.close()

    def prepare(self, model: nn.Module) -> None:
        """Take on the model of a phase. Its parameters stay the objects that the optimizer gets."""
        self._close_runner()
        self.model = model.to(self.device)
        if self.setup.shards:
            self._runner = ShardRunner(self.model, self.setup, in_group=self.replicas_are == "processes")

    def release(self) -> None:
        """Let go of the model, so that the next one has its memory."""
        self._close_runner()
        self.model = nn.Identity()

    def _close_runner(self) -> None:
        if self._runner:
            self._runner.close()
            self._runner = None

    def train(self, batch: Batch, work: object, weight: Tensor, last: bool) -> HeadOutput:
        """Add the gradient of `weight` times the batch's loss sum, and return the whole batch's result on the host.

        After the `last` batch of an update, each process holds the gradient summed over all replicas and batches.
        """
        if self._runner:
            return self._runner.train(batch, work, weight)
        result = self.forward(batch, work)
        (result.loss_sum * weight).backward()
        return on_host(result)

    def evaluate(self, batch: Batch, work: object) -> HeadOutput:
        """The whole batch's result on the host, without gradients."""
        if self._runner:
            return self._runner.evaluate(batch, work)
        with torch.no_grad():
            return on_host(self.forward(batch, work))

    def forward(self, batch: Batch, work: object) -> HeadOutput:
        """Run the rows that this process is responsible for. `work` goes to the model as it is."""
        return self.model(model_inputs(batch, self.device), work)

    def on_main(self, decide: Callable[[], T]) -> T:
        """Call a function in the main process alone, and give every process its result."""
        return decide()

    def largest(self, value: int) -> int:
        """The largest of the values that the processes pass."""
        return value


register_strategy("single", shards=True)(Strategy)
