"""Turns the arguments of `nlpmt.run` into config files and override texts, and stores the data in them as files."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from nlpmt import storage
from nlpmt.config import Config
from nlpmt.config.dicts import NameData, as_text, dotted
from nlpmt.config.hocon.nodes import KeyPath
from nlpmt.config.hocon.statements import BUNDLED
from nlpmt.data.tables import DataInMemory
from nlpmt.errors import ConfigError

Files = str | Path | Mapping[str, Any] | Sequence[str | Path | Mapping[str, Any]]
Overrides = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None

TABLES = "tables"  # in exp_dir, since the token cache may be deleted, and a run's default name depends on this place


def as_on_command_line(
    config_files: Files, overrides: Overrides, read: Callable[[list[str], list[str]], Config]
) -> tuple[list[str], list[str]]:
    """The --config and --overrides that mean the same. With data, `read` first finds the folder, and any mistake."""
    sources, changes = _listed(config_files, "config_files"), _listed(overrides, "overrides")
    tables: dict[tuple[KeyPath, int], DataInMemory] = {}
    folder = Path()

    def file_of(key: KeyPath, table: DataInMemory) -> str:
        return str(folder / f"{re.sub(r'[^A-Za-z0-9_.-]', '_', key[1])}-{key[2]}-{table.digest[:16]}.parquet")

    def name_data(key: KeyPath, data: Any) -> str:
        if (key, id(data)) not in tables:
            tables[key, id(data)] = DataInMemory(data, dotted(key))
        return file_of(key, tables[key, id(data)])

    arguments = _arguments(sources, changes, name_data)
    if not tables:
        return arguments
    config = read(*arguments)
    named = {getattr(own, split) for own in config.declarations.values() for split in ("train", "val", "test")}
    used = [(key, table) for (key, _), table in tables.items() if file_of(key, table) in named]
    folder = config.exp_dir / TABLES
    for key, table in used:
        _store(table, Path(file_of(key, table)))
    return _arguments(sources, changes, name_data)


def override_texts(overrides: Overrides, name_data: NameData | None = None) -> list[str]:
    listed = _listed(overrides, "overrides")
    return [own if isinstance(own, str) else as_text(own, "the overrides", name_data) for own in listed]


def _arguments(sources: Sequence[Any], overrides: Overrides, name_data: NameData) -> tuple[list[str], list[str]]:
    """Files come before overrides, so one that follows a dict is included by an override."""
    files: list[str] = []
    texts: list[str] = []
    for source in sources:
        if not isinstance(source, str):
            texts.append(as_text(source, "the config", name_data))
        elif texts:
            texts.append(f"include {json.dumps(source, ensure_ascii=False)}")
        else:
            files.append(source)
    named = [source for source in sources if isinstance(source, str) and Path(source).stem != BUNDLED.stem]
    if named and named[0] not in files:
        texts.insert(0, as_text({"exp_name": Path(named[0]).stem}, "the config"))
    return files, [*texts, *override_texts(overrides, name_data)]


def _listed(value: Any, argument: str) -> list[Any]:
    """Each as a string or a dict."""
    is_table = len(getattr(value, "shape", ())) > 1
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping) and not is_table
    items = list(value) if several else [] if value is None else [value]
    for item in items:
        if not isinstance(item, str | os.PathLike | Mapping):
            raise ConfigError(
                f"{argument} takes a string, a path, a dict or a list of these, not the type {type(item).__name__}. "
                'Data goes into a declaration: {"tasks": {"name": {"kind": "classification", "train": data}}}.'
            )
    return [item if isinstance(item, Mapping) else os.fspath(item) for item in items]


def _store(table: DataInMemory, path: Path) -> None:
    """Equal data gets equal bytes under any release of pyarrow: that is how two tasks are seen to share their rows."""
    with storage.writing_to(path.parent, "Set another project_dir."):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / ".lock"):
            if not path.exists():
                twin = next(path.parent.glob(f"*-{path.name.rpartition('-')[2]}"), None)
                with storage.atomic(path) as scratch:
                    shutil.copyfile(twin, scratch) if twin else table.write(scratch)
