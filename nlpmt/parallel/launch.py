"""Starts the workers of a strategy with torch's launcher, and ends them all as soon as one fails.

Each worker leaves a report. A worker that ends without one has failed, whatever its exit status.
"""

import json
import logging
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from nlpmt import interrupts, process_state, storage
from nlpmt.errors import ConfigError, Interrupted, RunError, UserError, is_out_of_memory, out_of_memory_message
from nlpmt.parallel.devices import Setup
from nlpmt.parallel.distributed import CollectiveError

_HOST = "127.0.0.1"
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 2.0  # for the worker at fault to finish its report, when another one's comes first


def launch(setup: Setup, module: str, arguments: Sequence[Any]) -> Any:
    """Run `python -m module`, which calls `serve`, once for each replica. Returns what the main worker returned."""
    from torch.distributed import DistError, TCPStore
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes

    try:
        # Opened before the workers start, so that no other process can take the port in between.
        store = TCPStore(_HOST, setup.port or 0, is_master=True, wait_for_workers=False)
    except DistError as error:
        raise ConfigError(f"ddp_port = {setup.port} cannot be used. Leave it out, and a free port is taken.") from error
    quiet = process_state.log_level(logging.getLogger("torch.distributed.elastic"), logging.ERROR)
    with quiet, tempfile.TemporaryDirectory(prefix="nlpmt-") as scratch:
        folder = Path(scratch)
        request = {"arguments": arguments, "parent": os.getpid(), "ignored": interrupts.ignored()}
        storage.write_json(folder / "request.json", request)
        ranks = range(setup.replicas)
        for rank in ranks:  # room in which to report that the disk is full
            storage.write_text(folder / f"report-{rank}.json", " " * 4096)
        # torch's launcher installs signal handlers of its own, even for one that `nohup` has set to be ignored.
        with process_state.preserved():
            workers: Any = start_processes(
                name="nlpmt",
                entrypoint=sys.executable,
                args=dict.fromkeys(ranks, ("-P", "-m", module, scratch)),
                envs={rank: _environment(setup, rank, store.port) for rank in ranks},
                logs_specs=DefaultLogsSpecs(log_dir=scratch),
            )
        processes = [workers.subprocess_handlers[rank].proc for rank in ranks]

        def forward(signum: int, _: object) -> None:
            for process in processes:
                process.send_signal(signum)

        try:
            with interrupts.handled_by(forward):
                reports = _watch(processes, folder, setup.timeout)
        finally:
            workers.close(death_sig=signal.SIGKILL)
    return _outcome(reports)


def _environment(setup: Setup, rank: int, port: int) -> dict[str, str]:
    values = {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": setup.replicas,
        "LOCAL_WORLD_SIZE": setup.replicas,
        "MASTER_ADDR": _HOST,
        "MASTER_PORT": port,
        "TORCHELASTIC_USE_AGENT_STORE": True,
        "OMP_NUM_THREADS": setup.threads,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
    }
    if sys.platform == "linux":  # all workers are on this machine, whatever its name resolves to
        values["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", "lo")
    return {name: str(value) for name, value in values.items()}


def _watch(processes: Sequence[Any], folder: Path, timeout: float) -> dict[int, dict[str, Any]]:
    """Wait for all reports; after a failure, only briefly."""
    reports: dict[int, dict[str, Any]] = {}
    deadline = float("inf")
    while len(reports) < len(processes) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        for rank, process in enumerate(processes):
            if rank not in reports and (status := process.poll()) is not None:
                reports[rank] = _report(folder, rank, status)
                in_order = reports[rank]["outcome"] in ("done", "interrupted")
                deadline = min(deadline, time.monotonic() + (timeout if in_order else _GRACE_SECONDS))
    for rank in range(len(processes)):
        reports.setdefault(rank, {"outcome": "lost", "message": f"Worker {rank} was not responding, and was ended."})
    return reports


def _report(folder: Path, rank: int, status: int) -> dict[str, Any]:
    with suppress(ValueError):  # it is still blank, or was cut short
        return json.loads((folder / f"report-{rank}.json").read_text(encoding="utf-8"))
    if -status in interrupts.SIGNALS:  # before it could set its handlers, so with nothing to save
        return {"outcome": "interrupted", "signal": -status}
    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited early, with status {status}"
    hint = " The system does that when memory runs out." if -status == signal.SIGKILL else ""
    return {"outcome": "died", "message": f"Worker {rank} {how}.{hint}"}


def _outcome(reports: dict[int, dict[str, Any]]) -> Any:
    """The main worker's result, or else the error that is most likely the cause of the others."""
    by_outcome = defaultdict(list)
    for _, report in sorted(reports.items()):
        by_outcome[report["outcome"]].append(report)
    if by_outcome["user"]:
        raise UserError(by_outcome["user"][0]["message"])
    if failed := by_outcome["fault"] or by_outcome["died"]:
        raise RunError(failed[0]["message"])
    if by_outcome["interrupted"]:
        raise Interrupted(by_outcome["interrupted"][0]["signal"])
    if by_outcome["lost"]:
        raise RunError("\n".join(report["message"] for report in by_outcome["lost"]))
    return reports[0]["value"]


def serve(function: Callable[..., Any]) -> NoReturn:
    """A worker's main: call the function, write the report, and exit without waiting for other threads or workers."""
    folder, rank = Path(sys.argv[1]), os.environ["RANK"]
    request = json.loads((folder / "request.json").read_text(encoding="utf-8"))
    for number in request["ignored"]:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(request["parent"],), daemon=True).start()
    try:
        with interrupts.handled_by(interrupts.stop_at_once):
            report = {"outcome": "done", "value": function(*request["arguments"])}
    except Interrupted as stop:
        report = {"outcome": "interrupted", "signal": stop.signum}
    except UserError as error:
        report = {"outcome": "user", "message": str(error)}
    except CollectiveError as error:
        report = {"outcome": "lost", "message": str(error)}
    except RunError as error:
        report = {"outcome": "fault", "message": f"Worker {rank}: {error}"}
    except BaseException as error:
        if is_out_of_memory(error):
            report = {"outcome": "fault", "message": f"Worker {rank}: {out_of_memory_message(error)}"}
        elif message := storage.full_disk_message(error):
            report = {"outcome": "fault", "message": f"Worker {rank}: {message}"}
        else:
            report = {"outcome": "fault", "message": f"Worker {rank} failed:\n{traceback.format_exc().rstrip()}"}
    with (folder / f"report-{rank}.json").open("r+", encoding="utf-8") as stream:
        json.dump(report, stream)
    for standard in (sys.stdout, sys.stderr):
        with suppress(OSError):  # a closed pipe or terminal
            standard.flush()
    os._exit(report["outcome"] != "done")


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
