"""Saves, loads and prunes checkpoints: folders of safetensors and JSON, written atomically and checksummed."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from nlpmt import storage
from nlpmt.console import log
from nlpmt.errors import RunError, UserError
from nlpmt.hashing import file_checksum
from nlpmt.run_files import FORMAT, MANIFEST, MODEL, OPTIMIZER, STATE


class DamagedCheckpoint(UserError):
    """A file of a checkpoint is missing, or fails its checksum."""


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    def __str__(self) -> str:
        return str(self.folder)

    @cached_property
    def state(self) -> dict[str, Any]:
        """`progress`, `heads`, `encoder`, `origin`, `scaler`, `tallies`, `curves` and `keep`."""
        return json.loads(self.verified(STATE).read_text(encoding="utf-8"))

    @property
    def checksum(self) -> str:
        """The weights file's checksum, which identifies the checkpoint even after its folder is moved."""
        return self._checksums[MODEL]

    def tensors(self, file: str = MODEL) -> dict[str, Tensor]:
        try:
            return load_file(self.verified(file))
        except SafetensorError as error:
            raise DamagedCheckpoint(f"The checkpoint {self} is damaged: {file}: {error}.") from error

    def verified(self, file: str) -> Path:
        path = self.folder / file
        if not path.is_file() or file_checksum(path) != self._checksums.get(file):
            problem = f"{file} is not as it was written" if path.is_file() else f"{file} is missing"
            raise DamagedCheckpoint(f"The checkpoint {self} is damaged: {problem}{self._missing_tensor_note(file)}.")
        return path

    def _missing_tensor_note(self, file: str) -> str:
        try:
            lost = set(self.state["tensors"]) - load_file(self.folder / file).keys() if file == MODEL else set()
        except (SafetensorError, OSError):
            return ""
        return f", and lacks the tensor {min(lost)}" if lost else ""

    @cached_property
    def _checksums(self) -> dict[str, str]:
        try:
            checksums = storage.read_json(self.folder / MANIFEST, FORMAT)["files"]
            return {file: checksums[file] for file in (STATE, MODEL, OPTIMIZER)}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedCheckpoint(f"The checkpoint {self} is damaged: {MANIFEST} cannot be read.") from error


@dataclass(frozen=True)
class CheckpointStore:
    """The checkpoints of one phase, one folder for each step."""

    folder: Path

    def at(self, step: int) -> Checkpoint:
        return Checkpoint(self.folder / f"step-{step:08d}")

    def steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(name[1]) for name in names if name)

    def finished(self) -> bool:
        return bool(self.at(self.steps()[-1]).state["progress"]["stopped_by"])

    def keeps_any(self) -> bool:
        return any(self.at(step).state["keep"] for step in self.steps())

    def selected(self) -> Checkpoint | None:
        """The checkpoint selected so far. If it is damaged, reading it raises; no other takes its place."""
        if not (steps := self.steps()):
            return None
        step = self.at(steps[-1]).state["progress"]["selected_step"]
        return None if step is None else self.at(step)

    def resumable(self) -> Checkpoint | None:
        """The newest checkpoint that is intact, as is the one that it selects. Newer ones are renamed `damaged-*`."""
        for step in reversed(self.steps()):
            checkpoint = self.at(step)
            try:
                progress = checkpoint.state["progress"]
                if progress["selected_step"] is not None:
                    self.at(progress["selected_step"]).verified(STATE)
                    self.at(progress["selected_step"]).verified(MODEL)
                if not progress["stopped_by"]:
                    checkpoint.verified(MODEL)
                    checkpoint.verified(OPTIMIZER)
                return checkpoint
            except DamagedCheckpoint as error:
                renamed = self.folder / f"damaged-{checkpoint.folder.name}"
                while renamed.exists():
                    renamed = renamed.with_name(f"{renamed.name}+")
                checkpoint.folder.rename(renamed)
                log.warning("%s Going back to before step %d, whose checkpoint is now %s.", error, step, renamed.name)
        return None

    def save(self, state: Mapping[str, Any], weights: Mapping[str, Tensor], optimizer: Mapping[str, Tensor]) -> None:
        folder = self.at(state["progress"]["step"]).folder
        try:
            with storage.atomic(folder) as scratch:
                scratch.mkdir()
                for file, tensors in ((MODEL, weights), (OPTIMIZER, optimizer)):
                    save_file({name: t.contiguous() for name, t in tensors.items()}, scratch / file, {"format": "pt"})
                (scratch / STATE).write_text(json.dumps({**state, "tensors": list(weights)}), encoding="utf-8")
                files = {file: file_checksum(scratch / file) for file in (STATE, MODEL, OPTIMIZER)}
                (scratch / MANIFEST).write_text(json.dumps({"format": FORMAT, "files": files}), encoding="utf-8")
                if folder.exists():  # saved before this step's validation
                    self._discard(folder)
        except (OSError, SafetensorError) as error:
            raise RunError(
                f"Cannot write the checkpoint {folder}: {error}. Earlier checkpoints are intact: mend that, and "
                "repeat the command to resume."
            ) from error

    def prune(self, keep_last: int) -> None:
        """Keep the newest checkpoints, those that they select, and those that were saved to be kept."""
        newest = self.steps()[-keep_last:]
        try:
            kept = {*newest, *(self.at(step).state["progress"]["selected_step"] for step in newest)}
            kept |= {step for step in self.steps() if self.at(step).state["keep"]}
        except DamagedCheckpoint:
            return  # any of the older ones may be needed now
        for step in self.steps():
            if step not in kept:
                self._discard(self.at(step).folder)
        for leftover in self.folder.glob(f".*{storage.PARTIAL}"):
            storage.remove(leftover)

    def _discard(self, folder: Path) -> None:
        """Rename before deleting, so that a crash cannot leave a partial checkpoint under a valid name."""
        trash = folder.with_name(f".discarded{storage.PARTIAL}")
        storage.remove(trash)
        storage.remove(folder.rename(trash))
