"""The `Strategy` base class, which is also the single-device strategy, and the registry of strategies."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, model_inputs, on_host
from nlpmt.config import DeviceOptions
from nlpmt.errors import ConfigError
from nlpmt.kernels import backends
from nlpmt.parallel import gpu
from nlpmt.parallel.determinism import deterministic
from nlpmt.parallel.devices import Machine, Replicas, Setup, check_devices, choose_setup
from nlpmt.parallel.shards import ShardRunner
from nlpmt.registry import Registry

T = TypeVar("T")
StrategyClass = TypeVar("StrategyClass", bound="type[Strategy]")

STRATEGIES: "Registry[Strategy]" = Registry("strategy")
_KEEPS_SHARDS: set[type] = set()  # not inherited, since a subclass may sum gradients in another order


def register_strategy(name: str, *, shards: bool = False) -> Callable[[StrategyClass], StrategyClass]:
    """A class decorator that makes a strategy a value of the `strategy` key.

    `shards=True` declares that it leaves all computation to a built-in strategy's `prepare`, `train` and `evaluate`,
    so that a run with `shards` stays bit-identical. Without it, the strategy is refused when `shards` is set.
    """

    def register(cls: StrategyClass) -> StrategyClass:
        if name == "auto" or not (isinstance(cls, type) and issubclass(cls, Strategy)):
            raise ConfigError(f"register_strategy({name!r}) needs a free name and a subclass of nlpmt.Strategy.")
        STRATEGIES.add(name, cls)
        if shards:
            _KEEPS_SHARDS.add(cls)
        return cls

    return register


def setup_on(machine: Machine, options: DeviceOptions, launching: bool = False) -> Setup:
    """`choose_setup` among the strategies that are registered now, on devices that have been checked.

    A caller that will be `launching` workers, if the setup has any, leaves it to each to check its own GPU.
    """
    backends.torch_is_forced()  # refuses a mistyped value before any weights load
    setup = choose_setup(options, machine, {name: cls.replicas_are for name, cls in STRATEGIES.items()})
    if setup.shards and STRATEGIES[setup.strategy] not in _KEEPS_SHARDS:
        allowed = [name for name, cls in STRATEGIES.items() if cls in _KEEPS_SHARDS]
        raise ConfigError(
            f"strategy = {setup.strategy} does not promise the fixed sums that shards = {setup.shards} needs. "
            f"Set shards = none, or a strategy that does: {', '.join(allowed)}."
        )
    if not (launching and setup.launch and setup.gpus):
        check_devices(setup, machine)
    return setup


class Strategy:
    """Runs the model on a whole batch, on one device or several. Every process makes the same calls in the same order.

    With `shards`, a batch holds all of a task's examples in an update, and the strategy decides only which replica
    computes each shard.
    """

    replicas_are: ClassVar[Replicas] = "one"
    _runner: ShardRunner | None = None

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.device = torch.device(setup.devices[0])
        self.model: nn.Module = nn.Identity()
        self._exit_stack = ExitStack()

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that scores, logs and writes."""
        return self.setup.rank == 0

    def __enter__(self) -> Self:
        for number in self.setup.gpus:
            gpu.start(number)
        if self.setup.shards:
            self._exit_stack.enter_context(deterministic(self.device))
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self._exit_stack.close()

    def prepare(self, model: nn.Module) -> None:
        """Move a phase's model to the devices. Its parameters must stay the objects that the optimizer gets."""
        self._close_runner()
        self.model = model.to(self.device)
        if self.setup.shards:
            self._runner = ShardRunner(self.model, self.setup, in_group=self.replicas_are == "processes")

    def release(self) -> None:
        """Drop the model, to free its memory for the next one."""
        self._close_runner()
        self.model = nn.Identity()

    def _close_runner(self) -> None:
        if self._runner:
            self._runner.close()
            self._runner = None

    def train(self, batch: Batch, work: object, weight: Tensor, last: bool) -> HeadOutput:
        """Accumulate the gradient of `weight` times the loss sum, and return the whole batch's result on the host.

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
        """The forward pass on this process's rows. `work` is the `ForwardSpec`: pass it to the model unchanged."""
        return self.model(model_inputs(batch, self.device), work)

    def on_main(self, decide: Callable[[], T]) -> T:
        """Call a function in the main process alone, and broadcast its result to every process."""
        return decide()

    def largest(self, value: int) -> int:
        """The maximum of `value` over all processes: an all-reduce."""
        return value


register_strategy("single", shards=True)(Strategy)
