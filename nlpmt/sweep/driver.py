"""Runs a sweep from start to end: plans and checks its cells, runs them and prints a summary."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

from nlpmt import console, extras
from nlpmt.console import log, table
from nlpmt.errors import ConfigError, Interrupted, RunError
from nlpmt.parallel import Machine
from nlpmt.runs.reader import RunReader
from nlpmt.sweep.cells import Cell, Cells, check_effect
from nlpmt.sweep.checks import Checks
from nlpmt.sweep.executor import Executor
from nlpmt.sweep.local import LocalExecutor
from nlpmt.sweep.runs import Runs, State, SweepRun, main_scores, stored_names
from nlpmt.sweep.scheduler import Scheduler
from nlpmt.sweep.search import Search
from nlpmt.sweep.slurm import SlurmExecutor
from nlpmt.sweep.spec import Point, Spec, describe, points, probes, read_spec, written
from nlpmt.sweep.twins import Twins


def sweep(files: Sequence[str | Path], overrides: Sequence[str], dry_run: bool = False) -> list[SweepRun]:
    """Run what is not finished, and print a table of all the runs. Raises RunError if any failed."""
    with console.log_to_console():
        driver = Sweep(Cells(files, overrides), dry_run)
        try:
            driver.run()
        except Interrupted:
            print(driver.summary())
            raise
    print(driver.summary())
    runs = list(driver.runs.by_key.values())
    if failed := [run for run in runs if run.state in (State.FAILED, State.BLOCKED)]:
        raise RunError(f"{len(failed)} of {len(runs)} runs did not finish. Repeat the command to try them again.")
    return runs


def make_executor(spec: Spec, cell: Cell) -> Executor:
    if spec.slurm:
        return SlurmExecutor(spec.options, spec.slurm, cell.config.devices)
    return LocalExecutor(spec.options, cell.config.devices, cell.sweep_dir, Machine.detect(cell.config.devices.cuda))


class Sweep:
    def __init__(self, cells: Cells, dry_run: bool) -> None:
        self.cells, self.dry_run = cells, dry_run
        self.spec = spec = read_spec(cells.root)
        extras.require("A sweep", *spec.libraries)
        self.planned = self._plan()
        self.sweep_dir = self.planned[0].sweep_dir
        self.executor = make_executor(spec, self.planned[0])
        self.checks = Checks(cells, self.sweep_dir, self.executor.check)
        self.runs = Runs(self.checks, self.sweep_dir, dry_run)
        self._replayed = Twins(self.sweep_dir)
        self.searches: list[Search] = []

    def _plan(self) -> list[Cell]:
        """Every cell of the grid; with a search, at each of its choices and at both ends of each of its ranges."""
        spec, seeds = self.spec, points(self.spec.seeds)
        combinations = product(points(spec.grid), probes(spec.space), seeds)
        everywhere = [fixed | probe | seed for fixed, probe, seed in combinations]
        log.info("Checking %s cell%s.", f"{len(everywhere):,}", "s" * (len(everywhere) > 1))
        found = [(point, self.cells.at(point)) for point in everywhere]
        if not (cells := [cell for _, cell in found if cell]):
            raise ConfigError(
                "Every cell transfers from a task to itself. Set allow_reuse_of_pretraining_parameters = 1."
            )
        if refusals := [cell.balancer_refusal for cell in cells if cell.balancer_refusal]:
            if not any(cell.config.balancer for cell in cells):
                raise ConfigError(refusals[0])
            log.info("Cells whose updates hold one loss have nothing to balance, and are run without a balancer.")
        for axis in (*spec.grid, *spec.space):
            lines = defaultdict(list)
            for point, cell in found:
                lines[describe({path: value for path, value in point.items() if path != axis.path})].append(cell)
            check_effect(axis, list(lines.values()))
        if len(cells) < len(found):
            log.info("Cells that would transfer from a task to itself are left out.")
        for note in cells[0].config.notes:
            used_here = spec.space and note.startswith("dec_val_scale has no effect")
            if not used_here and all(note in cell.config.notes for cell in cells):
                log.warning("%s", note)
        return cells

    def run(self) -> None:
        log.info("Runs go %s.", self.executor)
        if self.spec.space:
            self._search()
        else:
            self._run_cells(self.planned)

    def _run_cells(self, cells: Sequence[Cell]) -> list[SweepRun]:
        runs = self.runs.add(cells)
        if not self.dry_run:
            Scheduler(runs, self.executor).run()
        return runs

    def _search(self) -> None:
        spec = self.spec
        self.checks.check(self.planned)
        for config in (cell.config for cell in self.planned):
            if not config.do_full_eval or all(config.task_options[t].use_classifier for t in config.evaluated_tasks):
                raise ConfigError("sweep.search needs scores. Set do_full_eval = 1, and score a task that is trained.")
        first_cells: dict[str, Cell] = {}
        for cell in self.planned:
            first_cells.setdefault(describe({axis.path: cell.point[axis.path] for axis in spec.grid}), cell)
        self.searches = [self._open_search(cell) for cell in first_cells.values()]
        while asked := [(search, trial) for search in self.searches for trial in search.ask()]:
            cells = [self._cells_by_seed(search.fixed | trial.point) for search, trial in asked]
            runs = self._run_cells([cell for group in cells for cell in group])
            for (search, trial), group in zip(asked, cells, strict=True):
                search.tell(trial, [self.runs.of(cell).scores() for cell in group])
            if self.dry_run and any(run.state != State.FINISHED for run in runs):
                log.info("Any later trials depend on the scores of these.")
                break
            if not self.dry_run and not any(search.best() for search in self.searches):
                log.warning("Every trial of the first round failed, so the search ends.")
                break

    def _open_search(self, cell: Cell) -> Search:
        """The search at a cell's point of the grid, with one scale for all its trials.

        The first release counted a lower-is-better metric as -m, which ranks trials as a scale of 1 does. A search
        that it began goes on with that scale, since another would propose other trials than the stored ones.
        """
        fixed = {axis.path: cell.point[axis.path] for axis in self.spec.grid}
        search = partial(Search, fixed, self.spec.space, self.spec.search)
        scale = cell.config.pretraining.dec_val_scale
        found, complete = self._replay(search(scale))
        if not complete and self._replay(search(1))[0] > found:
            log.info("The stored trials were chosen as with dec_val_scale = 1, so the search goes on with that.")
            scale = 1
        return search(scale)

    def _replay(self, search: Search) -> tuple[set[str], bool]:
        """The keys of the stored runs that a search proposes before its first new one, and whether it has none."""
        names, found = stored_names(self.sweep_dir), set[str]()
        with suppress(ConfigError):  # a cell that cannot be built was never run
            while trials := search.ask():
                asked = [self._cells_by_seed(search.fixed | trial.point) for trial in trials]
                original = self._replayed.originals([cell for group in asked for cell in group], names)
                for trial, group in zip(trials, asked, strict=True):
                    cells = [original[cell] for cell in group]
                    if any(cell.key not in names for cell in cells):
                        return found, False
                    found.update(cell.key for cell in cells)
                    results = [RunReader(self.sweep_dir / names[cell.key]).stored_results() or {} for cell in cells]
                    search.tell(trial, [main_scores(cells[0].config, each) for each in results])
            return found, True
        return found, False

    def _cells_by_seed(self, point: Point) -> list[Cell]:
        return [cell for seed in points(self.spec.seeds) if (cell := self.cells.at(point | seed))]

    def summary(self) -> str:
        runs = list(self.runs.by_key.values())
        header, rows = ["run", "state", "val"], [[run.name, run.state, _scores(run)] for run in runs]
        if self.dry_run:
            header.append("training")
            for row, run in zip(rows, runs, strict=True):
                row.append("; ".join(f"{name}: {length}" for name, length in run.expected.phases.items()))
        counts = ", ".join(f"{count} {state}" for state, count in Counter(run.state for run in runs).items())
        parts = [
            table(header, rows, width=1000),
            *filter(None, [self.runs.twins.listing()]),
            *map(_trials, self.searches),
            *(f"{run.name}: {run.problem}\n  Log: {run.log}" for run in runs if run.problem),
            f"Runs in {self.sweep_dir}: {counts or 'none checked yet'}.",
        ]
        return "\n" + "\n\n".join(parts)


def _scores(run: SweepRun) -> str:
    return ", ".join(f"{task} {score.metric} {score.value:.4f}" for task, score in run.scores().items())


def _trials(search: Search) -> str:
    names = [".".join(path) for trial in search.trials[:1] for path in trial.point]
    rows = [(trial.number, *map(written, trial.point.values()), trial.score) for trial in search.trials]
    lines = [f"Search{' for ' * bool(search.fixed)}{describe(search.fixed)}", table(("trial", *names, "score"), rows)]
    if best := search.best():
        lines.append(f"Best: trial {best.number}, with {describe(best.point)}")
    return "\n".join(lines)
