"""Reads a run folder, for every command. It imports no torch, so that `report` and `submit` start quickly."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlpmt import storage
from nlpmt.errors import UserError
from nlpmt.run_files import CHECKPOINTS, FORMAT, LOG, MANIFEST, METRICS, MODEL, RECORD, RESULTS, predictions_file

_LOG_TIMESTAMP = re.compile(r"^\d\d/\d\d \d\d:\d\d:\d\d \S*: ", re.MULTILINE)
_BYTES_AT_ONCE = 1 << 18


def arithmetic_in(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The `arithmetic` of run.json or of a `setup`. Older runs list scikit-learn, which computes no score now."""
    return {key: value for key, value in stored.get("arithmetic", {}).items() if key != "scikit-learn"}


class UnreadableFile(UserError):
    """A file of a run is missing or damaged. `brief` names it and the reason, for a command with another remedy."""

    def __init__(self, folder: Path, name: str, reason: str | None) -> None:
        super().__init__(f"{folder / name} cannot be read: {reason}. Copy the run folder again.")
        self.brief = f"{name}: {reason}"


class RunReader:
    """Caches nothing, since the run may still be training."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, name: str, check: Callable[[dict[str, Any]], object] = dict) -> dict[str, Any]:
        """run.json, results.json or a manifest. `check` looks up what the caller needs: if it fails, that is damage.

        Raises UnreadableFile, or for a newer format a plain UserError.
        """
        try:
            content = storage.read_json(self.path / name, FORMAT)
            check(content)
        except OSError as error:
            raise UnreadableFile(self.path, name, error.strerror) from error
        except KeyError as error:
            raise UnreadableFile(self.path, name, f"it lacks {error}") from error
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UnreadableFile(self.path, name, str(error)) from error
        return content

    def refuse_newer(self) -> None:
        """Raise UserError if a later release wrote any part of the run. Damage is left to whoever needs the file."""
        for name in (RECORD, RESULTS, *self.manifests()):
            with suppress(UnreadableFile):
                self.read(name)

    def stored_results(self) -> dict[str, Any] | None:
        """None if results.json is missing or damaged."""
        with suppress(UnreadableFile):
            return self.read(RESULTS)
        return None

    def has_written(self, results: Mapping[str, Any], phases: Set[str], files: Set[str]) -> bool:
        """Whether the results cover these phases and files, and every file that they list is still there."""
        return (
            phases <= {phase["name"] for phase in results["phases"]}
            and files <= set(results["files"])
            and all((self.path / name).exists() for name in results["files"])
        )

    def read_bytes(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except OSError as error:
            raise UnreadableFile(self.path, name, error.strerror) from error

    def predictions(self, task: str, split: str) -> list[dict[str, Any]]:
        return list(self.stream_predictions(task, split))

    def stream_predictions(self, task: str, split: str) -> Iterator[dict[str, Any]]:
        """Holds only a few lines at a time."""
        name = predictions_file(task, split)
        for number, line in enumerate(self._json_lines(name), 1):
            if not (isinstance(line, dict) and "idx" in line and "prediction" in line and "label" in line):
                raise UnreadableFile(self.path, name, f"line {number} is not a prediction")
            yield line

    def validations(self, phase: str, task: str) -> dict[int, dict[str, Any]]:
        """What metrics.jsonl holds for a task in a phase, by step. Empty if the file is missing."""
        found = {}
        with suppress(UnreadableFile):
            for line in self._json_lines(METRICS):
                with suppress(ValueError, KeyError, TypeError):  # a line that a crash cut short, or another task's
                    if line["phase"] == phase:
                        found[int(line["step"])] = line["tasks"][task]
        return dict(sorted(found.items()))

    def last_log_entry(self) -> list[str]:
        """Its lines, without the timestamp. Empty if there is no log."""
        with suppress(OSError):
            return _LOG_TIMESTAMP.split(storage.read_tail(self.path / LOG))[-1].strip().splitlines()
        return []

    def phases(self) -> list[str]:
        """The names of the phases that have checkpoints."""
        steps = self.path.glob(f"{CHECKPOINTS}/*/step-*")
        return sorted({step.parent.name for step in steps if re.fullmatch(r"step-\d+", step.name)})

    def manifests(self) -> list[str]:
        return sorted(str(path.relative_to(self.path)) for path in self.path.glob(f"{CHECKPOINTS}/*/step-*/{MANIFEST}"))

    def checkpoints_by_checksum(self) -> dict[str, Path]:
        """Each checkpoint's folder, under the checksum of its weights."""
        found = {}
        for manifest in self.manifests():
            with suppress(UnreadableFile, KeyError, TypeError):
                found[self.read(manifest)["files"][MODEL]] = (self.path / manifest).parent
        return found

    def _json_lines(self, name: str) -> Iterator[Any]:
        """A line that is not JSON gives None."""
        try:
            with (self.path / name).open("rb") as stream:
                while rows := stream.readlines(_BYTES_AT_ONCE):
                    # One call is much faster than one for each line.
                    yield from _parsed(b"[" + b",".join(rows) + b"]") or map(_parsed, rows)
        except OSError as error:
            raise UnreadableFile(self.path, name, error.strerror) from error


def _parsed(row: bytes) -> Any:
    with suppress(ValueError):
        return json.loads(row)
    return None
