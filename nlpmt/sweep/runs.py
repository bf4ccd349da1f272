"""Gives each cell a run folder, and tells whether its run is finished."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from filelock import FileLock

from nlpmt import storage
from nlpmt.config import Config
from nlpmt.errors import UserError
from nlpmt.run_files import PARAMS, RESULTS
from nlpmt.runs.folder import RunFolder
from nlpmt.runs.reader import RunReader, UnreadableFile
from nlpmt.sweep.cells import SEPARATOR, Cell, after_pretraining, with_run_dir
from nlpmt.sweep.checks import JOBS_DIR, Checks, Expected
from nlpmt.sweep.twins import Twins
from nlpmt.training.progress import MainScore

_STRICT = b"write_strict_glue_format = 1"  # a line of params.conf


class State(StrEnum):
    NEW = "new"
    UNFINISHED = "unfinished"
    FINISHED = "finished"
    FAILED = "failed"
    BLOCKED = "blocked"


@dataclass(eq=False)
class SweepRun:
    cell: Cell
    config: Config
    expected: Expected
    parent: "SweepRun | None" = None
    state: State = State.NEW
    problem: str = ""
    log: Path | None = None

    @property
    def name(self) -> str:
        return self.config.run_name

    @property
    def job_dir(self) -> Path:
        """Where the sweep keeps its own files on this run."""
        return self.cell.sweep_dir / JOBS_DIR / self.name

    def results(self) -> dict[str, Any] | None:
        """The stored results, if they hold all that the config asks for."""
        folder, expected = RunReader(self.config.run_dir), self.expected
        with suppress(UnreadableFile):
            results = folder.read(RESULTS)
            if (
                folder.has_written(results, expected.phases.keys(), expected.files)
                and expected.scored <= results["scored_with"].keys()
                and (not self.config.write_strict_glue_format or _STRICT in folder.read_bytes(PARAMS).splitlines())
            ):
                return results
        return None

    def refresh(self) -> State:
        """Read the state from the run folder."""
        begun = State.UNFINISHED if self.config.run_dir.exists() else State.NEW
        self.state = State.FINISHED if self.results() else begun
        return self.state

    def scores(self) -> dict[str, MainScore]:
        return main_scores(self.config, self.results() or {})


def main_scores(config: Config, results: dict[str, Any]) -> dict[str, MainScore]:
    """Of each scored task with a head of its own. Empty without results."""
    scores = {}
    for task, how in results.get("scored_with", {}).items():
        if config.task_options[task].use_classifier is None:
            value = results["tasks"][task]["val"]["metrics"][how["val_metric"]]
            scores[task] = MainScore(how["val_metric"], value, how["higher_is_better"])
    return scores


def stored_names(sweep_dir: Path) -> dict[str, str]:
    """The names that runs in an experiment's folder already have, by key."""
    folders = [*sorted(sweep_dir.glob(f"{JOBS_DIR}/*/")), *sorted(sweep_dir.glob("*/"))]
    return {folder.name.rpartition(SEPARATOR)[2]: folder.name for folder in folders}


class Runs:
    """The runs of one sweep, by key, in the order in which they are to start."""

    def __init__(self, checks: Checks, sweep_dir: Path, dry_run: bool) -> None:
        self.by_key: dict[str, SweepRun] = {}
        self.twins = Twins(sweep_dir)
        self._checks, self._sweep_dir, self._dry_run = checks, sweep_dir, dry_run
        self._run_for: dict[str, str] = {}  # from a cell's key to that of its run, which may be a twin's

    def of(self, cell: Cell) -> SweepRun:
        return self.by_key[self._run_for[cell.key]]

    def add(self, cells: Sequence[Cell]) -> list[SweepRun]:
        """Check and name the cells. Returns the new runs, after the intermediate ones that they still need."""
        self._checks.check(cells)
        before = set(self.by_key)
        with nullcontext() if self._dry_run else self._naming_lock():
            names = stored_names(self._sweep_dir)
            original = self.twins.originals(cells, names)
            asked = {original[cell].key: original[cell] for cell in reversed(cells)}
            for cell in cells:
                own = original[cell]
                self._run_for[cell.key] = own.key
                if own.key not in self.by_key:
                    first = own.intermediate and original.get(own.intermediate, own.intermediate)
                    self._add(own, first and asked.get(first.key, first), names)
            added = [run for key, run in self.by_key.items() if key not in before]
            for run in () if self._dry_run else added:
                run.job_dir.mkdir(exist_ok=True)  # reserves the name, which another sweep might choose differently
        parents = {run.parent for run in added}
        return sorted(added, key=lambda run: run not in parents)

    def _add(self, cell: Cell, first: Cell | None, names: dict[str, str]) -> None:
        """`first` is the cell of its intermediate run."""
        run = self._open(cell, names)
        if first:
            parent = self.by_key.get(first.key) or self._open(first, names)
            parent.config = replace(parent.config, delete_checkpoints_when_done=False)
            run.config = replace(after_pretraining(run.config), load_target_train_checkpoint=str(parent.config.run_dir))
            if run.state != State.FINISHED:
                run.parent = self.by_key[first.key] = parent
                if parent.state == State.FINISHED and not RunReader(parent.config.run_dir).phases():
                    raise UserError(
                        f"{run.name} starts from {parent.config.run_dir}, whose checkpoints were deleted. "
                        "Delete that folder, and it is trained again."
                    )
        self.by_key[cell.key] = run

    def _open(self, cell: Cell, names: dict[str, str]) -> SweepRun:
        name = names.get(cell.key, f"{cell.label}{SEPARATOR}{cell.key}")
        run = SweepRun(cell, with_run_dir(cell.config, self._sweep_dir, name), self._checks.expected[cell])
        folder = RunFolder(run.config)
        folder.compare()
        if results := folder.stored_results():
            _refuse_stale(run, results, folder.record["inputs"])
        run.refresh()
        return run

    def _naming_lock(self) -> FileLock:
        with storage.writing_to(self._sweep_dir, "Set another project_dir."):
            (self._sweep_dir / JOBS_DIR).mkdir(parents=True, exist_ok=True)
        return FileLock(self._sweep_dir / JOBS_DIR / "names.lock")


def _refuse_stale(run: SweepRun, results: dict[str, Any], inputs: dict[str, Any]) -> None:
    """Refuse a finished run whose data, code or model has changed. It is not started again, so cannot notice."""
    changed = [
        f"the {split} examples of {task}"
        for task, data in results["data"].items()
        for split, facts in data["splits"].items()
        if run.expected.data.get((task, split), facts["sha256"]) != facts["sha256"]
    ]
    changed += [name for name, code in run.expected.code.items() if inputs.get(name, code) != code]
    if results["model"]["commit"] != run.expected.commit:
        changed.append(f"the weights of {results['model']['name']}")
    if changed:
        raise UserError(
            f"Since {run.config.run_dir} finished, {' and '.join(changed)} have changed. Restore them, or set another "
            "exp_name to start the sweep afresh."
        )
