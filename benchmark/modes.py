"""Runs an experiment in one of parity.py's modes:

dp:2                       a strategy and its replicas
nodes:2                    that many torchrun nodes on this machine, with one worker each
ddp:2..ddp:3               begun in one mode, killed with SIGKILL after a checkpoint, and resumed in another
single,batch_size=4        any of these, with further settings
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import nlpmt
from benchmark.common import MAIN
from nlpmt.run_files import RESULTS
from nlpmt.runs.reader import RunReader

_POLL_SECONDS = 0.02


def run_in_mode(mode: str, files: Sequence[str], overrides: Sequence[str], run_dir: Path) -> dict[str, Any]:
    """The run's results. A run that is finished already is not trained again."""
    head, _, settings = mode.partition(",")
    *killed, last = head.split("..")

    def command(stage: str, launcher: Sequence[str] = ()) -> list[str]:
        texts = (*overrides, _devices(stage), settings)
        return [sys.executable, *launcher, str(MAIN), "--config", *files, *(f"--overrides={text}" for text in texts)]

    for stage in killed if not (run_dir / RESULTS).exists() else ():
        _kill_after_a_checkpoint(command(stage), run_dir)
    strategy, _, nodes = last.partition(":")
    if strategy != "nodes":
        return nlpmt.run(files, [*overrides, _devices(last), settings])
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    torchrun = ["-m", "torch.distributed.run", f"--nnodes={nodes or 2}", *address]
    with ExitStack() as stack:
        ranks = range(int(nodes or 2))
        started = [stack.enter_context(_started(command("ddp", [*torchrun, f"--node-rank={r}"]))) for r in ranks]
        while None in (statuses := [process.poll() for process in started]) and not any(statuses):
            time.sleep(_POLL_SECONDS)
    return json.loads((run_dir / RESULTS).read_text(encoding="utf-8"))


def _devices(stage: str) -> str:
    strategy, _, replicas = stage.partition(":")
    return f"strategy = {json.dumps(strategy)}, replicas = {replicas or 'auto'}"


def _kill_after_a_checkpoint(command: Sequence[str], run_dir: Path) -> None:
    run = RunReader(run_dir)
    before = run.manifests()
    with _started(command) as process:
        while process.poll() is None and run.manifests() == before:
            time.sleep(_POLL_SECONDS)
        if process.returncode is None:
            process.kill()
    newest = max((run_dir / name for name in run.manifests()), key=lambda path: path.stat().st_mtime, default=None)
    if newest is None or json.loads(newest.with_name("state.json").read_text())["progress"]["stopped_by"]:
        raise nlpmt.RunError("its training ended before it could be killed. Validate earlier, with val_interval.")


@contextmanager
def _started(command: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Ends the process on leaving, and raises if it had failed by itself."""
    with tempfile.TemporaryFile() as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            yield process
        finally:
            status = process.poll()
            process.terminate()
        if status is not None and status > 0:
            errors.seek(0)
            raise nlpmt.RunError(errors.read().decode(errors="replace")[-2000:])
