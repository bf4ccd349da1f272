"""Finds twins, which are cells that differ only in keys without effect on them, and chooses the one that is run.

The run keeps that cell's own settings and name, so no folder holds anything but what its name and params.conf say.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path

from nlpmt.run_files import PRETRAIN, target_phase_name
from nlpmt.runs.reader import RunReader
from nlpmt.sweep.cells import Cell
from nlpmt.sweep.spec import SEED, Point, describe, written

_Variants = dict[str, dict[str, Cell]]  # by variant, and then by repetition


class Twins:
    """The choice is made for a variant, and not for each seed and fold, since a report groups runs by their settings.

    A variant with a run folder is always run as itself, so that nothing which was begun is left behind.
    """

    def __init__(self, sweep_dir: Path) -> None:
        self._sweep_dir = sweep_dir
        self._cells: dict[str, _Variants] = defaultdict(lambda: defaultdict(dict))  # by their effective settings
        self._merged: dict[str, tuple[Cell, Cell]] = {}

    def originals(self, cells: Sequence[Cell], names: Mapping[str, str]) -> dict[Cell, Cell]:
        """For each cell and intermediate one, the one that is run for it, which an earlier call may have named.

        `names` are those of the stored runs.
        """
        known = [*cells, *(cell.intermediate for cell in cells if cell.intermediate)]
        for cell in known:
            self._cells[cell.effective][cell.variant].setdefault(cell.repetition, cell)
        originals = self._originals([cell for cell in known if cell.config.pretrain_tasks], names, set())
        compared = {cell.target_settings for cell in originals.values()}
        return originals | self._originals([cell for cell in known if cell not in originals], names, compared)

    def _originals(self, cells: Sequence[Cell], names: Mapping[str, str], compared: Set[str]) -> dict[Cell, Cell]:
        chosen = {key: self._choose(self._cells[key], names, compared) for key in {cell.effective for cell in cells}}
        originals = {}
        for cell in cells:
            variant = chosen[cell.effective].get(cell.variant, cell.variant)
            twin = self._cells[cell.effective][variant].get(cell.repetition, cell)
            originals[cell] = cell if twin.variant == cell.variant else twin
            if originals[cell] is not cell:
                self._merged.setdefault(cell.variant, (cell, twin))
        return originals

    def _choose(self, variants: _Variants, names: Mapping[str, str], compared: Set[str]) -> dict[str, str]:
        """For each variant without a folder, the one that is run.

        `compared` holds the target settings of the transfers. A report pairs each with a baseline that has the same.
        """
        if len(variants) == 1:
            return {}
        stored = {variant: list(self._stored(cells.values(), names)) for variant, cells in variants.items()}
        targets = {variant: next(iter(cells.values())).target_settings for variant, cells in variants.items()}
        new = sorted((variant for variant in stored if not stored[variant]), key=lambda v: targets[v] not in compared)
        fit = [variant for variant, runs in stored.items() if runs and not any(_trained_more(*run) for run in runs)]
        candidates = fit + new
        first_with = {targets[variant]: variant for variant in reversed(candidates)}
        return {own: first_with[targets[own]] if targets[own] in compared else candidates[0] for own in new}

    def _stored(self, cells: Iterable[Cell], names: Mapping[str, str]) -> Iterator[tuple[Cell, Path]]:
        for cell in cells:
            if cell.key in names and (folder := self._sweep_dir / names[cell.key]).exists():
                yield cell, folder

    def listing(self) -> str:
        """A line for each variant that is not run. Empty if there is none."""
        lines = [_line(cell, twin) for cell, twin in self._merged.values()]
        return "\n  ".join(["Twins, which differ only in keys without effect, are run once:", *lines]) if lines else ""


def _trained_more(cell: Cell, folder: Path) -> bool:
    """Whether an earlier command trained a phase here that is now switched off. Its keys did have an effect."""
    config, run = cell.config, RunReader(folder)
    targets = set(config.target_tasks).difference(config.untrained_heads) if not config.do_target_task_training else ()
    off = {
        *map(target_phase_name, config.together(targets)),
        *[PRETRAIN] * (not config.do_pretrain and bool(config.pretrain_tasks)),
    }
    if not off:
        return False
    finished = [phase["name"] for phase in (run.stored_results() or {}).get("phases", ())]
    return not off.isdisjoint([*run.phases(), *finished])


def _line(cell: Cell, twin: Cell) -> str:
    own: Point = {path: value for path, value in cell.point.items() if path != SEED and path[-1] != "fold"}
    other = {path: twin.point[path] for path in own if written(twin.point[path]) != written(own[path])}
    unread = [key for key in {**cell.unread, **twin.unread} if cell.unread.get(key) != twin.unread.get(key)]
    reasons = dict.fromkeys((cell.unread.get(key) or twin.unread[key]).why for key in unread)
    part = "the intermediate run of " * cell.is_intermediate
    return f"{part}{describe(own)} is run with {describe(other)}: {'; '.join(reasons)}."
