"""The stages of gpu_check.py. Each runs in a process of its own, and yields rows of the table.

python -m benchmark.gpu_stages cuda|cpu STAGE FOLDER
"""

import argparse
import json
import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any
from unittest import mock

import numpy as np
import pytest
import torch

from benchmark import generated, parity, speed, workload
from benchmark.common import hocon
from benchmark.gpu_check import FAILED, NOT_RUN, PASSED, ROOT, Row
from benchmark.workload import Timing, Workload
from nlpmt.kernels import backends, triton_launch
from nlpmt.kernels.masks import KeyedMask
from nlpmt.kernels.sequences import AttentionForm, Sequences

GLUE_TARGET, LONG_TARGET, LONG = 1.5, 1.0, 512
TINY = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64, "num_hidden_layers": 2}
FAILURES_SHOWN = 5


@dataclass
class Stage:
    """A stage's scratch folder, and its GPUs. With none, it is a rehearsal."""

    folder: Path
    gpus: int

    def workloads(self, tasks: Sequence[object], sizes: dict[str, int], **changes: int) -> list[Workload]:
        """Generated text, for bert-base with `changes` to its config. `sizes` are options of speed.py."""
        if not self.gpus:
            sizes, changes = {"batch_size": 4, "steps": 2, "warmup": 2, "repeats": 1, "val_examples": 4}, TINY
        parser = argparse.ArgumentParser()
        workload.add_arguments(parser, [], str(self.folder))
        model = generated.random_bert(self.folder / "model", **changes)
        settings = {"model": model, "precision": "bf16", "cuda": 0 if self.gpus else -1, **sizes}
        options = parser.parse_args(["--generated", *(f"--{key}={value}" for key, value in settings.items())])
        return [workload.prepare(str(task), options) for task in tasks]


class _Tally:
    """A pytest plugin that counts outcomes. A skip is a failure, unless this machine has too few GPUs for the test."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.counts = stage, Counter[str]()
        self.excuses = {0: ("needs a GPU",), 1: ("needs two GPUs",)}.get(stage.gpus, ())

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.passed:
            self.counts["passed"] += report.when == "call"
            return
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else _error(report)
        if report.skipped and any(excuse in reason for excuse in self.excuses):
            self.counts["excused"] += 1
            return
        self.counts["failed"] += 1
        if self.counts["failed"] <= FAILURES_SHOWN:
            Row(report.nodeid, FAILED, reason[:300]).append_to(self.stage.folder)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.pytest_runtest_logreport(report)


def _error(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return crash.message if crash else report.longreprtext.strip().rpartition("\n")[2]


def run_tests(stage: Stage, check: str, paths: Sequence[Path]) -> Row:
    tally = _Tally(stage)
    options = ["-m", "gpu", "-v", "--tb=short", "--durations=10", "--continue-on-collection-errors"]
    places = [f"--basetemp={stage.folder / 'tests'}", "-p", "no:cacheprovider"]
    status = pytest.main([*options, *places, *map(str, paths)], plugins=[tally])
    passed, failed, excused = (tally.counts[outcome] for outcome in ("passed", "failed", "excused"))
    result = f"{passed} passed, {failed} failed or skipped"
    result += f", {excused} need {'two GPUs' if stage.gpus else 'a GPU'}" * bool(excused)
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        result += f"; pytest ended with {pytest.ExitCode(status).name}"
    if failed or status or (stage.gpus and not passed):
        return Row(check, FAILED, result, "all pass")
    return Row(check, PASSED if passed else NOT_RUN, result, "all pass")


def tests(stage: Stage) -> Iterator[Row]:
    """Only the files with the mark are collected, since others import packages that no GPU test needs."""
    files = (path for path in sorted(ROOT.glob("tests/**/test_*.py")) if b"mark.gpu" in path.read_bytes())
    others = [path for path in files if path.relative_to(ROOT).parts[1] not in ("kernels", "parallel")]
    yield run_tests(stage, "GPU tests", others)


def parallel_tests(stage: Stage) -> Iterator[Row]:
    """They have a process of their own only to save time."""
    yield run_tests(stage, "GPU tests of the strategies", [ROOT / "tests/parallel"])


def kernels(stage: Stage) -> Iterator[Row]:
    yield triton_in_use(torch.device("cuda:0" if stage.gpus else "cpu"))
    yield run_tests(stage, "Kernels against their references", [ROOT / "tests/kernels"])


def triton_in_use(device: torch.device) -> Row:
    """Whether the back end that a run would get launches a Triton kernel for each operation of bert-base in bf16."""
    logging.basicConfig(level=logging.INFO)  # the log then says why a kernel was refused
    backend, within = backends.backend_for(device), Sequences(np.array([17, 7]), device)
    heads = torch.ones(24, 12, 64, dtype=torch.bfloat16, device=device)
    by_head = KeyedMask(torch.arange(24 * 12, device=device).view(24, 12), "check", 0.1)
    x, by_token = heads.flatten(1), by_head._replace(rows=torch.arange(24, device=device))
    arguments = {
        "attention": (heads, heads, heads, within, AttentionForm(0.125), by_head),
        "dropout": (x, by_token),
        "dropout_add_norm": (x, x.float(), torch.nn.LayerNorm(768, device=device), by_token),
    }
    fell_back = []
    for operation, given in arguments.items():
        getattr(backend, operation)(*given)  # the first call runs the probe, which launches kernels too
        with mock.patch.object(triton_launch, "launch", wraps=triton_launch.launch) as launch:
            getattr(backend, operation)(*given)
        fell_back += [operation] * (not launch.called)
    result = f"torch's operations stand in for {', '.join(fell_back)}" if fell_back else backend.name
    status = PASSED if not fell_back else NOT_RUN if device.type == "cpu" else FAILED
    return Row("Triton kernels in use", status, result + "; kernels.log says why" * (status == FAILED), "no fallback")


def bits(stage: Stage) -> Iterator[Row]:
    yield same_bits(stage, "two replicas on one device", "dp,cuda=[0,0]" if stage.gpus else "dp:2")


def nccl(stage: Stage) -> Iterator[Row]:
    if stage.gpus == 1:
        yield Row("Equal bits in bf16: ddp over NCCL", NOT_RUN, "It needs two GPUs.")
    else:
        yield same_bits(stage, *(("ddp over NCCL", "ddp,cuda=[0,1]") if stage.gpus else ("ddp over Gloo", "ddp:2")))


def same_bits(stage: Stage, name: str, mode: str) -> Row:
    """Train four layers of bert-base with `shards`, on one device and in the mode."""
    [work] = stage.workloads(["rte"], {"steps": 8, "val_examples": 64}, num_hidden_layers=4)
    config = stage.folder / "bits.conf"
    settings = {key: getattr(work, key) for key in ("batch_size", "max_length", "cuda", "precision")}
    settings |= {"tasks": {"pairs": workload.declaration(work)}, "data_dir": work.folder, "input_module": work.model}
    config.write_text(hocon(**settings, shards=4, max_epochs=1, select="last"), encoding="utf-8")
    if parity.main([f"--config={config}", "--tasks=pairs", f"--out={stage.folder}", "--modes", "single", mode]) > 1:
        sys.exit(2)  # it has said what is wrong
    cells = json.loads((stage.folder / "parity.json").read_text(encoding="utf-8"))["cells"]
    problems = [f"{cell['mode']}: {problem}" for cell in cells for problem in cell["problems"]]
    hashes = " and ".join(cell["hashes"].get("weights", "")[:12] for cell in cells)
    result = "; ".join(problems)[:400] or f"weights {hashes} after {cells[0]['steps']} steps"
    return Row(f"Equal bits in bf16: {name}", FAILED if problems else PASSED, result, "the bits of single")


def glue_speed(stage: Stage) -> Iterator[Row]:
    works = stage.workloads(list(generated.LENGTHS), {"steps": 10, "warmup": 30, "repeats": 5, "val_examples": 256})
    races = _race(works)
    for work, timings in zip(works, races, strict=True):
        yield Row(f"Training speed: lengths of {work.task}", "", _speeds(timings))
    training, evaluation = (geometric_mean(_ratio(own, part) for own in races) for part in ("training", "evaluation"))
    yield judged(stage, "Training speed: GLUE's lengths", training, "the geometric mean", GLUE_TARGET)
    yield Row("Evaluation speed: GLUE's lengths", "", f"{evaluation:.2f} × Trainer's (the geometric mean)")


def long_speed(stage: Stage) -> Iterator[Row]:
    # Both sides hold their memory at once: about 10 GB each with batches of 32.
    gigabytes = torch.cuda.get_device_properties(0).total_memory / 1e9 if stage.gpus else 0
    size = 32 if gigabytes > 30 else 16 if gigabytes > 20 else 8
    [work] = stage.workloads([LONG], {"batch_size": size, "steps": 5, "warmup": 10, "repeats": 3, "val_examples": 64})
    [timings], batch = _race([work]), f"{work.batch_size} × {LONG} tokens"
    yield judged(stage, f"Training speed: {batch}", _ratio(timings, "training"), _rates(timings), LONG_TARGET)
    ours, theirs = (own[0].peak_bytes / 1e9 for own in timings.values())
    yield Row(f"Peak memory: {batch}", "", f"{ours:.1f} GB against Trainer's {theirs:.1f}")


def judged(stage: Stage, check: str, ratio: float, detail: str, target: float) -> Row:
    status = (PASSED if ratio >= target else FAILED) if stage.gpus else ""
    return Row(check, status, f"{ratio:.2f} × Trainer's ({detail})", f"{target:.1f} ×")


def _race(works: Sequence[Workload]) -> list[dict[str, list[Timing]]]:
    ours = [workload.nlpmt_side(work, ["delete_checkpoints_when_done = 1"]) for work in works]
    races = workload.races(works, {"nlpmt": ours, "Trainer": [speed.trainer_side(work, "dynamic") for work in works]})
    print(*zip((work.task for work in works), races, strict=True), sep="\n")
    return races


def _medians(timings: dict[str, list[Timing]], part: str) -> list[float]:
    return [median(getattr(timing, part) for timing in timings[side]) for side in ("nlpmt", "Trainer")]


def _ratio(timings: dict[str, list[Timing]], part: str) -> float:
    ours, theirs = _medians(timings, part)
    return ours / theirs


def _rates(timings: dict[str, list[Timing]]) -> str:
    return "{:,.0f} against {:,.0f} examples/s".format(*_medians(timings, "training"))


def _speeds(timings: dict[str, list[Timing]]) -> str:
    return f"{_ratio(timings, 'training'):.2f} × Trainer's ({_rates(timings)})"


STAGES: dict[str, Callable[[Stage], Iterator[Row]]] = {
    stage.__name__.replace("_", "-"): stage
    for stage in (tests, parallel_tests, kernels, bits, nccl, glue_speed, long_speed)
}


def main(device: str, name: str, folder: str) -> None:
    stage = Stage(Path(folder), torch.cuda.device_count() if device == "cuda" else 0)
    assert stage.gpus or device == "cpu", "torch finds no GPU"
    for row in STAGES[name](stage):
        row.append_to(stage.folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
