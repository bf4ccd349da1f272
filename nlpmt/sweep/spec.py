"""Reads and checks the `sweep` block. The keys that it varies are checked with each cell's config."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, replace
from typing import Any, Literal

from nlpmt.config import Layers, keys
from nlpmt.config.hocon.nodes import Block, Items, KeyPath, Node, Origin, Text, is_none, is_null, listed, show
from nlpmt.config.hocon.statements import Statement
from nlpmt.config.schema import run_key
from nlpmt.config.values import alternatives, convert
from nlpmt.errors import ConfigError, UserError, suggest

MAX_CELLS = 10_000
BLOCKS = ("grid", "search", "slurm")
SEED: KeyPath = ("random_seed",)
_SET_BY_THE_SWEEP = ("project_dir", "exp_name", "exp_dir", "run_name", "run_dir", "local_log_path", "sweep", "cuda")

Point = dict[KeyPath, Node]
"""One value for each key that is varied."""


@dataclass(frozen=True)
class SweepOptions:
    seeds: tuple[int, ...] = run_key((), "Each cell runs once with each.", low=0)
    executor: Literal["auto", "local", "slurm"] = run_key("auto", "Where the runs go.")
    jobs: Literal["auto"] | int = run_key("auto", "Runs at a time.", low=1)
    gpus_per_job: int = run_key(1, "The GPUs that one run gets.", low=1)


@dataclass(frozen=True)
class SlurmOptions:
    partition: str | None = run_key(None, "As in sbatch.")
    account: str | None = run_key(None, "As in sbatch.")
    qos: str | None = run_key(None, "As in sbatch.")
    constraint: str | None = run_key(None, "As in sbatch.")
    minutes: int = run_key(240, "A job's time limit.", low=3)
    cpus: int = run_key(4, "A job's cores.", low=1)
    memory_gb: int | None = run_key(None, "A job's memory.", low=1)
    max_timeouts: int = run_key(3, "How often a job is requeued at its time limit.", low=0)
    sbatch: Mapping[str, str] = run_key({}, "Further flags.")


@dataclass(frozen=True)
class SearchOptions:
    trials: int = run_key(20, "Settings tried for each point of the grid.", low=1, high=MAX_CELLS)
    sampler: Literal["tpe", "random"] = run_key("tpe", "How they are chosen.")
    seed: int = run_key(0, "The sampler's seed.", low=0, below=2**32)
    round_size: int = run_key(4, "Trials chosen together, and run side by side.", low=1)


@dataclass(frozen=True)
class Bounds:
    low: float = run_key(MISSING, "The least value.")
    high: float = run_key(MISSING, "The greatest value.")
    log: bool = run_key(False, "Samples the logarithm.")
    step: float | None = run_key(None, "The distance between values.", above=0)


@dataclass(frozen=True)
class Axis:
    """A key and its values; for a range, its two ends. `label` is its place in the block."""

    path: KeyPath
    values: tuple[Node, ...]
    label: str
    origin: Origin
    bounds: Bounds | None = None
    integer: bool = False


@dataclass(frozen=True)
class Spec:
    options: SweepOptions
    grid: tuple[Axis, ...]
    seeds: tuple[Axis, ...]  # one, or none
    space: tuple[Axis, ...]  # what is searched
    search: SearchOptions
    slurm: SlurmOptions | None  # None runs locally

    @property
    def libraries(self) -> list[str]:
        return [*["optuna"] * bool(self.space), "submitit"]


def points(axes: Iterable[Axis]) -> list[Point]:
    """Every combination; the last axis varies fastest."""
    choices = [[(axis.path, value) for value in axis.values] for axis in axes]
    return [dict(pairs) for pairs in itertools.product(*choices)]


def probes(axes: Sequence[Axis]) -> list[Point]:
    """Each value of each axis once, with the other axes at their first."""
    start = {axis.path: axis.values[0] for axis in axes}
    return [start, *(start | {axis.path: value} for axis in axes for value in axis.values[1:])]


def layers_at(layers: Layers, point: Point) -> Layers:
    """The config of one cell: the point is its last layer, and it has no sweep block."""
    settings = {**point, ("sweep",): Text("none", False, layers.root.origin)}
    return layers.followed_by([each for path, node in settings.items() for each in _assignments(path, node)])


def _assignments(path: KeyPath, node: Node) -> Iterator[Statement]:
    for length in range(1, len(path) + isinstance(node, Block)):
        yield Statement(path[:length], (), node.origin)
    if isinstance(node, Block):
        for name, inner in node.entries.items():
            yield from _assignments((*path, name), inner)
    else:
        yield Statement(path, (node,), node.origin)


def written(node: Node) -> str:
    """A value as it would be typed, without quotes."""
    if isinstance(node, Text):
        return node.text or "none"
    if isinstance(node, Items):
        return f"[{', '.join(map(written, node.items))}]"
    return f"{{{', '.join(f'{name} = {written(value)}' for name, value in node.entries.items())}}}"


def describe(point: Point) -> str:
    return ", ".join(f"{'.'.join(path)} = {written(value)}" for path, value in point.items())


@contextmanager
def errors_name_cell(point: Point) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise type(error)(f"{error}\nThe cell is: {describe(point)}.") from None


def leaves(block: Block, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Node]]:
    for name, node in block.entries.items():
        if isinstance(node, Block):
            yield from leaves(node, (*path, name))
        else:
            yield (*path, name), node


def read_spec(root: Block) -> Spec:
    block = _block(root, "sweep", "sweep")
    if block is None:
        raise ConfigError("The config has no sweep block. Add one, such as sweep { grid { lr = [1e-5, 3e-5] } }.")
    options = SweepOptions(**_fields(block, SweepOptions, "sweep", blocks=BLOCKS))
    grid, search, slurm = (_block(block, name, f"sweep.{name}") for name in BLOCKS)
    seeds = block.entries.get("seeds")
    on_slurm = options.executor == "slurm" or (options.executor == "auto" and slurm is not None)
    cluster = _slurm(slurm) if slurm else SlurmOptions()
    search_options, space = _search(search) if search else (SearchOptions(), ())
    spec = Spec(
        options=options,
        grid=tuple(_choices(path, node, "grid") for path, node in (leaves(grid) if grid else ()) if not is_null(node)),
        seeds=(Axis(SEED, listed(seeds), "sweep.seeds", seeds.origin),) if seeds and options.seeds else (),
        space=space,
        search=search_options,
        slurm=cluster if on_slurm else None,
    )
    _check_axes(spec, root, block.origin)
    return spec


def _block(parent: Block, name: str, label: str) -> Block | None:
    node = parent.entries.get(name)
    if node is None or is_none(node):
        return None
    if not isinstance(node, Block):
        raise node.origin.error(f"{label} must be a block, {name} {{ ... }}, not {show(node)}.")
    return node


def _fields(block: Block, options: type, label: str, blocks: tuple[str, ...] = ()) -> dict[str, Any]:
    known, values = keys.keys_of(options), {}
    for name, node in block.entries.items():
        if name in blocks or is_null(node):
            continue
        if name not in known:
            varied = label == "sweep" and name in keys.GLOBAL and name != "random_seed"
            advice = f"To vary it, write grid.{name}." if varied else suggest(name, [*known, *blocks])
            raise node.origin.error(f"unknown key {name!r} in {label}. {advice}")
        values[name] = convert(node, known[name], f"{label}.{name}")
    return values


def _slurm(block: Block) -> SlurmOptions:
    options = SlurmOptions(**_fields(block, SlurmOptions, "sweep.slurm"))
    for path, node in leaves(block):  # each becomes a line of a shell script
        if not written(node).isprintable():
            raise node.origin.error(f"sweep.slurm.{'.'.join(path)} must be one line of text.")
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", path[-1]):
            raise node.origin.error(f"{path[-1]!r} is not a flag of sbatch. Write its long name, without the dashes.")
        if path[-1].replace("_", "-") in ("job-name", "output", "error", "array", "signal", "time", "ntasks", "nodes"):
            remedy = "Set sweep.slurm.minutes." if path[-1] == "time" else "Leave it out."
            raise node.origin.error(f"the sweep sets sbatch's --{path[-1]} itself. {remedy}")
    return options


def _choices(path: KeyPath, node: Node, part: str) -> Axis:
    label = ".".join(("sweep", part, *path))
    if not (values := listed(node)):
        raise node.origin.error(f"{label} lists no value. Give it some, or set it to null.")
    return Axis(path, values, label, node.origin)


def _search(block: Block) -> tuple[SearchOptions, tuple[Axis, ...]]:
    # A single value is an option of the search, so that a mistyped option is not taken for a key to sample.
    sampled = {
        name: node
        for name, node in block.entries.items()
        if not isinstance(node, Text) or name in keys.GLOBAL or "," in node.text
    }
    options = SearchOptions(**_fields(block, SearchOptions, "sweep.search", blocks=tuple(sampled)))
    if not (space := tuple(axis for name, node in sampled.items() for axis in _space((name,), node))):
        raise block.origin.error(
            "sweep.search has nothing to sample. Add a range, such as lr { low = 1e-5, high = 1e-4 }."
        )
    return options, space


def _space(path: KeyPath, node: Node) -> Iterator[Axis]:
    if not isinstance(node, Block):
        if not is_null(node):
            yield _choices(path, node, "search")
    elif node.entries.keys() & keys.keys_of(Bounds).keys() or (path[-1] in keys.GLOBAL and _is_number(path)):
        yield _range(path, node)
    else:
        for name, inner in node.entries.items():
            yield from _space((*path, name), inner)


def _is_number(path: KeyPath) -> bool:
    return bool({int, float} & set(alternatives(keys.GLOBAL[path[-1]].type)))


def _range(path: KeyPath, block: Block) -> Axis:
    label = ".".join(("sweep.search", *path))
    values = _fields(block, Bounds, label)
    if not {"low", "high"} <= values.keys() or values["low"] >= values["high"]:
        raise block.origin.error(f"{label} needs a low and a greater high.")
    bounds, ends = Bounds(**values), (block.entries["low"], block.entries["high"])
    if bounds.log and (bounds.low <= 0 or bounds.step):
        raise block.origin.error(f"{label} has log = 1, so it needs a low above 0 and no step.")
    if path[-1] in keys.GLOBAL:
        integer = float not in alternatives(keys.GLOBAL[path[-1]].type)
    else:
        integer = all(written(end).lstrip("+-").isdecimal() for end in ends)
    if integer and (bounds.step or 1) % 1:
        raise block.origin.error(f"{label} is a whole number, so its step must be one too.")
    steps = (bounds.high - bounds.low) / bounds.step if bounds.step else 0
    if not math.isclose(steps, round(steps)):
        raise block.origin.error(f"{label}.step does not lead from low to high. Change one of the three.")
    return replace(_choices(path, Items(ends, block.origin), "search"), bounds=bounds, integer=integer)


def _check_axes(spec: Spec, root: Block, origin: Origin) -> None:
    axes, fixed = (*spec.grid, *spec.seeds, *spec.space), dict(leaves(root))
    if not axes:
        raise origin.error("the sweep block varies nothing. Give it a grid, seeds or a search.")
    first: dict[KeyPath, Axis] = {}
    for axis in axes:
        name = ".".join(axis.path)
        if axis.path[0] in _SET_BY_THE_SWEEP:
            raise axis.origin.error(f"{name} cannot vary: the sweep gives each run its folder and its devices.")
        if first.setdefault(axis.path, axis) is not axis:
            raise axis.origin.error(f"{first[axis.path].label} and {axis.label} both set {name}. Remove one.")
        if axis.path in fixed and fixed[axis.path].origin.source == "the overrides" != axis.origin.source:
            raise ConfigError(f"The overrides set {name}, which {axis.label} would replace. Override {axis.label}.")
    trials = spec.search.trials if spec.space else 1
    count = trials * math.prod(len(axis.values) for axis in (*spec.grid, *spec.seeds))
    if count > MAX_CELLS:
        raise origin.error(f"the sweep has {count:,} cells, and the limit is {MAX_CELLS:,}. List fewer values.")
