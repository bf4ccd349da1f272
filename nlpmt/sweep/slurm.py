"""Submits runs as Slurm jobs. A job is named after its run folder, so a later sweep finds it in the queue.

The queue is read with squeue: submitit asks sacct, which needs accounting, and does so only every ten minutes.
"""

import os
import shutil
import signal
import subprocess
import time

from nlpmt.config import DeviceOptions
from nlpmt.console import log
from nlpmt.errors import ConfigError, RunError
from nlpmt.hashing import digest
from nlpmt.parallel import Machine
from nlpmt.sweep.executor import Executor, job_folder
from nlpmt.sweep.job import REQUEUE_SECONDS, SAVE_SECONDS
from nlpmt.sweep.runs import SweepRun
from nlpmt.sweep.spec import SlurmOptions, SweepOptions

QUEUED_JOBS = 64
POLL_SECONDS = 10.0
_ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT".split()  # noqa: SIM905


class SlurmExecutor(Executor):
    def __init__(self, options: SweepOptions, cluster: SlurmOptions, devices: DeviceOptions) -> None:
        if devices.cuda not in ("auto", ()):
            raise ConfigError("Slurm chooses the GPUs. Set cuda = auto and sweep.gpus_per_job, or cuda = -1 for none.")
        self.machine = Machine(cluster.cpus, options.gpus_per_job if devices.cuda else 0)
        self._cluster = cluster
        self._save_seconds = min(SAVE_SECONDS, cluster.minutes * 60 // 3)  # a short job needs its time for training
        self._room = self._most = QUEUED_JOBS if options.jobs == "auto" else options.jobs
        self._jobs: dict[SweepRun, str] = {}
        self._queue: dict[str, tuple[str, str]] = {}  # id -> state and name
        self._read_at: float | None = None

    def __str__(self) -> str:
        gpus = f"{self.machine.gpus} GPU(s) and " if self.machine.gpus else ""
        return f"on Slurm, up to {self._most} in the queue with {gpus}{self.machine.cores} core(s) each"

    def has_room(self) -> bool:
        return len(self._jobs) < self._room

    def outlives(self, signum: int) -> bool:
        """SIGHUP and the user signals say that this process must end, and not that its work is unwanted."""
        return signum not in (0, signal.SIGINT, signal.SIGTERM)

    def holds(self, run: SweepRun) -> bool:
        return self._job_of(run) is not None

    def start(self, run: SweepRun) -> bool:
        import submitit

        self._read_queue(now=True)  # a sweep that has just died may have queued it
        if job := self._job_of(run):
            log.info("Slurm job %s is at work on %s already.", job, run.name)
        else:
            executor = submitit.SlurmExecutor(job_folder(run), max_num_timeout=self._cluster.max_timeouts)
            executor.update_parameters(**self._parameters(run))
            try:
                job = str(self._submit(run, executor, {}, save_seconds=self._save_seconds).job_id)
            except submitit.core.utils.FailedJobError as error:
                said = " ".join(str(error).split())
                if not self._jobs:
                    raise ConfigError(f"Slurm refused the job. Check sweep.slurm. It said: {said}") from None
                log.warning("Slurm refused a job, which is offered again when another has ended: %s", said)
                self._room = len(self._jobs)
                return False
            self._queue[job] = ("PENDING", _job_name(run))
        self._jobs[run], run.log = job, submitit.core.utils.JobPaths(job_folder(run), job).stdout
        return True

    def ended(self, run: SweepRun) -> bool:
        self._read_queue()
        state = self._queue.get(self._jobs[run], ("COMPLETED",))[0]
        if state not in _ENDED:
            return False
        job = self._jobs.pop(run)
        self._room = self._most
        if state not in ("COMPLETED", "FAILED"):
            run.problem = f"Slurm ended job {job}: {state}."
        return True

    def stop(self) -> None:
        if self._jobs and subprocess.run(["scancel", *self._jobs.values()], check=False).returncode:
            raise RunError(f"scancel failed. Cancel the jobs {' '.join(self._jobs.values())} yourself.")

    def _parameters(self, run: SweepRun) -> dict[str, object]:
        cluster = self._cluster
        flags = {name.replace("-", "_"): value == "true" or value for name, value in cluster.sbatch.items()}
        asks_for_gpus = any(name == "gres" or name.startswith("gpus") for name in flags)
        return {
            "job_name": _job_name(run),
            "partition": cluster.partition,
            "account": cluster.account,
            "qos": cluster.qos,
            "constraint": cluster.constraint,
            "time": cluster.minutes,
            "signal_delay_s": self._save_seconds + REQUEUE_SECONDS,  # Slurm may warn up to a minute earlier
            "ntasks_per_node": 1,
            "cpus_per_task": cluster.cpus,
            "srun_args": [f"--cpus-per-task={cluster.cpus}"],  # since Slurm 22.05, srun does not inherit it
            "gpus_per_node": None if asks_for_gpus else self.machine.gpus or None,
            "mem": cluster.memory_gb and f"{cluster.memory_gb}G",
            "stderr_to_stdout": True,
            "additional_parameters": {"requeue": True, **flags},
        }

    def _job_of(self, run: SweepRun) -> str | None:
        self._read_queue()
        wanted = _job_name(run)
        return next((job for job, (state, name) in self._queue.items() if name == wanted and state not in _ENDED), None)

    def _read_queue(self, now: bool = False) -> None:
        first = self._read_at is None
        if self._read_at is not None and not now and time.monotonic() - self._read_at < POLL_SECONDS:
            return
        if first and (absent := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]):
            raise ConfigError(f"There is no {absent[0]} here. Go to a Slurm login node, or set sweep.executor = local.")
        command = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i %T %j"]
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace", start_new_session=True)
        self._read_at = time.monotonic()
        if not answer.returncode:
            rows = (line.split(" ", 2) for line in answer.stdout.splitlines())
            self._queue = {row[0]: (row[1], row[2]) for row in rows if len(row) == 3}
        elif first:
            raise RunError(f"squeue failed, so nothing was submitted: {answer.stderr.strip()}")
        else:
            log.warning("squeue failed, and is tried again: %s", answer.stderr.strip())


def _job_name(run: SweepRun) -> str:
    return f"{run.name[:80]}-{digest(str(run.config.run_dir.resolve()))[:10]}"
