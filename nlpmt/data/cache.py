"""Caches prepared data in a folder that parallel runs share. Each entry is built once, and verified when opened."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock

from nlpmt import storage
from nlpmt.console import log
from nlpmt.data.dataset import Dataset, Summary
from nlpmt.hashing import digest, file_checksum


class Cache:
    """Entries by key. The caller must give different content different keys."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def value(self, key: str, build: Callable[[], Any]) -> Any:
        """A small value. It passes through JSON even when newly built, so that all runs get the same types."""
        with self._lock(key):
            if (known := self._read(key)) is None:
                known = self._write(key, json.loads(json.dumps(build())))
            return known

    def dataset(self, key: str, build: Callable[[Path], Summary]) -> Dataset:
        """A split, which `build` writes to the path that it is given."""
        path = self.folder / f"{key}.arrow"
        with self._lock(key):
            known = self._read(key)
            if known is not None and not (path.is_file() and file_checksum(path) == known["checksum"]):
                log.warning("The cache file %s is damaged; building it again.", path)
                known = None
            if known is None:
                with storage.atomic(path) as scratch:
                    summary = build(scratch)
                known = self._write(key, {"summary": asdict(summary), "checksum": file_checksum(path)})
            return Dataset(path, Summary(**known["summary"]))

    def _lock(self, key: str) -> FileLock:
        with storage.writing_to(self.folder, "Set cache_dir or project_dir."):
            self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / f"{key}.lock")

    def _read(self, key: str) -> Any:
        try:
            entry = json.loads((self.folder / f"{key}.json").read_text(encoding="utf-8"))
            return entry["value"] if entry["digest"] == digest(entry["value"]) else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def _write(self, key: str, value: Any) -> Any:
        storage.write_json(self.folder / f"{key}.json", {"value": value, "digest": digest(value)})
        return value
