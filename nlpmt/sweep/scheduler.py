"""Starts each run once, after its intermediate run, and waits for all. One failure does not stop the others."""

from collections.abc import Sequence
from pathlib import Path
from time import sleep

from filelock import FileLock, Timeout

from nlpmt import interrupts, storage
from nlpmt.console import log
from nlpmt.errors import Interrupted
from nlpmt.run_files import LOCK
from nlpmt.sweep.executor import Executor
from nlpmt.sweep.runs import State, SweepRun

POLL_SECONDS = 0.25


class Scheduler:
    def __init__(self, runs: Sequence[SweepRun], executor: Executor) -> None:
        self._executor = executor
        self._waiting = [run for run in runs if run.state != State.FINISHED]
        self._total = len(self._waiting)
        self._active: dict[SweepRun, FileLock] = {}
        self._held_elsewhere: set[SweepRun] = set()

    def run(self) -> None:
        """Leaves the outcome in each run's `state`."""
        with interrupts.deferred():
            try:
                while (self._waiting or self._active) and not interrupts.pending():
                    if not (self._collect() | self._start()):
                        sleep(POLL_SECONDS)
            finally:
                for claim in self._active.values():  # the run folders have locks of their own
                    claim.release()
                if self._active and self._executor.outlives(interrupts.pending()):
                    log.warning("%d job(s) go on. The same command takes them over.", len(self._active))
                    for run in self._active:
                        run.refresh()
                    self._active.clear()
                if self._active:
                    self._executor.stop()
                    log.warning(
                        "Waiting for %d run(s) to save a checkpoint. Ctrl-C leaves them to it.", len(self._active)
                    )
            while self._active:
                self._collect()
                sleep(POLL_SECONDS)
            if signum := interrupts.pending():
                raise Interrupted(signum)

    def _start(self) -> bool:
        count = len(self._waiting)
        for run in list(self._waiting):
            if interrupts.pending():
                break
            if run.parent and run.parent.state in (State.FAILED, State.BLOCKED):
                run.state, run.problem, run.log = State.BLOCKED, f"It needs {run.parent.name}.", run.parent.log
                self._waiting.remove(run)
            elif run.parent and run.parent.state != State.FINISHED:
                continue
            elif self._executor.holds(run) or self._executor.has_room():
                self._try_to_start(run)
        return len(self._waiting) < count

    def _try_to_start(self, run: SweepRun) -> None:
        claim = FileLock(run.job_dir / "claim.lock", timeout=0)
        try:
            claim.acquire()
            if (held := run.config.run_dir / LOCK).exists() and not self._executor.holds(run):
                with FileLock(held, timeout=0):  # held by a run that was started by hand, or is still saving
                    pass
        except Timeout:
            if run not in self._held_elsewhere:
                log.info("Another process is at work on %s.", run.name)
            self._held_elsewhere.add(run)
        else:
            if run.refresh() == State.FINISHED:
                self._waiting.remove(run)
            elif self._executor.start(run):
                log.info("%s %s", "Resuming" if run.state == State.UNFINISHED else "Starting", run.name)
                self._waiting.remove(run)
                self._active[run] = claim
        finally:
            if run not in self._active:
                claim.release()

    def _collect(self) -> bool:
        ended = [run for run in self._active if self._executor.ended(run)]
        for run in ended:
            if run.refresh() == State.FINISHED or interrupts.pending():
                run.problem = ""
            else:
                run.state, run.problem = State.FAILED, run.problem or _error_in_log(run.log)
            self._active.pop(run).release()
            done = self._total - len(self._waiting) - len(self._active)
            if run.state == State.FAILED:
                log.warning("[%d/%d] Failed: %s. %s", done, self._total, run.name, run.problem)
            elif run.state == State.FINISHED:
                log.info("[%d/%d] Finished %s", done, self._total, run.name)
        return bool(ended)


def _error_in_log(path: Path | None) -> str:
    """A job's error message, or the end of its traceback."""
    if path is None or not path.exists():
        return "The job left no log."
    lines = storage.read_tail(path).splitlines()
    lines = [line for line in lines if line.strip() and not line.startswith(("srun:", "slurmstepd", "submitit "))]
    errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
    return (errors or lines or ["The job's log is empty."])[-1][:400]
