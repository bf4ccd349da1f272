"""Finds the checkpoint that a run loaded, even if the folders have moved since."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nlpmt.report.runs import FinishedRun, read_run
from nlpmt.run_files import phase_for
from nlpmt.runs.reader import RunReader


@dataclass(frozen=True)
class Weights:
    """A checkpoint of a run. `step` is None for the one that its phase selected."""

    run: FinishedRun
    phase: str
    step: int | None = None

    @classmethod
    def at(cls, run: FinishedRun, checkpoint: Path) -> "Weights":
        phase, number = checkpoint.parent.name, re.fullmatch(r"step-(\d+)", checkpoint.name)
        selected = [entry["selected_step"] for entry in run.results["phases"] if entry["name"] == phase]
        return cls(run, phase, int(number[1]) if number and int(number[1]) not in selected else None)


class Parents:
    """Looks among the report's runs, and then at the recorded path and at the same place in the child's project."""

    def __init__(self, runs: Sequence[FinishedRun]) -> None:
        self._runs = runs
        self._read_run = cache(read_run)
        self._checkpoints = cache(RunReader.checkpoints_by_checksum)

    def find(self, child: FinishedRun, checksum: str, head: str | None = None) -> Weights | None:
        """By the checksum of the weights; by the run's name only where its checkpoints are gone."""
        recorded = Path(child.results["parent"] or "")
        moved = Path(child.real_path.parent.parent, *recorded.parts[-2:])
        outside = [self._read_run(path, path.name) for path in (moved, recorded) if recorded.name]
        finished = (run for run in (*self._runs, *outside) if isinstance(run, FinishedRun))
        candidates = [run for run in finished if run.real_path != child.real_path]
        candidates.sort(key=lambda run: (not _is_named(run, recorded), run.real_path != moved))
        for run in candidates:
            if checkpoint := self._checkpoints(run.folder).get(checksum):
                return Weights.at(run, checkpoint)
        for run in candidates:
            phase = phase_for(head and run.declaration_of(head), [phase["name"] for phase in run.results["phases"]])
            if phase and _is_named(run, recorded) and not self._checkpoints(run.folder):
                return Weights(run, phase)
        return None


def _is_named(run: FinishedRun, recorded: Path) -> bool:
    own = Path(run.results["exp_name"], run.results["run_name"]).parts
    return run.real_path == recorded or recorded.parts[-len(own) :] == own
