"""Chooses the strategy, devices and thread counts from the config and the machine, in one pure function."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import joblib
import torch

from nlpmt.config import DeviceOptions
from nlpmt.errors import ConfigError, suggest
from nlpmt.parallel.gpu import compute_capability

Replicas = Literal["one", "threads", "processes"]
"""What a strategy's replicas are."""

_GROUP_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True)
class Machine:
    """The cores, GPUs and environment variables that a run can see."""

    cores: int
    gpus: int = 0
    capability: Callable[[int], int] = lambda gpu: 8  # a function, since asking a real GPU starts CUDA
    environment: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def detect(cls, cuda: Literal["auto"] | tuple[int, ...] = "auto") -> "Machine":
        """Counting the GPUs does not start CUDA. If `cuda` chooses the CPU, they are not even counted."""
        cores = joblib.cpu_count(only_physical_cores=True)  # within this process's affinity and its container's quota
        return cls(cores, torch.cuda.device_count() if cuda else 0, compute_capability, dict(os.environ))


@dataclass(frozen=True)
class Setup:
    """The strategy, devices and threads that this process uses."""

    strategy: str = "single"
    replicas: int = 1  # over all processes and machines
    devices: tuple[str, ...] = ("cpu",)  # one for each replica in this process
    precision: str = "fp32"
    threads: int | None = None  # for each replica; None leaves torch's own number
    rank: int = 0
    launch: bool = False  # this process only starts the workers
    port: int | None = None
    timeout: float = 600.0
    shards: int | None = None

    @property
    def shards_at_once(self) -> int:
        """With `shards`, how many this process can compute side by side: one on each GPU, or on each CPU thread."""
        return len(self.devices) * ((self.threads or 1) if self.device_type == "cpu" else 1)

    @property
    def gpus(self) -> tuple[int, ...]:
        """The numbers of this process's GPUs, each once."""
        return tuple(torch.device(name).index or 0 for name in dict.fromkeys(self.devices) if name.startswith("cuda"))

    @property
    def device_type(self) -> str:
        return self.devices[0].partition(":")[0]

    def __str__(self) -> str:
        where = "the CPU" if self.device_type == "cpu" else ", ".join(self.devices)
        threads = f", {_counted(self.threads, 'thread')}{' each' * (self.replicas > 1)}" if self.threads else ""
        shards = f", {_counted(self.shards, 'shard')}" if self.shards else ""
        return f"{self.strategy}, {_counted(self.replicas, 'replica')} on {where}{threads}, {self.precision}{shards}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count > 1)}"


def choose_setup(options: DeviceOptions, machine: Machine, strategies: Mapping[str, Replicas]) -> Setup:
    """The setup that the options ask for. If it cannot be had exactly, raises ConfigError."""
    gpus = chosen_gpus(options, machine)
    group = _torchrun_group(machine.environment)
    if options.shards and options.cuda == options.replicas == "auto" and not group:
        gpus = gpus[: options.shards]
    several = len(gpus) > 1 if options.replicas == "auto" else options.replicas > 1
    name = options.strategy if options.strategy != "auto" else "ddp" if group or several else "single"
    if name not in strategies:
        raise ConfigError(f"strategy: there is no strategy {name!r}. {suggest(name, ['auto', *strategies])}")
    kind = strategies[name]
    if group and group["WORLD_SIZE"] > 1 and kind != "processes":
        raise ConfigError(
            f"strategy = {name} runs in one process, but torchrun started {group['WORLD_SIZE']}. Set strategy = ddp."
        )
    if kind != "processes":
        group = {}

    replicas = _replicas(options, name, kind, group.get("WORLD_SIZE"), len(gpus), machine.cores)
    _check_shards(options, replicas, started=bool(group))
    here = group.get("LOCAL_WORLD_SIZE", replicas)
    if gpus and (here > len(gpus) or (options.cuda != "auto" and here < len(gpus))):
        raise ConfigError(
            f"strategy = {name} would run {here} replicas on this machine, and cuda chooses {len(gpus)} GPUs. "
            "Make cuda list one GPU for each replica, or set cuda = -1 for the CPU."
        )
    if kind == "processes" and len(set(gpus[:here])) < len(gpus[:here]):
        raise ConfigError(f"cuda names a GPU twice, but each worker of {name} needs its own. Only dp can share one.")
    devices = tuple(f"cuda:{gpu}" for gpu in gpus[:here]) or ("cpu",) * here
    return Setup(
        strategy=name,
        replicas=replicas,
        devices=(devices[group["LOCAL_RANK"]],) if group else devices,
        precision=options.precision,
        threads=None if kind == "one" and not options.shards else _threads(machine, here, bool(group)),
        rank=group.get("RANK", 0),
        launch=kind == "processes" and not group,
        port=options.ddp_port,
        timeout=options.ddp_timeout,
        shards=options.shards,
    )


def _check_shards(options: DeviceOptions, replicas: int, started: bool) -> None:
    if not options.shards or replicas <= options.shards:
        return
    if started:
        source, fewer = f"torchrun started {replicas} workers", f"Start at most {options.shards}"
    elif options.replicas == "auto":
        source, fewer = f"cuda lists {replicas} GPUs", f"List at most {options.shards}"
    else:
        source, fewer = f"replicas = {replicas}", f"Set replicas = {options.shards} or fewer"
    raise ConfigError(
        f"{source}, but shards = {options.shards} has work for only {options.shards}. {fewer}, or set "
        f"shards = {replicas} or more, which makes it another run."
    )


def _threads(machine: Machine, replicas_here: int, in_group: bool) -> int:
    share, limit = max(1, machine.cores // replicas_here), machine.environment.get("OMP_NUM_THREADS", "")
    set_by_torchrun = in_group and replicas_here > 1 and limit == "1"
    return max(1, min(share, int(limit))) if limit.isdecimal() and not set_by_torchrun else share


def chosen_gpus(options: DeviceOptions, machine: Machine) -> tuple[int, ...]:
    gpus = tuple(range(machine.gpus)) if options.cuda == "auto" else options.cuda
    if absent := [gpu for gpu in gpus if gpu >= machine.gpus]:
        there = f"only GPUs 0 to {machine.gpus - 1}" if machine.gpus else "no GPU"
        raise ConfigError(f"cuda names GPU {absent[0]}, but torch sees {there}. Set cuda = auto, or -1 for the CPU.")
    return gpus


def check_devices(setup: Setup, machine: Machine) -> None:
    """Raise ConfigError if one of this process's GPUs cannot start, or if its devices lack the precision."""
    if setup.precision == "tf32" and not setup.gpus:
        raise ConfigError("precision = tf32 needs a GPU, and this would run on the CPU. Set precision = fp32.")
    for gpu in setup.gpus:
        if (capability := machine.capability(gpu)) < 8 and setup.precision in ("bf16", "tf32"):
            raise ConfigError(
                f"precision = {setup.precision} needs compute capability 8 or more, and GPU {gpu} has {capability}. "
                "Set precision = fp16 or fp32, or list other GPUs in cuda."
            )


def _torchrun_group(environment: Mapping[str, str]) -> dict[str, int]:
    """This process's place among those that torchrun started; empty if it started none."""
    if "RANK" not in environment or "WORLD_SIZE" not in environment:
        return {}
    if missing := [name for name in _GROUP_VARIABLES if name not in environment]:
        raise ConfigError(f"The environment sets RANK and WORLD_SIZE but not {missing[0]}. Use torchrun or unset them.")
    group = {}
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"):
        value = environment.get(name, environment["WORLD_SIZE"])
        if not value.isdecimal():
            raise ConfigError(f"The environment variable {name} is {value!r}, not a whole number.")
        group[name] = int(value)
    if group["RANK"] >= group["WORLD_SIZE"] or group["LOCAL_RANK"] >= group["LOCAL_WORLD_SIZE"]:
        raise ConfigError(f"The environment names a rank outside its group: {group}.")
    return group


def _replicas(options: DeviceOptions, name: str, kind: Replicas, started: int | None, gpus: int, cores: int) -> int:
    fixed = 1 if kind == "one" else started
    if options.replicas == "auto":
        return fixed or gpus or min(cores, options.shards or cores)
    if fixed is not None and options.replicas != fixed:
        reason = f"strategy = {name} has one" if kind == "one" else f"torchrun started {fixed}"
        raise ConfigError(f"replicas = {options.replicas}, but {reason}. Set replicas = auto, or change the strategy.")
    return options.replicas
