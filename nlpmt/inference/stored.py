"""Loads a trained run: its config, its tasks, and for each the checkpoint and the model that score it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nlpmt.catalogue import create_tasks, task_names
from nlpmt.config import Config, build_config, defining_settings, read_layers, stored_value
from nlpmt.console import log
from nlpmt.data import Tokenizer
from nlpmt.errors import ConfigError, UserError, suggest
from nlpmt.inference.restore import Restorer, StoredBackbone
from nlpmt.model import MultiTaskModel
from nlpmt.parallel import STRATEGIES, Machine, Strategy, setup_on
from nlpmt.process_state import preserved
from nlpmt.registry import load_plugins, plugin_code
from nlpmt.run_files import DATA_RULES, ENCODER, PARAMS, PRETRAIN, RECORD
from nlpmt.runs.checkpoint_metadata import check_head
from nlpmt.runs.folder import shown
from nlpmt.runs.reader import RunReader
from nlpmt.runs.sources import CheckpointSource
from nlpmt.tasks import ALIASES, Task
from nlpmt.tasks.declaration import column_keys
from nlpmt.tasks.preparation import adopt
from nlpmt.training.checkpoints import Checkpoint


class StoredRun:
    def __init__(self, path: str | Path, overrides: Sequence[str] = ()) -> None:
        """`path` is a run folder, or one of the phases or checkpoints in it."""
        given = CheckpointSource("RUN", Path(path).expanduser().resolve())
        if not given.path.is_dir() or given.run_dir is None:
            inside = sorted(str(found.parent) for found in given.path.glob(f"*/{RECORD}"))
            hint = f"Did you mean {inside[0]}?" if inside else "Name the folder that holds run.json and checkpoints."
            raise UserError(f"{path} is not a run folder. {hint}")
        self.folder = given.run_dir
        reader = RunReader(self.folder)
        reader.refuse_newer()
        self._record = reader.read(RECORD)
        self.config = _read_config(self.folder, self._record, overrides)
        self._source = self._evaluated_source() if given.path == self.folder else given
        self._tasks = create_tasks(self.config)
        pretrained_here = self.config.pretrain_tasks if PRETRAIN in reader.phases() else ()
        self.names = tuple(sorted({*pretrained_here, *self.config.evaluated_tasks}))
        self._ready: set[str] = set()
        self._checkpoints: dict[str, Checkpoint] = {}
        self._models: dict[str, MultiTaskModel] = {}

    def _evaluated_source(self) -> CheckpointSource:
        """The checkpoints that the run's own evaluation used."""
        if named := self.config.load_eval_checkpoint:
            path, then = Path(named), self.config.run_dir
            moved = self.folder / path.relative_to(then) if path.is_relative_to(then) else path
            return CheckpointSource.named("load_eval_checkpoint", str(moved))
        if self._record.get("checkpoints_deleted"):
            raise UserError(
                f"The checkpoints of {self.folder} were deleted when it finished. Train it again under another "
                "run_name, with delete_checkpoints_when_done = 0."
            )
        return CheckpointSource("RUN", self.folder)

    @cached_property
    def backbone(self) -> StoredBackbone:
        with preserved():
            return StoredBackbone(self.config.encoder, self.folder / ENCODER)

    def task(self, name: str | None) -> Task:
        """The task, with what it took from its training data, such as its labels. None means the run's only task."""
        if name is None:
            if len(self.names) > 1:
                raise UserError(f"{self.folder} has several tasks. Name one with --task: {', '.join(self.names)}.")
            [name] = self.names
        if (name := ALIASES.get(name, name)) not in self._tasks:
            raise UserError(f"{self.folder} has no task {name!r}. {suggest(name, self._tasks)}")
        task = self._tasks[name]
        if name not in self._ready:
            own = task.head_name == name
            adopt(task, self._surveyed(task) if own else task.borrow_from(self.task(task.head_name)))
            self._ready.add(name)
            if self._record["inputs"].get(f"the code of {name}") not in (None, plugin_code(type(task))):
                log.warning("The plugin code of %s has changed since it was trained, and may predict otherwise.", name)
        return task

    def _surveyed(self, task: Task) -> dict[str, object]:
        checkpoint = self.checkpoint(task)
        if (about := checkpoint.state["heads"].get(task.name)) is None:
            raise UserError(f"The checkpoint {checkpoint} has no head for {task.name}. Finish its training first.")
        check_head(checkpoint, task, self.config.encoder)
        return about["surveyed"]

    def checkpoint(self, task: Task) -> Checkpoint:
        head = task.head_name
        if head not in self._checkpoints:
            found = self._checkpoints[head] = self._source.checkpoint(head)
            self._source.warn_if_unfinished(found)
            if self._record["inputs"].get(f"load_eval_checkpoint for {head}") not in (None, found.checksum):
                log.warning("%s does not hold the weights with which this run scored %s.", found, head)
        return self._checkpoints[head]

    def tokenizer(self, task: Task) -> Tokenizer:
        backbone = self.backbone
        return Tokenizer(backbone.tokenizer, task.options.inputs, backbone.max_length, backbone.vocab_size)

    def model(self, task: Task) -> MultiTaskModel:
        head = task.head_name
        if head not in self._models:
            log.info("Loading %s.", self.checkpoint(task))
            with preserved(with_environment=False):  # oneDNN reads its cache limits from there as the model runs
                self._models[head] = self._restorer.model(self.checkpoint(task), {head: self.task(head).build_head})
        return self._models[head]

    @cached_property
    def _restorer(self) -> Restorer:
        longest = max(task.options.inputs.max_length or self.backbone.max_length for task in self._tasks.values())
        precision = self.config.devices.precision
        return Restorer(self.backbone, longest, "fp32" if precision == "tf32" else precision)  # the model is the same

    def strategy(self) -> Strategy:
        """It runs in this process alone, even in a script that torchrun started."""
        devices = self.config.devices
        machine = replace(Machine.detect(devices.cuda), environment={})
        if devices.precision == self._record.get("precision") == "tf32":
            in_fp32 = replace(devices, precision="fp32")
            if min(map(machine.capability, setup_on(machine, in_fp32).gpus), default=0) < 8:
                log.info("The run was trained in tf32, which this device lacks. It predicts in fp32.")
                devices = in_fp32
        setup = setup_on(machine, devices)
        if setup.launch:
            raise ConfigError(f"strategy = {setup.strategy} is for training. To share the work, set strategy = dp.")
        return STRATEGIES[setup.strategy](setup)

    def refuse_writing_to(self, path: Path, flag: str) -> None:
        if path.resolve().is_relative_to(self.folder):
            raise UserError(f"{flag} {path} lies in the run folder, which is left as it is. Name a place outside it.")


# Use this machine's devices, and skip the checks that only concern training.
_FOR_INFERENCE = (
    "cuda = auto, strategy = single, replicas = auto, compile = 0, gradient_checkpointing = 0, "
    "allow_untrained_encoder_parameters = 1"
)
# The settings that define a run, but that its weights do not depend on for prediction.
_MAY_CHANGE = frozenset(
    {"max_length", "max_seq_len", "skip_bad_rows", "val_metric", "metrics", "shards"}
    | {"header", "separator", "quoting", "encoding", "decimal", "sheet", "missing_labels", "positive_label"}
    | {"pretrain_examples_per_update", "target_train_examples_per_update"}
)


def _read_config(folder: Path, record: dict[str, Any], overrides: Sequence[str]) -> Config:
    params = folder / PARAMS
    if not params.is_file():
        raise UserError(f"{params} is missing. Copy the whole run folder.")
    layers = read_layers([params], [_FOR_INFERENCE, *overrides])
    if gone := [plugin for plugin in layers.plugins if plugin.endswith(".py") and not Path(plugin).is_file()]:
        moved = [f"NEW/PLACE/{Path(plugin).name}" if plugin in gone else plugin for plugin in layers.plugins]
        raise ConfigError(
            f"The run needs the plugin {gone[0]}, which is not there. Name its new place with "
            f"--overrides 'plugins = {shown(moved)}', or in Python with the overrides of load."
        )
    load_plugins(layers.plugins)
    config = replace(build_config(layers, task_names(layers.declarations)), first_data_rules=DATA_RULES not in record)
    columns = {f"{task}.{key}" for task, own in config.declarations.items() for key in column_keys(own)}
    for key, value in defining_settings(config).items():
        may_change = key in columns or key.rpartition(".")[2] in _MAY_CHANGE
        if (before := stored_value(record["settings"], key)) != value and not may_change:
            raise ConfigError(
                f"{folder} was trained with {key} = {shown(before)}, so it cannot be used with {shown(value)}. "
                "Leave that setting as it was."
            )
    return config
