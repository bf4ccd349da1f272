"""Supervises a run's process inside a submitit job. It imports neither torch nor the rest of nlpmt."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from filelock import FileLock, Timeout

SAVE_SECONDS = 300  # how long a run may take to stop, before it is killed
REQUEUE_SECONDS = 30  # for what is left to do after that
# A scheduler sends these to all the processes of a job, and ends the rest once this supervisor has ended.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG = 1


@dataclass
class Job:
    """A command that saves its work on SIGTERM, and resumes when repeated."""

    command: Sequence[str]
    environment: Mapping[str, str]
    lifeline: str | None = None  # a lock that the sweep holds for as long as it wants the job to go on
    save_seconds: int = SAVE_SECONDS

    def checkpoint(self) -> Any:
        """What submitit requeues: the same command."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)

    def __call__(self) -> None:
        import submitit

        warning = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        received: set[int] = set()
        # submitit's handler requeues and exits at once, so it is held back until the run has saved a checkpoint.
        requeue = signal.getsignal(warning)
        for number in {warning, *_STOP_SIGNALS}:
            signal.signal(number, lambda signum, _: received.add(signum))
        process = subprocess.Popen(
            self.command,
            env={**os.environ, **self.environment},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=lambda: _set_up_signals(warning),
        )
        while process.poll() is None and not received and not self._abandoned():
            time.sleep(0.2)
        process.terminate()
        why = " The system does that when memory runs out."
        try:
            status = process.wait(self.save_seconds)
        except subprocess.TimeoutExpired:
            why = f" It had not stopped after {self.save_seconds} s."
            process.kill()
            status = process.wait()
        if status and warning in received and callable(requeue):
            requeue(warning, None)
        if status < 0:
            hint = why if status == -signal.SIGKILL else ""
            print(f"Error: The run was killed by {signal.Signals(-status).name}.{hint}", flush=True)
        if status:
            sys.exit(status if status > 0 else 128 - status)

    def _abandoned(self) -> bool:
        if self.lifeline:
            with suppress(Timeout), FileLock(self.lifeline, timeout=0):
                return True
        return False


def _set_up_signals(warning: signal.Signals) -> None:
    """Runs in the child process, before exec."""
    signal.signal(warning, signal.SIG_IGN)  # Slurm may send it to every process of the job
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if sys.platform == "linux":  # so that the run stops even if this supervisor is killed
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
