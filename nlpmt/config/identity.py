"""Lists the settings that define a run: those that may not change when it resumes, and that its default name hashes."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

from nlpmt.config.keys import DECLARATION, GLOBAL, KINDS, keys_of, kind_keys
from nlpmt.config.schema import Config

MAX_NAME_STEM = 48


def defining_settings(config: Config) -> dict[str, Any]:
    """Every setting that may not change when a run resumes, as JSON values under readable keys.

    Bare training keys are those of pretraining; `rte.lr` is the rate of that task's target training.
    """
    found = _defining(config) | _defining(config.devices) | _defining(config.encoder)
    if config.pretrain_tasks:
        found |= _defining(config.pretraining)
    for task, options in config.task_options.items():
        own = _defining(options) | _defining(options.inputs) | _defining(options.head)
        if task in config.pretrain_tasks:
            own["pretrain_examples_per_update"] = options.batch_size * config.pretraining.accumulation_steps
        else:
            del own["pretrain_data_fraction"]
        if task in config.target_tasks and options.use_classifier is None:
            own |= _defining(options.target_training)
            own["target_train_examples_per_update"] = options.batch_size * options.target_training.accumulation_steps
        else:
            del own["target_train_data_fraction"]
        if declaration := config.declarations.get(task):
            own |= _defining(declaration)
            own["val"] = declaration.val if isinstance(declaration.val, float) else None
            own |= {"head_of": config.trained_as(task)} if declaration._head_of else {}
        found |= {f"{task}.{key}": value for key, value in own.items()}
    return dict(sorted(found.items()))


def chosen_settings(config: Config) -> dict[str, Any]:
    """The defining settings that are not at their defaults."""
    settings = defining_settings(config)
    return {key: value for key, value in settings.items() if value != _default(settings, key)}


def stored_value(stored: Mapping[str, Any], setting: str) -> Any:
    """What was stored before a key existed counts as having had that key's default."""
    return stored[setting] if setting in stored else _default(stored, setting)


def _default(settings: Mapping[str, Any], setting: str) -> Any:
    task, dot, name = setting.rpartition(".")
    kind = settings.get(f"{task}{dot}kind", "")
    key = (kind_keys(kind).get(name) if kind in KINDS else None) or DECLARATION.get(name) or GLOBAL.get(name)
    return None if key is None else _plain(key.default)


def loaded_weights(config: Config) -> list[object]:
    """Where the scored weights come from, for a name's hash. Keys that released names lack count only if set."""
    later = filter(None, [config.load_pretrain_checkpoint, config.untrained_heads])
    return [config.load_target_train_checkpoint, config.load_eval_checkpoint, *later]


def default_run_name(config: Config) -> str:
    """The tasks and a hash of the settings, so that a repeated command resumes and a changed one starts afresh."""
    declared = ((task, own) for task, own in config.declarations.items() if task in config.task_options)
    files = {task: (own.train, own.val, *own._other_paths().values()) for task, own in declared}
    facts = [chosen_settings(config), files, *loaded_weights(config)]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:8]
    lists = [_in_short(config, tasks) for tasks in dict.fromkeys((config.pretrain_tasks, config.target_tasks)) if tasks]
    stem = "_to_".join("+".join(tasks) if len(tasks) <= 3 else f"{len(tasks)}-tasks" for tasks in lists)
    stem = re.sub(r"[^A-Za-z0-9_+-]", "_", stem)[:MAX_NAME_STEM]
    return f"{stem}{'-as-is' * bool(config.untrained_heads)}-{digest}"


def _in_short(config: Config, tasks: Sequence[str]) -> list[str]:
    """With a declaration's name in place of all its heads."""
    groups = config.together(tasks).items()
    return [own for name, listed in groups for own in ([name] if tuple(listed) == config.heads.get(name) else listed)]


def _defining(options: object) -> dict[str, Any]:
    keys = keys_of(type(options))
    return {name: _plain(getattr(options, name)) for name, key in keys.items() if key.about.defines_run}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, (int, str)):  # most are, and a sweep asks for each of its cells
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value  # 3 and 3.0 must hash alike
    if is_dataclass(value):
        return _defining(value)
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in sorted(value.items())}
    return value
