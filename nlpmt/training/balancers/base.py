"""The `Balancer` base class, and the registry of balancers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from torch import Tensor

from nlpmt import extras
from nlpmt.config import Config
from nlpmt.config.dump import format_value
from nlpmt.config.hocon.nodes import Origin, Text
from nlpmt.config.keys import keys_of
from nlpmt.config.values import convert
from nlpmt.errors import ConfigError, suggest
from nlpmt.registry import Registry

BalancerClass = TypeVar("BalancerClass", bound="type[Balancer]")
NEEDS = ("losses", "gram", "losses_after")

BALANCERS: "Registry[Balancer]" = Registry("balancer")


class BalancerStep:
    """One update, as a balancer sees it. The tensors are float64, on the CPU, and in the order of `terms`."""

    number: int
    """The updates that the phase has made before this one."""
    terms: tuple[str, ...]
    """The names of its tasks and heads."""
    losses: Tensor
    """Each term's mean loss, times its `loss_weight` and its loss scale."""
    gram: Tensor
    """The dot products of those losses' gradients, over the encoder's trainable weights."""
    losses_after: Tensor
    """The same losses after the optimizer's step, on the same examples and with the same dropout."""

    def __init__(self, number: int, terms: Sequence[str], **known: Tensor) -> None:
        vars(self).update(known, number=number, terms=tuple(terms))

    def __getattr__(self, name: str) -> Any:
        where = ", and read it only in `update`" if name == "losses_after" else ""
        advice = f" List {name!r} in the balancer's `needs`{where}." if name in NEEDS else ""
        raise AttributeError(f"The step has no {name}.{advice}")


class Balancer:
    """Gives each loss term of an update a weight, where 1 is that of the plain sum. Each phase makes a new one.

    A field made by `run_key` is an option, which `balancer_options` sets. What the balancer learns belongs in `state`,
    as JSON values, which the checkpoints hold. During its calls, the global random generators are seeded by the step.
    """

    needs: ClassVar[Collection[str]] = ()
    """Which of `losses`, `gram` and `losses_after` it reads. With `gram`, its weights apply to the encoder alone."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, init=False, repr=False, eq=False)

    def __init__(self, terms: Sequence[str], steps_per_epoch: int, last_step: int | None, **options: Any) -> None:
        self.terms, self.steps_per_epoch, self.last_step = tuple(terms), steps_per_epoch, last_step
        self.state: dict[str, Any] = {}
        vars(self).update(options)

    def weights(self, step: BalancerStep) -> Sequence[float] | Tensor:
        """A weight for each of `step.terms`, which may be any of the phase's `terms`."""
        raise NotImplementedError

    def update(self, step: BalancerStep) -> None:
        """Learn from a step that the optimizer has made. Here `step.losses` is there whatever `needs` says."""


def register_balancer(name: str) -> Callable[[BalancerClass], BalancerClass]:
    """A class decorator that makes a balancer a value of the `balancer` key."""

    def register(cls: BalancerClass) -> BalancerClass:
        if name == "none" or not (isinstance(cls, type) and issubclass(cls, Balancer)):
            raise ConfigError(f"register_balancer({name!r}) needs a free name and a subclass of nlpmt.Balancer.")
        if cls.weights is Balancer.weights:
            raise ConfigError(f"The balancer {name} must define weights(self, step).")
        if isinstance(cls.needs, str) or set(cls.needs).difference(NEEDS):
            raise ConfigError(f"The needs of the balancer {name} must be a list of some of {list(NEEDS)}.")
        BALANCERS.add(name, cls)
        return cls

    return register


class BalancerChoice(NamedTuple):
    """The balancer that a config names, and its checked options."""

    name: str
    cls: type[Balancer]
    options: Mapping[str, Any]
    idle: bool = False  # it weighs the encoder's gradients, and the encoder is frozen


def choose_balancer(config: Config) -> BalancerChoice | None:
    """Refuses an unknown name or option, and a balancer whose libraries are not installed."""
    if (name := config.balancer) is None:
        return None
    if name not in BALANCERS:
        raise ConfigError(f"balancer: there is no balancer {name!r}. {suggest(name, BALANCERS)}")
    cls, options = BALANCERS[name], {}
    extras.require(f"The balancer {name}", *getattr(cls, "_libraries", ()))
    known = keys_of(cls)
    for option, value in (config.balancer_options or {}).items():
        if option not in known:
            advice = suggest(option, known) if known else "It takes none."
            raise ConfigError(f"balancer_options: the balancer {name} has no option {option!r}. {advice}")
        origin = Origin("", 0, Path())
        try:
            options[option] = convert(Text(format_value(value), False, origin), known[option], option)
        except ConfigError as problem:
            raise ConfigError(f"balancer_options{str(problem).removeprefix(str(origin))}") from None
    return BalancerChoice(name, cls, options, "gram" in cls.needs and config.encoder.transfer_paradigm == "frozen")
