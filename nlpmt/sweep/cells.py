"""Builds the config of each point of the grid, and the hash that identifies its run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from nlpmt.catalogue import create_tasks, task_names
from nlpmt.config import Config, Layers, TaskNames, build_config, chosen_settings, keys, read_layers
from nlpmt.config.hocon.nodes import Block, KeyPath, Text, is_null
from nlpmt.config.identity import default_run_name, loaded_weights
from nlpmt.config.notes import unused_settings
from nlpmt.config.schema import SCHEDULED_OPTIMIZERS
from nlpmt.config.values import convert
from nlpmt.console import log
from nlpmt.errors import ConfigError
from nlpmt.hashing import digest
from nlpmt.registry import load_plugins
from nlpmt.run_files import LOG
from nlpmt.sweep.spec import SEED, Axis, Point, errors_name_cell, layers_at, leaves, written
from nlpmt.tasks.declared import holds_out

SEPARATOR = "__"
_MAX_LABEL = 160
_KEYS = keys.GLOBAL | keys.DECLARATION
_BALANCING = ("balancer", "balancer_options")
_ALREADY_HASHED = ("batch_size", "accumulation_steps", "precision")


class Unread(NamedTuple):
    """A setting that cannot change a cell's result."""

    value: object
    why: str


@dataclass(frozen=True, eq=False)
class Cell:
    """A run that has no folder yet. Cells with the same `key` are the same run.

    Those with the same `variant` differ only in their `repetition`, which is the seed and the folds. Variants with the
    same `effective` settings are twins: they differ only in what is `unread`.
    """

    point: Point
    config: Config
    key: str
    label: str
    variant: str
    repetition: str
    effective: str
    target_settings: str
    unread: Mapping[str, Unread]
    intermediate: "Cell | None" = None
    is_intermediate: bool = False
    balancer_refusal: str = ""
    """Why it runs without the balancer that it was given."""

    @property
    def sweep_dir(self) -> Path:
        return self.config.project_dir / self.config.exp_name


def after_pretraining(config: Config) -> Config:
    """A transfer's config, once its pretraining is another run's."""
    return replace(config, do_pretrain=False, load_pretrain_checkpoint=None)


def with_run_dir(config: Config, sweep_dir: Path, name: str) -> Config:
    folder = sweep_dir / name
    return replace(config, run_name=name, run_dir=folder, local_log_path=folder / LOG)


class Cells:
    """Makes the cells of one config."""

    def __init__(self, files: Sequence[str | Path], overrides: Sequence[str]) -> None:
        self._layers = read_layers(files, overrides)
        self.root = self._layers.root
        self._base = dict(leaves(self.root))
        self._plugins: tuple[str, ...] | None = None
        self._names: dict[str, TaskNames] = {}  # by the declarations
        name = self._base.get(("run_name",))
        self._prefix = written(name) if name and not name.origin.bundled and not is_null(name) else ""

    def at(self, point: Point) -> Cell | None:
        """None for a transfer from a task to itself, as on the diagonal of a grid of tasks.

        A cell with nothing to balance, such as a single-task baseline, goes without the balancer.
        """
        with errors_name_cell(point):
            try:
                (layers, config, names), refusal = self._build(point), ""
            except ConfigError as error:
                if self._is_self_transfer(point):
                    return None
                if not (plain := self._with_nothing_to_balance(point)):
                    raise
                (layers, config, names), refusal = self._build(plain), str(error)
                point = {path: plain[path] for path in point}
            _check_for_sweep(config)
            changes = self._other_changes(layers.root)
            cell = replace(self._cell(point, config, changes, names), balancer_refusal=refusal)
            if first := _pretraining_of(config):
                intermediate = replace(self._cell(point, first, changes, names), is_intermediate=True)
                cell = replace(cell, intermediate=intermediate)
            return cell

    def use_plugins(self, plugins: tuple[str, ...]) -> None:
        if plugins != self._plugins:
            load_plugins(plugins)
            self._plugins, self._names = plugins, {}

    def _build(self, point: Point) -> tuple[Layers, Config, TaskNames]:
        layers = layers_at(self._layers, point)
        self.use_plugins(layers.plugins)
        if (declared := repr(layers.declarations)) not in self._names:
            self._names[declared] = task_names(layers.declarations)
        return layers, build_config(layers, self._names[declared]), self._names[declared]

    def _with_nothing_to_balance(self, point: Point) -> Point | None:
        """The point without a balancer, if that mends it and no update holds several losses."""
        none = Text("none", False, self.root.origin)
        plain = {path: none if path[0] in _BALANCING else node for path, node in point.items()}
        plain |= {(key,): none for key in _BALANCING}
        try:
            config = self._build(plain)[1]
        except ConfigError:
            return None
        return None if config.has_several_terms(True) or config.has_several_terms(False) else plain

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
            key, before = _KEYS.get(path[-1]), self._base.get(path)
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
            owner = path[1] if path[0] == "tasks" and len(path) > 1 else path[0]
            task = owner if owner in config.heads else names.find(owner)
            if task and task not in {*config.task_options, *config.together(config.task_options)}:
                return False
            if path[0] in _BALANCING:
                return bool(config.balancer)
            return bool(config.target_tasks) or not path[-1].startswith("target_train_")

        # Defaults are left out of the hash, so that a release with a new key still finds earlier runs.
        chosen = chosen_settings(config)
        changes = {path: value for path, value in changes.items() if concerns(path)}
        facts = [self._prefix, config.devices.precision, *loaded_weights(config)]
        key = digest(chosen, facts, sorted(changes.items()))[:10]

        settings = chosen | {".".join(path): value for path, value in changes.items()}
        repetition = {name: settings.pop(name) for name in chosen if name == "random_seed" or name.endswith(".fold")}
        unread = {name: Unread(settings[name], why) for name, why in _unread(config, names).items() if name in settings}
        facts += [config.do_pretrain, config.do_target_task_training, config.do_full_eval and config.write_preds]
        effective = digest({name: value for name, value in settings.items() if name not in unread}, facts)
        targets = digest({name: settings[name] for name in settings if name.rpartition(".")[0] in config.target_tasks})
        shown = [
            f"{'.'.join(path)}-{'+'.join(written(value).split(', '))[-40:].strip('[]{}')}"
            for path, value in point.items()
            if path not in (SEED, ("pretrain_tasks",), ("target_tasks",)) and concerns(path)
        ]
        label = SEPARATOR.join(filter(None, [self._prefix, default_run_name(config).rpartition("-")[0], *shown]))
        label = re.sub(r"[^A-Za-z0-9_.+-]+", "_", label).lstrip(".-+")[:_MAX_LABEL]
        label += f"{SEPARATOR}seed-{config.random_seed}"
        return Cell(point, config, key, label, digest(settings, facts), digest(repetition), effective, targets, unread)


def _unread(config: Config, names: TaskNames) -> dict[str, str]:
    """The settings that cannot change a result, and why. That takes more than a note in the log does."""
    unread = unused_settings(config, names) | {"checkpoint_minutes": "checkpoints change no result"}
    phases = {"": config.pretraining} | {f"{task}.": own.target_training for task, own in config.task_options.items()}
    for prefix, phase in phases.items():
        if phase.lr_schedule == "linear" and phase.optimizer in SCHEDULED_OPTIMIZERS:
            unread.setdefault(f"{prefix}lr_schedule", f"{phase.optimizer} decays linearly anyway")
    # These decide what the checkpoints hold, even if no head reads a layer, and even without pretraining.
    read = ["transformers_max_layer", "keep_all_checkpoints"]
    for task, options in config.task_options.items():
        if task in names.from_plugins:
            read += [f"{task}.{key}" for key in keys.HEAD]
        elif not options.use_classifier and names.head_keys[task]:
            read.append(f"{task}.classifier")  # on ModernBERT it also shapes the heads that score each token
    return {name: why for name, why in unread.items() if name not in read}


def check_effect(axis: Axis, lines: Sequence[Sequence[Cell | None]]) -> None:
    """Refuse an axis whose values all give the same run. Each line holds cells that differ in this axis alone."""
    if len(axis.values) > 1 and all(len({cell and cell.key for cell in line}) == 1 for line in lines):
        notes = [note for cell in lines[0] if cell for note in cell.config.notes if axis.path[-1] in note]
        why = notes[0] if notes else "Its values are equal, or nothing reads them."
        raise axis.origin.error(f"every value of {axis.label} gives the same run. {why} Change or remove it.")
    if len(axis.values) > 1 and all(len({c and (c.effective, c.repetition) for c in line}) == 1 for line in lines):
        log.warning("%s has no effect on any cell: its values give twins.", axis.label)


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

    None too if a target keeps the head of what the run starts from, or if the pretraining's data depends on the rows
    that a target holds out.
    """
    heads = {config.task_options[task].use_classifier or task for task in config.target_tasks}
    if not (config.do_pretrain and config.do_target_task_training) or heads & set(config.pretrain_tasks):
        return None
    if any(config.task_options[head].keep_heads for head in heads) or _may_share_held_out_rows(config):
        return None
    if not config.has_several_terms(pretraining=True):
        config = replace(config, balancer=None, balancer_options=None)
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
