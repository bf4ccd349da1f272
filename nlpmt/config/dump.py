"""Writes a Config as HOCON that reads back to the same Config."""

import json
import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from nlpmt.config.heads import is_shared
from nlpmt.config.keys import TARGET_TWINS, values_of
from nlpmt.config.schema import Config


class _Verbatim(str):
    """HOCON source, written without quotes."""


def dump_config(config: Config) -> str:
    """The text of params.conf. Every global key is written, so that nothing in an earlier layer shows through."""
    shared = config.task_defaults
    entries: dict[str, Any] = {"sent_enc": None}
    for options in (config, config.devices, config.encoder, config.pretraining, shared, shared.inputs, shared.head):
        entries |= values_of(options)
    entries |= {name: getattr(shared.target_training, twin) for name, twin in TARGET_TWINS.items()}
    entries |= _derived_folders(config)
    entries["cuda"] = config.devices.cuda or -1
    entries |= {key: ",".join(entries[key]) for key in ("pretrain_tasks", "target_tasks", "write_preds")}
    entries |= {task: block for task, block in config.task_blocks.items() if block}
    if config.declarations:
        entries["tasks"] = _declarations(config)
    return "".join(f"{line}\n" for line in _lines(entries))


def _declarations(config: Config) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for task, declaration in config.declarations.items():
        beside = own = found.setdefault(config.trained_as(task), {})
        if declaration._head_of:
            own = beside.setdefault("heads", {}).setdefault(task.rpartition(".")[2], {})
        for key, value in values_of(declaration).items():
            if value is not None:
                (beside if is_shared(declaration.kind, key) else own)[key] = value
    return found


def _derived_folders(config: Config) -> dict[str, _Verbatim]:
    """Folders in their usual place are written as substitutions, so that they follow a new name."""
    experiment = config.project_dir / config.exp_name
    usual = {
        "exp_dir": (experiment, '${project_dir}"/"${exp_name}'),
        "run_dir": (experiment / config.run_name, '${project_dir}"/"${exp_name}"/"${run_name}'),
        "local_log_path": (config.run_dir / "log.log", '${run_dir}"/log.log"'),
        "cache_dir": (config.project_dir / ".cache", '${project_dir}"/.cache"'),
    }
    return {key: _Verbatim(source) for key, (path, source) in usual.items() if getattr(config, key) == path}


def _lines(entries: Mapping[str, Any]) -> list[str]:
    lines = []
    for name, value in sorted(entries.items()):
        key = name if re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) and name.lower() != "include" else _quote(name)
        value = values_of(value) if is_dataclass(value) else value
        if isinstance(value, Mapping):
            lines += [f"{key} {{", *(f"  {line}" for line in _lines(value)), "}"]
        else:
            lines.append(f"{key} = {format_value(value)}")
    return lines


def format_value(value: object) -> str:
    """One value, other than a block, as HOCON."""
    if value is None:
        return "none"
    if isinstance(value, _Verbatim):
        return value
    if isinstance(value, str | Path):
        return _quote(str(value))
    if isinstance(value, tuple):
        return f"[{', '.join(map(format_value, value))}]"
    return str(int(value)) if isinstance(value, bool) else repr(value).removesuffix(".0")


def _quote(text: str) -> str:
    # A file name that is not valid UTF-8 holds lone surrogates, which can be saved only as escapes.
    return re.sub("[\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text, ensure_ascii=False))
