"""Finds the runs under a folder, and tells the finished ones from the rest."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nlpmt import run_files, storage
from nlpmt.errors import UserError
from nlpmt.run_files import CHECKPOINTS, ENCODER, LOG, PARAMS, PREDICTIONS, RECORD, RESULTS, TENSORBOARD

_MARKS = {RECORD, RESULTS, PARAMS, LOG}
_PARTS_OF_A_RUN = {CHECKPOINTS, ENCODER, PREDICTIONS, TENSORBOARD}
_LOG_STAMP = re.compile(r"^\d\d/\d\d \d\d:\d\d:\d\d \S*: ", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run. Its name is its path below the report's folder."""

    name: str
    path: Path
    settings: dict[str, Any]
    inputs: dict[str, Any]
    results: dict[str, Any]

    @cached_property
    def real_path(self) -> Path:
        return self.path.resolve()


@dataclass(frozen=True)
class LeftOut:
    """A run that no figure counts."""

    name: str
    state: str
    reason: str


def find_runs(root: Path) -> tuple[list[Run], list[LeftOut]]:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Name one that holds runs, such as <project_dir>/<exp_name>.")
    unreadable: list[OSError] = []
    found = [read_run(path, _name(path, root)) for path in _run_folders(root, unreadable)]
    found += [LeftOut(_name(Path(error.filename), root), "unreadable", str(error.strerror)) for error in unreadable]
    if not found:
        raise UserError(f"There is no run under {root}. Name a folder such as <project_dir>/<exp_name>.")
    return [run for run in found if isinstance(run, Run)], [run for run in found if isinstance(run, LeftOut)]


def read_run(path: Path, name: str) -> Run | LeftOut:
    run_files.refuse_newer(path)
    if not os.path.exists(path / RESULTS):
        return _without_results(path, name)
    files = {}
    for file, check in ((RECORD, _check_record), (RESULTS, _check_results)):
        try:
            files[file] = run_files.read(path / file)
            check(files[file])
        except OSError as error:
            return LeftOut(name, "damaged", f"{file}: {error.strerror}")
        except KeyError as error:
            return LeftOut(name, "damaged", f"{file} lacks {error}")
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            return LeftOut(name, "damaged", f"{file}: {error}")
    record, results = files[RECORD], files[RESULTS]
    if not record.get("finished"):
        return LeftOut(name, "unfinished", "It stopped while writing its results. Repeat its command.")
    if record["settings"]["random_seed"] != results["setup"]["seed"]:
        return LeftOut(name, "damaged", "run.json and results.json have different seeds")
    return Run(name, path, record["settings"], record["inputs"], results)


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
        is_run = not _MARKS.isdisjoint(files)
        children[:] = sorted(set(children) - {".cache", ".git"} - (_PARTS_OF_A_RUN if is_run else set()))
        if is_run:
            yield Path(folder)


def _without_results(path: Path, name: str) -> LeftOut:
    try:
        last = _LOG_STAMP.split(storage.read_tail(path / LOG))[-1].strip().splitlines()
    except OSError:
        last = []
    if not last:
        return LeftOut(name, "unfinished", "It has no results.json.")
    if last[0] == "The run failed.":
        return LeftOut(name, "failed", last[-1])
    return LeftOut(name, "unfinished", f"It has no results.json. Its log ends: {last[0]}")


def _check_record(record: dict[str, Any]) -> None:
    _expect(record, settings=dict, inputs=dict)
    _expect(record["settings"], random_seed=int, pretrain_tasks=list)


def _check_results(results: dict[str, Any]) -> None:
    _expect(results, exp_name=str, run_name=str, setup=dict, phases=list, data=dict, parent=str | None)
    _expect(results["setup"], seed=int, precision=str)
    _expect({"arithmetic": {}} | results["setup"], arithmetic=dict)
    for phase in results["phases"]:
        _expect(phase, name=str, selected_step=int)
    for task, splits in results["tasks"].items():
        _expect(results["scored_with"][task], kind=str, val_metric=str, higher_is_better=bool, checkpoint=str)
        for split, score in splits.items():
            _expect(score, n=int, metrics=dict)
            _expect(score["metrics"], loss=int | float)
            _expect(results["data"][task]["splits"][split], sha256=str)
            for metric, value in score["metrics"].items():
                if not isinstance(value, int | float) or not math.isfinite(value):
                    raise ValueError(f"{metric} of {task} is {value!r}")


def _expect(values: dict[str, Any], **types: Any) -> None:
    for key, expected in types.items():
        if not isinstance(values[key], expected):
            raise ValueError(f"{key} is {values[key]!r}")
