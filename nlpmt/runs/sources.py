"""Finds the checkpoint that a `load_*_checkpoint` value, or a run folder, stands for."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path

from nlpmt.console import log
from nlpmt.errors import ConfigError
from nlpmt.run_files import CHECKPOINTS, MANIFEST, MODEL, PRETRAIN, phase_for, run_folder_of, target_phase_name
from nlpmt.runs.folder import phase_stores
from nlpmt.runs.reader import RunReader
from nlpmt.training.checkpoints import Checkpoint, CheckpointStore


@dataclass(frozen=True)
class CheckpointSource:
    """A run folder, the folder of one of its phases, or one checkpoint. `key` is the config key that named it."""

    key: str
    path: Path

    @classmethod
    def named(cls, key: str, value: str) -> "CheckpointSource":
        path, jiant_name = Path(value).expanduser(), False
        if re.fullmatch(r"model_.*\.best\.th", path.name):
            path, jiant_name = path.parent, True
        elif path.name == MODEL:
            path = path.parent
        found = _expand(path)
        if jiant_name:  # <run>/model_*.best.th is the first phase's, and <run>/<task>/model_*.best.th that task's
            runs = [run / CHECKPOINTS / target_phase_name(path.name) for run in _expand(path.parent)]
            found = [store for store in runs if store.is_dir()] or [
                run / CHECKPOINTS / PRETRAIN if PRETRAIN in phase_stores(run) else run for run in found
            ]
        if len(found) != 1:
            matches = f"{len(found)} folders ({', '.join(map(str, found[:4]))})" if found else "no folder"
            raise ConfigError(f"{key} = {value} matches {matches}. Name one run folder or checkpoint folder.")
        source = cls(key, found[0].resolve())
        RunReader(source.run_dir or source.path).refuse_newer()
        return source

    @property
    def run_dir(self) -> Path | None:
        """The run folder that contains it, if any."""
        return run_folder_of(self.path)

    def checkpoint(self, head: str | None = None) -> Checkpoint:
        """In a run folder: what the head's own target training selected, or else what pretraining did."""
        if (self.path / MANIFEST).exists() or (self.path / MODEL).exists():
            if (self.path / "config.json").exists():
                raise ConfigError(f"{self.key}: {self.path} is a Hugging Face model. Give it as input_module instead.")
            return Checkpoint(self.path)
        store = CheckpointStore(self.path)
        if not store.steps():
            store = self._phase_for(head)
        if (selected := store.selected()) is None:
            raise ConfigError(f"{self.key}: {store.folder} has not been validated yet. Finish that run first.")
        return selected

    def checkpoint_of(self, head: str, trained_as: str) -> Checkpoint:
        """As `checkpoint`, where the target training of a declaration may have had only some of its heads."""
        found = self.checkpoint(trained_as)
        lacks_it = head != trained_as and head not in found.state["heads"]
        return self.checkpoint() if lacks_it and PRETRAIN in phase_stores(self.path) else found

    def warn_if_unfinished(self, checkpoint: Checkpoint) -> None:
        store = CheckpointStore(checkpoint.folder.parent)
        if checkpoint.folder != self.path and not store.finished():
            log.warning("The training in %s is unfinished; using the best checkpoint so far.", store.folder)

    def _phase_for(self, head: str | None) -> CheckpointStore:
        stores = phase_stores(self.path)
        if name := phase_for(head, list(stores)):
            return stores[name]
        if not stores:
            raise ConfigError(f"{self.key}: there is no checkpoint in {self.path}.")
        choices = ", ".join(str(store.folder) for store in stores.values())
        lack = f"none for {head}" if head else "no pretrained one"
        raise ConfigError(f"{self.key}: {self.path} holds a model for each target, and {lack}. Name one of {choices}.")


def _expand(pattern: Path) -> list[Path]:
    paths = [pattern] if pattern.exists() else [Path(match) for match in sorted(glob.glob(str(pattern)))]
    return [path for path in paths if path.is_dir()]
