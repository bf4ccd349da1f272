"""Helpers for the benchmarks: running a subprocess, describing the hardware, and writing tables."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import torch

import nlpmt
from nlpmt.processor import processor_name

MAIN = Path(__file__).resolve().parents[1] / "main.py"


@dataclass
class Process:
    """A finished process: its lines, each with the seconds since the start."""

    lines: list[tuple[float, str]]

    def seconds_until(self, text: str) -> float:
        return next(seconds for seconds, line in self.lines if text in line)


def run_python(*arguments: object, on_line: Callable[[int, str], None] = lambda pid, line: None) -> Process:
    started, lines = time.perf_counter(), []
    command = [sys.executable, "-u", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or ():
            lines.append((time.perf_counter() - started, line))
            on_line(process.pid, line)
    if process.returncode:
        raise nlpmt.RunError(f"{arguments[0]} failed:\n{''.join(line for _, line in lines[-20:])}")
    return Process(lines)


def hocon(**settings: Any) -> str:
    return "\n".join(f"{key} = {json.dumps(value, default=str)}" for key, value in settings.items())


def describe_hardware() -> str:
    try:
        gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError):
        gpus = ["a GPU that cannot start"]
    cpu = f"{joblib.cpu_count(only_physical_cores=True)} cores of {processor_name()}"
    return f"{', '.join([cpu, *gpus])}; torch {torch.__version__}"


def escaped(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]&])", r"\\\1", " ".join(text.split()))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(escaped(str(cell)) for cell in line)} |" for line in lines)


def publish(out: Path, name: str, parts: Sequence[str], record: Mapping[str, Any]) -> None:
    """Print the Markdown, and write it beside the raw figures."""
    hardware = describe_hardware()
    text = "\n\n".join([*parts, f"Hardware: {hardware}."]) + "\n"
    (out / f"{name}.md").write_text(text, encoding="utf-8")
    raw = json.dumps({"hardware": hardware, **record}, indent=2, default=str)
    (out / f"{name}.json").write_text(raw + "\n", encoding="utf-8")
    print(text)


def exit_status(main: Callable[[], None]) -> int:
    try:
        main()
    except (nlpmt.UserError, nlpmt.RunError, ChildProcessError) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, nlpmt.UserError) else 1
    return 0
