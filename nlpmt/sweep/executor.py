"""The base class of the local and Slurm executors, which start a run as a job."""

import os
import re
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlpmt import process_state, storage
from nlpmt.config import Config, DeviceOptions, dump_config
from nlpmt.parallel import Machine, setup_on
from nlpmt.sweep.job import Job
from nlpmt.sweep.runs import SweepRun


class Executor(ABC):
    """`machine` is what one job sees."""

    machine: Machine

    @abstractmethod
    def has_room(self) -> bool: ...

    @abstractmethod
    def start(self, run: SweepRun) -> bool:
        """Start the run, or take over its job, and set its `log`. False asks to be tried again later."""

    @abstractmethod
    def ended(self, run: SweepRun) -> bool:
        """Whether the job is over, which frees its slot."""

    @abstractmethod
    def stop(self) -> None:
        """Ask every job to save a checkpoint and end."""

    def outlives(self, signum: int) -> bool:
        """Whether the jobs go on when this signal stops the sweep."""
        return False

    def holds(self, run: SweepRun) -> bool:
        """Whether a job of an earlier sweep is still queued or running for this run."""
        return False

    def check(self, config: Config) -> None:
        """Refuse device settings that a job could not meet."""
        setup_on(self.machine, self._devices(config))

    def _devices(self, config: Config) -> DeviceOptions:
        return replace(config.devices, cuda="auto" if self.machine.gpus else ())

    def _submit(self, run: SweepRun, executor: Any, environment: Mapping[str, str], **job: Any) -> Any:
        """The job reads a copy of the settings, so that editing the config does not reach a queued run."""
        settings = run.job_dir / "settings.conf"
        storage.write_text(settings, dump_config(replace(run.config, devices=self._devices(run.config))))
        storage.remove(job_folder(run))
        # LOKY_MAX_CPU_COUNT limits joblib's count of cores, and so the replicas and threads of dp and ddp.
        cores = dict.fromkeys(("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), str(self.machine.cores))
        command = [sys.executable, "-P", "-u", "-m", "nlpmt", "--config", str(settings)]
        with _job_environment():
            return executor.submit(Job(command, {**cores, **environment}, **job))


def job_folder(run: SweepRun) -> Path:
    return run.job_dir / "job"


@contextmanager
def _job_environment() -> Iterator[None]:
    """submitit's processes get our import path, but not our group's signals, on which they would kill a run."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2))
    with ExitStack() as undo:
        undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        undo.enter_context(process_state.environment())
        os.environ["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        if "SLURM_JOB_ID" in os.environ:  # the sweep itself runs in a job, whose settings must not reach the others
            for name in filter(re.compile("SLURM_(?!CONF)").match, list(os.environ)):
                del os.environ[name]
        yield
