"""Finds the runs under a folder, and separates the finished ones from the rest."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nlpmt.errors import UserError
from nlpmt.run_files import (
    CHECKPOINTS,
    ENCODER,
    LOG,
    PARAMS,
    PREDICTIONS,
    PRETRAIN,
    RECORD,
    RESULTS,
    TARGET_PREFIX,
    TENSORBOARD,
)
from nlpmt.runs.reader import RunReader, UnreadableFile

_FILES_OF_A_RUN = {RECORD, RESULTS, PARAMS, LOG}
_FOLDERS_OF_A_RUN = {CHECKPOINTS, ENCODER, PREDICTIONS, TENSORBOARD}
_NUMBER = int | float
_COUNTS = {"examples": 0, "withheld": 0, "also_in_training": 0}


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """A finished run. Its name is its path below the report's folder."""

    name: str
    folder: RunReader
    settings: dict[str, Any]
    inputs: dict[str, Any]
    results: dict[str, Any]

    @cached_property
    def real_path(self) -> Path:
        return self.folder.path.resolve()

    @cached_property
    def tasks(self) -> set[str]:
        """Those that have settings. A task's name may hold dots, and a key's does not."""
        return {key.rpartition(".")[0] for key in self.settings if key.endswith(".use_classifier")}

    def phase(self, name: str) -> dict[str, Any]:
        """Its entry in results.json. Empty if it has none."""
        return next((phase for phase in self.results["phases"] if phase["name"] == name), {})

    def tasks_in(self, phase: str) -> tuple[str, ...]:
        """Those that the phase trained together."""
        if phase == PRETRAIN:
            return tuple(sorted(self.settings["pretrain_tasks"]))
        name = phase.removeprefix(TARGET_PREFIX)
        heads = [task for task in self.tasks if self.declaration_of(task) == name]  # an untrained phase has no entry
        return tuple(sorted(self.phase(phase).get("tasks") or heads or [name]))

    def declaration_of(self, task: str) -> str:
        """The name that a head shares with the other heads on its examples; for any other task, its own."""
        return self.settings.get(f"{task}.head_of") or task


@dataclass(frozen=True)
class LeftOut:
    """A run that is listed, but left out of every mean and interval."""

    name: str
    state: str
    reason: str


def find_runs(root: Path) -> tuple[list[FinishedRun], list[LeftOut]]:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Name one that holds runs, such as <project_dir>/<exp_name>.")
    unreadable: list[OSError] = []
    found = [read_run(path, _name(path, root)) for path in _run_folders(root, unreadable)]
    found += [LeftOut(_name(Path(error.filename), root), "unreadable", str(error.strerror)) for error in unreadable]
    if not found:
        raise UserError(f"There is no run under {root}. Name a folder such as <project_dir>/<exp_name>.")
    return [run for run in found if isinstance(run, FinishedRun)], [run for run in found if isinstance(run, LeftOut)]


def read_run(path: Path, name: str) -> FinishedRun | LeftOut:
    folder = RunReader(path)
    folder.refuse_newer()
    if not os.path.exists(path / RESULTS):
        return _without_results(name, folder.last_log_entry())
    try:
        record, results = folder.read(RECORD, _check_record), folder.read(RESULTS, _check_results)
    except UnreadableFile as error:
        return LeftOut(name, "damaged", error.brief)
    if not record.get("finished"):
        return LeftOut(name, "unfinished", "It stopped while writing its results. Repeat its command.")
    if record["settings"]["random_seed"] != results["setup"]["seed"]:
        return LeftOut(name, "damaged", "run.json and results.json have different seeds")
    return FinishedRun(name, folder, record["settings"], record["inputs"], results)


def _name(path: Path, root: Path) -> str:
    return root.resolve().name if path == root else path.relative_to(root).as_posix()


def _run_folders(root: Path, unreadable: list[OSError]) -> Iterator[Path]:
    """Links are followed, since a paper's runs are often gathered that way; each folder is visited once."""
    seen = set()
    for folder, children, files in os.walk(root, onerror=unreadable.append, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        is_run = not _FILES_OF_A_RUN.isdisjoint(files)
        children[:] = sorted(set(children) - {".cache", ".git"} - (_FOLDERS_OF_A_RUN if is_run else set()))
        if is_run:
            yield Path(folder)


def _without_results(name: str, last_logged: list[str]) -> LeftOut:
    if not last_logged:
        return LeftOut(name, "unfinished", "It has no results.json.")
    if last_logged[0] == "The run failed.":
        return LeftOut(name, "failed", last_logged[-1])
    return LeftOut(name, "unfinished", f"It has no results.json. Its log ends: {last_logged[0]}")


def _check_record(record: dict[str, Any]) -> None:
    _expect(record, settings=dict, inputs=dict)
    _expect(record["settings"], random_seed=int, pretrain_tasks=list)
    for key, total in record["settings"].items():
        if key.endswith(".folds") and total and record["settings"][key.removesuffix("s")] not in range(total):
            raise ValueError(f"{key.removesuffix('s')} is not one of {total} folds")


def _check_results(results: dict[str, Any]) -> None:
    _expect(results, exp_name=str, run_name=str, setup=dict, phases=list, data=dict, parent=str | None)
    _expect(results["setup"], seed=int, precision=str)
    _expect({"arithmetic": {}} | results["setup"], arithmetic=dict)
    for data in results["data"].values():
        _expect({"files": {}} | data, files=dict, splits=dict)
        for split in data["splits"].values():
            _expect(_COUNTS | split, **dict.fromkeys(_COUNTS, int))
    for phase in results["phases"]:
        _expect({"tasks": [], "task_steps": {}} | phase, name=str, selected_step=int, tasks=list, task_steps=dict)
        steps = phase.get("task_steps", {})
        _expect(steps, **dict.fromkeys(steps, int))
    for task, splits in results["tasks"].items():
        _expect(results["scored_with"][task], kind=str, val_metric=str, higher_is_better=bool, checkpoint=str)
        for split, score in splits.items():
            _expect(score, n=int, metrics=dict)
            _expect(score["metrics"], loss=_NUMBER)
            _expect(results["data"][task]["splits"][split], sha256=str)
            for entry in score.get("per_class", {}).values():
                _expect(entry, precision=_NUMBER, recall=_NUMBER, f1=_NUMBER, support=_NUMBER)
            for metric, value in score["metrics"].items():
                if not isinstance(value, _NUMBER) or not math.isfinite(value):
                    raise ValueError(f"{metric} of {task} is {value!r}")


def _expect(values: dict[str, Any], **types: Any) -> None:
    for key, expected in types.items():
        if not isinstance(values[key], expected):
            raise ValueError(f"{key} is {values[key]!r}")
