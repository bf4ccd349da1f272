"""Reads a trained run's config, and refuses overrides that its weights do not fit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nlpmt.catalogue import task_names
from nlpmt.config import Config, build_config, defining_settings, read_layers, stored_value
from nlpmt.errors import ConfigError, UserError
from nlpmt.registry import load_plugins
from nlpmt.run_files import PARAMS
from nlpmt.runs.folder import shown
from nlpmt.tasks.declaration import column_keys

# Use this machine's devices, and skip the checks that only concern training.
_FOR_INFERENCE = (
    "cuda = auto, strategy = single, replicas = auto, compile = 0, gradient_checkpointing = 0, "
    "allow_untrained_encoder_parameters = 1"
)
# The settings that define a run, but that its weights do not depend on for prediction.
_MAY_CHANGE = frozenset(
    {"max_length", "max_seq_len", "skip_bad_rows", "val_metric", "metrics", "shards"}
    | {"header", "separator", "quoting", "encoding", "decimal"}
    | {"pretrain_examples_per_update", "target_train_examples_per_update"}
)


def read_config(folder: Path, record: dict[str, Any], overrides: Sequence[str]) -> Config:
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
    config = build_config(layers, task_names(layers.declarations))
    columns = {f"{task}.{key}" for task, own in config.declarations.items() for key in column_keys(own)}
    for key, value in defining_settings(config).items():
        may_change = key in columns or key.rpartition(".")[2] in _MAY_CHANGE
        if (before := stored_value(record["settings"], key)) != value and not may_change:
            raise ConfigError(
                f"{folder} was trained with {key} = {shown(before)}, so it cannot be used with {shown(value)}. "
                "Leave that setting as it was."
            )
    return config
