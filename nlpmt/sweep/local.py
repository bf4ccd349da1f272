"""Runs jobs as processes on this machine: one for each free GPU, or each with a share of the cores."""

import subprocess
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from filelock import FileLock

from nlpmt.config import DeviceOptions
from nlpmt.console import log
from nlpmt.errors import ConfigError, UserError
from nlpmt.parallel import Machine
from nlpmt.parallel.devices import chosen_gpus
from nlpmt.sweep.checks import JOBS_DIR
from nlpmt.sweep.executor import Executor, job_folder
from nlpmt.sweep.runs import SweepRun
from nlpmt.sweep.spec import SweepOptions

CORES_PER_JOB = 4
BUSY_SHARE = 0.1  # of a GPU's memory; a display takes less
_NO_TIME_LIMIT = 100 * 365 * 24 * 60


class LocalExecutor(Executor):
    def __init__(self, options: SweepOptions, devices: DeviceOptions, sweep_dir: Path, machine: Machine) -> None:
        self._options, self._cuda, self._host = options, devices.cuda, machine
        self._chosen = chosen_gpus(devices, machine)
        gpus = options.gpus_per_job if self._chosen else 0
        if gpus > len(self._chosen):
            raise ConfigError(f"sweep.gpus_per_job = {gpus}, but there are {len(self._chosen)} to use. Lower it.")
        most = len(self._chosen) // gpus if gpus else max(1, machine.cores // CORES_PER_JOB)
        self._most = most if options.jobs == "auto" else options.jobs
        cores = max(1, machine.cores // self._most)
        if (limit := machine.environment.get("OMP_NUM_THREADS", "")).isdecimal() and int(limit):
            cores = min(cores, int(limit))
        self.machine = Machine(cores, gpus, lambda _: min(map(machine.capability, self._chosen)))
        self._lifeline = FileLock(sweep_dir / JOBS_DIR / f"{uuid4().hex}.lock")
        self._jobs: dict[SweepRun, tuple[Any, str]] = {}

    def __str__(self) -> str:
        gpus = f"{self.machine.gpus} GPU(s) and " if self.machine.gpus else ""
        return f"on this machine, up to {self._most} at a time with {gpus}{self.machine.cores} thread(s) each"

    @cached_property
    def _idle(self) -> list[str]:
        """For each slot without a job, its CUDA_VISIBLE_DEVICES."""
        size = self.machine.gpus
        if not size:
            return [""] * self._most
        gpus = free_gpus(self._chosen) if self._cuda == "auto" else self._chosen
        if len(gpus) < size:
            raise UserError(
                f"A run needs {size} GPU(s), and {len(gpus)} are free. Wait, name the GPUs to share in cuda, "
                "or set cuda = -1 for the CPU."
            )
        groups = [_visible(gpus[at : at + size], self._host.environment) for at in range(0, len(gpus) - size + 1, size)]
        log.info("GPUs: %s.", "; ".join(groups))
        return groups if self._options.jobs == "auto" else list(islice(cycle(groups), self._most))

    def has_room(self) -> bool:
        return bool(self._idle)

    def start(self, run: SweepRun) -> bool:
        import submitit

        if not self._lifeline.is_locked:
            self._lifeline.acquire()
        executor = submitit.LocalExecutor(job_folder(run))
        executor.update_parameters(timeout_min=_NO_TIME_LIMIT, stderr_to_stdout=True)
        slot = self._idle.pop(0)
        job = self._submit(run, executor, {"CUDA_VISIBLE_DEVICES": slot}, lifeline=self._lifeline.lock_file)
        self._jobs[run], run.log = (job, slot), job.paths.stdout
        return True

    def ended(self, run: SweepRun) -> bool:
        if over := self._jobs[run][0].done():
            self._idle.append(self._jobs.pop(run)[1])
            if not self._jobs:
                self.stop()
                Path(self._lifeline.lock_file).unlink(missing_ok=True)
        return over

    def stop(self) -> None:
        """Jobs watch the lock, which the system also releases when the sweep is killed."""
        self._lifeline.release()


def free_gpus(gpus: Sequence[int]) -> tuple[int, ...]:
    """Those with almost no memory in use. It asks nvidia-smi, since torch would create a CUDA context on each."""
    query = ["nvidia-smi", "--query-gpu=uuid,memory.used,memory.total", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout
        rows = [line.split(", ") for line in listing.splitlines()]
        busy = {uuid.removeprefix("GPU-") for uuid, used, total in rows if float(used) > BUSY_SHARE * float(total)}
    except (OSError, ValueError, subprocess.SubprocessError):
        log.warning("nvidia-smi does not tell which GPUs are free, so all are used.")
        return tuple(gpus)
    return tuple(gpu for gpu in gpus if str(torch.cuda.get_device_properties(gpu).uuid) not in busy)


def _visible(gpus: Sequence[int], environment: Mapping[str, str]) -> str:
    """torch numbers the GPUs within those that this process was given."""
    given = environment.get("CUDA_VISIBLE_DEVICES")
    return ",".join(given.split(",")[gpu].strip() if given else str(gpu) for gpu in gpus)
