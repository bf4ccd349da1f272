"""Tells how to go on from a run that refuses to resume under other settings."""

import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from nlpmt.config import Config
from nlpmt.config.dicts import dotted
from nlpmt.config.dump import format_value
from nlpmt.run_files import PRETRAIN, phase_for
from nlpmt.tasks.declared import holds_out
from nlpmt.training.checkpoints import CheckpointStore, DamagedCheckpoint

# Whoever changes one of these wants to start from other weights than the run's, or cannot load those.
_OF_THE_START = {"input_module", "revision", "special_tokens", "lora", "keep_heads", "the weights of input_module"}
_OF_THE_START |= {"transformers_output_mode", "transformers_max_layer", "classifier", "pool_type", "label_scale"}


def advice(config: Config, stores: Mapping[str, CheckpointStore], changed: Collection[str]) -> str:
    """`stores` are the run's phases, and `changed` the entries of its run.json that differ now."""
    afresh = "Set another run_name to start afresh."
    if not (_may_go_on(config, stores, changed) and (start := _start(config, list(stores), changed))):
        return afresh
    switches = ["keep_heads", "validate_at_start"]
    switches += [dotted((task, "keep_heads")) for task, block in config.task_blocks.items() if "keep_heads" in block]
    loading = f"{start} = {format_value(config.run_dir)}"
    overrides = ", ".join([_place(config), *(f"{key} = 1" for key in switches), loading])
    return (
        f"{afresh} Or go on from this run's encoder and heads, in a new run whose epochs and steps count from there. "
        "From Python, add the last overrides of this command to your own:\n  "
        + shlex.join(["nlpmt", *config.arguments, "--overrides", overrides])
    )


def _may_go_on(config: Config, stores: Mapping[str, CheckpointStore], changed: Collection[str]) -> bool:
    if any(key.rpartition(".")[2] in _OF_THE_START or key.startswith("load_") for key in changed):
        return False
    for task in (task for task, own in config.declarations.items() if holds_out(own)):
        if {f"{task}.val", f"{task}.fold", f"{task}.folds", f"{task} val examples"}.intersection(changed):
            return False  # the run has trained on rows that would be scored now
    with suppress(DamagedCheckpoint):
        return bool(stores) and all(store.selected() for store in stores.values())
    return False


def _start(config: Config, phases: list[str], changed: Collection[str]) -> str | None:
    """The settings that load the run, up to the last key. None if it has no one model to give to some task."""
    jointly = "pretrain_tasks" in changed or (phases == [PRETRAIN] and "target_tasks" not in changed)
    if config.do_pretrain and (jointly or not config.do_target_task_training):
        only, *others = config.together(config.pretrain_tasks)
        return "load_pretrain_checkpoint" if phase_for(None if others else only, phases) else None
    heads = config.together(config.task_options[task].use_classifier or task for task in config.evaluated_tasks)
    return "do_pretrain = 0, load_target_train_checkpoint" if all(phase_for(head, phases) for head in heads) else None


def _place(config: Config) -> str:
    ending = next(f"-{number}" for number in count(2) if not Path(f"{config.run_dir}-{number}").exists())
    name = f"run_name = {format_value(config.run_name.rstrip('/') + ending)}"
    follows_name = config.run_dir == config.project_dir / config.exp_name / config.run_name
    return name if follows_name else f"{name}, run_dir = {format_value(f'{config.run_dir}{ending}')}"
