"""Builds the config of each point of the grid, and the hash that identifies its run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from nlpmt.catalogue import create_tasks, task_names
from nlpmt.config import Config, Layers, TaskNames, build_config, chosen_settings, keys, read_layers
from nlpmt.config.hocon.nodes import Block, KeyPath, Node, Text, is_null
from nlpmt.config.hocon.statements import Statement
from nlpmt.config.identity import default_run_name
from nlpmt.config.values import convert
from nlpmt.errors import ConfigError, UserError
from nlpmt.hashing import digest
from nlpmt.registry import load_plugins
from nlpmt.sweep.spec import SEED, Axis, Point, describe, leaves, written
from nlpmt.tasks.declared import holds_out

SEPARATOR = "__"
_MAX_LABEL = 160
_ALREADY_HASHED = ("batch_size", "accumulation_steps", "precision")


@dataclass(frozen=True)
class Cell:
    """A run that has no folder yet. Cells with the same `key` are the same run."""

    point: Point
    config: Config
    key: str
    label: str
    intermediate: "Cell | None" = None

    @property
    def sweep_dir(self) -> Path:
        return self.config.project_dir / self.config.exp_name


@contextmanager
def errors_name_cell(point: Point) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise type(error)(f"{error}\nThe cell is: {describe(point)}.") from None


class Cells:
    """Makes the cells of one config."""

    def __init__(self, files: Sequence[str | Path], overrides: Sequence[str]) -> None:
        self._files, self._overrides = files, overrides
        self.root = read_layers(files, overrides).root
        self._base = dict(leaves(self.root))
        self._plugins: tuple[str, ...] | None = None
        name = self._base.get(("run_name",))
        self._prefix = written(name) if name and not name.origin.bundled and not is_null(name) else ""

    def at(self, point: Point) -> Cell | None:
        """None for a transfer from a task to itself, as on the diagonal of a grid of tasks."""
        with errors_name_cell(point):
            try:
                layers, config, names = self._build(point)
            except ConfigError:
                if self._is_self_transfer(point):
                    return None
                raise
            _check_for_sweep(config)
            changes = self._other_changes(layers.root)
            cell = self._cell(point, config, changes, names)
            if first := _pretraining_of(config):
                cell = replace(cell, intermediate=self._cell(point, first, changes, names))
            return cell

    def use_plugins(self, plugins: tuple[str, ...]) -> None:
        if plugins != self._plugins:
            load_plugins(plugins)
            self._plugins = plugins

    def _build(self, point: Point) -> tuple[Layers, Config, TaskNames]:
        settings = {**point, ("sweep",): Text("none", False, self.root.origin)}
        last = [statement for path, node in settings.items() for statement in _assignments(path, node)]
        layers = read_layers(self._files, self._overrides, last)
        self.use_plugins(layers.plugins)
        names = task_names(layers.declarations)
        return layers, build_config(layers, names), names

    def _is_self_transfer(self, point: Point) -> bool:
        if not point.keys() & {("pretrain_tasks",), ("target_tasks",)}:
            return False
        allowed: Point = {("allow_reuse_of_pretraining_parameters",): Text("1", False, self.root.origin)}
        try:
            config = self._build({**point, **allowed})[1]
        except ConfigError:
            return False
        return set(config.target_tasks) <= set(config.pretrain_tasks)

    def _other_changes(self, root: Block) -> dict[KeyPath, str]:
        """What a cell changes among the keys that do not define a run, such as the name of a training file."""
        changes = {}
        for path, node in leaves(root):
            key, before = (keys.GLOBAL | keys.DECLARATION).get(path[-1]), self._base.get(path)
            if key is None or key.about.defines_run or key.name in _ALREADY_HASHED:
                continue
            if before and written(before) == written(node):
                continue
            was, now = (key.default if n is None or is_null(n) else convert(n, key, key.name) for n in (before, node))
            if was != now:
                changes[path] = str(now)
        return changes

    def _cell(self, point: Point, config: Config, changes: Mapping[KeyPath, str], names: TaskNames) -> Cell:
        def concerns(path: KeyPath) -> bool:
            task = names.find(path[1] if path[0] == "tasks" and len(path) > 1 else path[0])
            if task and task not in config.task_options:
                return False
            return bool(config.target_tasks) or not path[-1].startswith("target_train_")

        # Defaults are left out of the hash, so that a release with a new key still finds earlier runs.
        chosen = chosen_settings(config)
        key = digest(
            chosen,
            [self._prefix, config.devices.precision, config.load_target_train_checkpoint, config.load_eval_checkpoint],
            sorted(change for change in changes.items() if concerns(change[0])),
        )[:10]
        shown = [
            f"{'.'.join(path)}-{'+'.join(written(value).split(', '))[-40:].strip('[]{}')}"
            for path, value in point.items()
            if path not in (SEED, ("pretrain_tasks",), ("target_tasks",)) and concerns(path)
        ]
        label = SEPARATOR.join(filter(None, [self._prefix, default_run_name(config).rpartition("-")[0], *shown]))
        label = re.sub(r"[^A-Za-z0-9_.+-]+", "_", label).lstrip(".-+")[:_MAX_LABEL]
        return Cell(point, config, key, f"{label}{SEPARATOR}seed-{config.random_seed}")


def check_effect(axis: Axis, lines: Sequence[Sequence[Cell | None]]) -> None:
    """Refuse an axis whose values all give the same run. Each line holds cells that differ in this axis alone."""
    if len(axis.values) > 1 and all(len({cell and cell.key for cell in line}) == 1 for line in lines):
        notes = [note for cell in lines[0] if cell for note in cell.config.notes if axis.path[-1] in note]
        why = notes[0] if notes else "Its values are equal, or nothing reads them."
        raise axis.origin.error(f"every value of {axis.label} gives the same run. {why} Change or remove it.")


def _check_for_sweep(config: Config) -> None:
    if config.random_seed < 0:
        raise ConfigError("A sweep cannot draw its seeds, or it would not find its runs again. Set sweep.seeds.")
    if config.run_dir != config.project_dir / config.exp_name / config.run_name:
        raise ConfigError("A sweep gives each run its own folder. Unset run_dir, and set project_dir or exp_name.")
    sweep_dir = str(config.project_dir / config.exp_name)
    if "%" in sweep_dir or not sweep_dir.isprintable():
        raise ConfigError(
            f"Jobs cannot log to {sweep_dir!r}. Set a project_dir and an exp_name without '%' or line breaks."
        )


def _pretraining_of(config: Config) -> Config | None:
    """A transfer's pretraining as its own run. None if a target needs a pretrained head: loading takes no heads.

    None too if its training data depends on the rows that a target holds out.
    """
    heads = {config.task_options[task].use_classifier or task for task in config.target_tasks}
    if not (config.do_pretrain and config.do_target_task_training) or heads & set(config.pretrain_tasks):
        return None
    if _may_share_held_out_rows(config):
        return None
    return replace(
        config,
        target_tasks=(),
        do_target_task_training=False,
        load_eval_checkpoint=None,
        write_preds=("val",) if config.write_preds else (),
        write_strict_glue_format=False,
        task_options={task: config.task_options[task] for task in config.pretrain_tasks},
        task_blocks={task: block for task, block in config.task_blocks.items() if task in config.pretrain_tasks},
    )


def _may_share_held_out_rows(config: Config) -> bool:
    """Whether a task of each phase reads one training file, and one of them holds rows of it out."""
    if not any(holds_out(own) for task, own in config.declarations.items() if task in config.task_options):
        return False
    tasks = create_tasks(config)

    def files(task: str) -> set[object]:
        """Each by its size, which a copy under another name has too. One that is not here goes by its name."""
        paths = (config.data_dir / file.path for layout in tasks[task].file_sets for file in layout.get("train", ()))
        return {path.stat().st_size if path.is_file() else path for path in paths}

    pairs = product(config.pretrain_tasks, config.target_tasks)
    return any(files(one) & files(other) and (holds_out(tasks[one]) or holds_out(tasks[other])) for one, other in pairs)


def _assignments(path: KeyPath, node: Node) -> Iterator[Statement]:
    for length in range(1, len(path) + isinstance(node, Block)):
        yield Statement(path[:length], (), node.origin)
    if isinstance(node, Block):
        for name, inner in node.entries.items():
            yield from _assignments((*path, name), inner)
    else:
        yield Statement(path, (node,), node.origin)
