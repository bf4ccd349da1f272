"""Checks the arguments of `predict`, `evaluate` and `export`. It imports no torch, so mistakes are reported at once."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nlpmt import storage
from nlpmt.config import read_layers
from nlpmt.config.names import ALIASES
from nlpmt.errors import DataError, UserError, suggest
from nlpmt.run_files import PARAMS, PRETRAIN, RECORD, run_folder_of, target_phase_name
from nlpmt.runs.reader import RunReader

STANDARD = "-"
ALL = "all"
EXPORT_RECORD, EXPORT_FORMAT = "nlpmt_export.json", 1
# Use this machine's devices, and skip the checks that only concern training.
_FOR_INFERENCE = (
    "cuda = auto, strategy = single, replicas = auto, compile = 0, gradient_checkpointing = 0, "
    "allow_untrained_encoder_parameters = 1"
)


class RunOnDisk:
    """What a run's own files tell, before its plugins, its tasks and its model are loaded."""

    def __init__(self, path: str | Path, overrides: Sequence[str] = ()) -> None:
        """`path` is a run folder, or one of the phases or checkpoints in it."""
        self.path = given = Path(path).expanduser().resolve()
        folder = run_folder_of(given)
        if not given.is_dir() or folder is None:
            inside = sorted(str(found.parent) for found in given.glob(f"*/{RECORD}"))
            hint = f"Did you mean {inside[0]}?" if inside else "Name the folder that holds run.json and checkpoints."
            raise UserError(f"{path} is not a run folder. {hint}")
        self.folder, reader = folder, RunReader(folder)
        reader.refuse_newer()
        self.record = reader.read(RECORD, lambda record: record["settings"]["pretrain_tasks"])
        if not (folder / PARAMS).is_file():
            raise UserError(f"{folder / PARAMS} is missing. Copy the whole run folder.")
        self.layers = read_layers([folder / PARAMS], [_FOR_INFERENCE, *overrides])
        settings = self.record["settings"]
        joint, targets, phases = settings["pretrain_tasks"], settings.get("target_tasks"), reader.phases()
        self.names = tuple(sorted({*(joint if PRETRAIN in phases else ()), *(targets or joint)}))
        # Also those that it only borrows a head from, or that a run before it trained.
        self._known = {key.removesuffix(".use_classifier") for key in settings if key.endswith(".use_classifier")}
        self.heads: dict[str, list[str]] = {}  # by declaration: those that its last model has
        owners = {}
        for name in sorted(self._known):
            owner = settings.get(f"{name}.head_of")
            if owner and (name in (targets or ()) or target_phase_name(owner) not in phases):
                self.heads.setdefault(owner, []).append(name)
                owners[name] = owner
        self._wholes = tuple(dict.fromkeys(owners.get(name, name) for name in self.names))

    def task_name(self, name: str | None) -> str:
        """None means the run's only task. The name may be that of a declaration with heads."""
        if name is None:
            if len(self._wholes) > 1:
                raise UserError(f"{self.folder} has several tasks. Name one with --task: {', '.join(self._wholes)}.")
            [name] = self._wholes if self.names[1:] else self.names
        if (name := ALIASES.get(name, name)) not in (known := self._known | self.heads.keys()):
            hint = "Repeat --task for each one." if "," in name else suggest(name, known)
            raise UserError(f"{self.folder} has no task {name!r}. {hint}")
        return name

    def task_names(self, given: Sequence[str]) -> list[str]:
        """The tasks of a repeated --task, each once. `all` stands for all of them, unless one has that name."""
        is_all = ALL not in self._known and ALL not in self.heads
        groups = [self._wholes if name == ALL and is_all else [name] for name in given]
        names = list(dict.fromkeys(self.task_name(name) for group in groups for name in group))
        covered = {head for name in names for head in self.heads.get(name, ())}
        return [name for name in names if name not in covered] or [self.task_name(None)]

    def refuse_writing_to(self, path: Path, flag: str) -> None:
        if path.resolve().is_relative_to(self.folder):
            raise UserError(f"{flag} {path} lies in the run folder, which is left as it is. Name a place outside it.")


def check_inputs(inputs: Sequence[str | Path]) -> None:
    if inputs.count(STANDARD) > 1:
        raise UserError("Standard input can be read only once. Give one -.")
    for given in inputs:
        if given != STANDARD and not os.path.exists(given):
            raise DataError(f"{given} does not exist. Check the file's name.")


def check_export_folder(to: Path) -> None:
    """Only an empty folder, or one that holds an earlier export and nothing else, is replaced."""
    above = next(filter(os.path.exists, to.absolute().parents), to)
    if not (above.is_dir() and os.access(above, os.W_OK | os.X_OK)):
        raise UserError(f"Cannot write to --to {to}: {above} is not a folder that you may write in. Name another.")
    if not to.exists():
        return
    if not to.is_dir():
        raise UserError(f"--to {to} is a file. Name a folder.")
    ours = []
    with suppress(OSError, ValueError, KeyError):
        ours = storage.read_json(to / EXPORT_RECORD, EXPORT_FORMAT)["files"]
    if others := sorted(path.name for path in to.iterdir() if path.name not in ours):
        raise UserError(f"--to {to} holds {others[0]}, which is no part of an export. Name a new or empty folder.")
