"""Checks nlpmt on this machine's GPU, and writes a table for a bug report. It needs no download and no data.

    python benchmark/gpu_check.py

The exit status is 1 if there is no GPU or a row fails. docs/gpu.md explains the rows.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, astuple, dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

# The stages of a round run side by side, until this share of the deadline has passed. Timed stages run alone.
ROUNDS = {("tests", "parallel-tests", "kernels", "bits", "nccl"): 0.55, ("glue-speed",): 0.83, ("long-speed",): 0.98}
STAGES = [stage for stages in ROUNDS for stage in stages]
PASSED, FAILED, NOT_RUN = "pass", "FAIL", "not run"
REHEARSAL = "**A rehearsal, on the CPU with a tiny model. It says nothing about any GPU.**"
_POLL_SECONDS = 0.1


@dataclass
class Row:
    check: str
    status: str
    result: str
    target: str = ""

    def append_to(self, folder: Path) -> None:
        """Each row is written at once, so that it outlasts a stage which crashes or is ended."""
        with (folder / "rows.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps(asdict(self)), file=file)


@dataclass
class Outcome:
    """What a stage found, and how long it ran."""

    rows: list[Row]
    seconds: float


def run_round(commands: Mapping[str, Sequence[object]], out: Path, is_late: Callable[[], bool]) -> dict[str, Outcome]:
    """Run each stage's arguments for Python, with a scratch folder as the last. Its output goes to out/STAGE.log."""
    started, outcomes = time.monotonic(), {}
    with ExitStack() as stack:
        running = {}
        for stage, command in commands.items():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=out, ignore_cleanup_errors=True)))
            running[stage] = folder, _start([*command, folder], out / f"{stage}.log")
            stack.callback(_end, running[stage][1])
        while running:
            time.sleep(_POLL_SECONDS)
            late = is_late()
            for stage, (folder, process) in list(running.items()):
                if (status := process.poll()) is not None or late:
                    rows = _rows(stage, folder, status, out / f"{stage}.log")
                    outcomes[stage] = Outcome(rows, time.monotonic() - started)
                    del running[stage]
    return {stage: outcomes[stage] for stage in commands}


def _start(arguments: Sequence[object], log: Path) -> subprocess.Popen[bytes]:
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    paths = os.pathsep.join(filter(None, [str(ROOT), environment.get("PYTHONPATH")]))
    with log.open("wb") as file:
        return subprocess.Popen(
            [sys.executable, "-u", *map(str, arguments)],
            cwd=ROOT,
            env=environment | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    """Kill the stage and all that it started. One that is stuck in the driver is not waited for."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        process.wait(1)


def _rows(stage: str, folder: Path, status: int | None, log: Path) -> list[Row]:
    """The stage's own rows, and a failed one if it overran, crashed or reported nothing."""
    lines = [line for path in folder.glob("rows.jsonl") for line in path.read_text(encoding="utf-8").split("\n")[:-1]]
    rows = [Row(**json.loads(line)) for line in lines]
    if status == 0 and rows:
        return rows
    problem = {None: "It ran out of time", 0: "It reported nothing"}.get(status, f"It ended with status {status}")
    last = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2][:300]
    return [*rows, Row(f"The stage {stage}", FAILED, f"{problem}. The last line of {log.name}: {last or 'none'}")]


def _is_past(moment: float) -> bool:
    return time.monotonic() > moment


def obstacle(rehearse: bool) -> str | None:
    """Why the check cannot run here, if it cannot."""
    if importlib.util.find_spec("torch") and not rehearse:
        import torch

        if not torch.cuda.is_available():
            cause = "finds no GPU that works" if torch.backends.cuda.is_built() else "was built without CUDA"
            return f"No GPU: torch {torch.__version__} {cause}, so nothing was checked. --rehearse runs on the CPU."
    try:
        for module in ("torch", "pytest", "accelerate", "nlpmt.runs.entry", "transformers"):
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        install = f'{sys.executable} -m pip install "{ROOT}[benchmark,test]"'
        return f"The module {error.name} is missing. This installs it, and keeps a torch that nlpmt supports: {install}"
    return None


def versions() -> dict[str, str]:
    import torch

    from nlpmt.version import __version__

    found = {"nlpmt": __version__, "commit": _output("git", "describe", "--always", "--dirty")}
    found |= {"python": platform.python_version(), "system": platform.platform(), "CUDA": torch.version.cuda or "none"}
    found["driver"] = _output("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    for package in ("triton", "transformers", "accelerate"):
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            found[package] = "none"
    return found


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True, timeout=5)
    except (OSError, subprocess.SubprocessError):
        return "unknown"
    return done.stdout.partition("\n")[0]


def report(outcomes: Mapping[str, Outcome], used: Mapping[str, str], options: argparse.Namespace) -> bool:
    """Print and write the table. Returns whether no row failed."""
    from benchmark.common import markdown_table, publish

    rows = [row for outcome in outcomes.values() for row in outcome.rows]
    failed = sum(row.status == FAILED for row in rows)
    verdict = f"**{failed} of {len(rows)} rows failed.**" if failed else "No row failed."
    if left_out := [stage for stage in STAGES if stage not in outcomes]:
        verdict += f" Stages left out: {', '.join(left_out)}."
    parts = [
        *[REHEARSAL] * options.rehearse,
        markdown_table(["Check", "Status", "Result", "Target"], map(astuple, rows)),
        verdict,
        f"Seconds: {', '.join(f'{stage} {outcome.seconds:.0f}' for stage, outcome in outcomes.items())}.",
        f"Versions: {', '.join(map(' '.join, used.items()))}.",
    ]
    stages = {stage: asdict(outcome) for stage, outcome in outcomes.items()}
    record = {"rehearsal": options.rehearse, "failed": failed, "versions": used, "stages": stages}
    publish(options.out, "gpu-check", parts, record)
    return not failed


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=8, help="the deadline for all stages together")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--rehearse", action="store_true", help="try this script on the CPU, with a tiny model")
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/gpu-check")
    options = parser.parse_args(argv)
    if not options.minutes > 0:
        parser.error("--minutes must be more than 0")
    if problem := obstacle(options.rehearse):
        print(problem, file=sys.stderr)
        return 1
    options.out.mkdir(parents=True, exist_ok=True)
    for name in ("gpu-check.md", "gpu-check.json", *(f"{stage}.log" for stage in STAGES)):
        (options.out / name).unlink(missing_ok=True)
    used, outcomes = versions(), dict[str, Outcome]()
    for stages, share in ROUNDS.items():
        if chosen := [stage for stage in stages if stage in options.stages]:
            seconds = 60 * options.minutes * share
            print(f"Running {', '.join(chosen)}, until second {seconds:.0f} at the latest.", file=sys.stderr)
            command = ["-m", "benchmark.gpu_stages", "cpu" if options.rehearse else "cuda"]
            commands = {stage: [*command, stage] for stage in chosen}
            outcomes |= run_round(commands, options.out, partial(_is_past, started + seconds))
    passed = report(outcomes, used, options)
    print(f"The table and each stage's log are in {options.out}.", file=sys.stderr)
    return int(not passed)


if __name__ == "__main__":
    for signum in (signal.SIGTERM, signal.SIGHUP):  # the stages have their own sessions, so this process must end them
        signal.signal(signum, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
