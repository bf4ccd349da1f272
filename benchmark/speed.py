"""Compares nlpmt's speed with Hugging Face Trainer's. Their processes take turns, step by step, on the same examples.

    python benchmark/speed.py --data_dir data
    python benchmark/speed.py --generated --model random-bert-base --tasks mrpc 512   # needs no data and no hub

Trainer runs padded to max_length, with dynamic padding, and grouped by length. Use an otherwise idle machine.
"""

import argparse
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, astuple
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from torch import Tensor

from benchmark import workload
from benchmark.common import exit_status, markdown_table, publish
from benchmark.turns import Command
from benchmark.workload import Side, Timing, Workload
from nlpmt.kernels import onednn_linear

PEERS = {"padded": "Trainer, padded", "dynamic": "Trainer, dynamic padding", "grouped": "Trainer, grouped by length"}
OURS, SAME_LIBRARY = "nlpmt", "nlpmt with torch's matmul library"


def trainer_side(work: Workload, setting: str) -> Side:
    request = Path(work.folder, "workload.json")
    request.write_text(json.dumps(asdict(work)), encoding="utf-8")
    environment = {}
    if work.cuda >= 0:  # Trainer would otherwise spread over every GPU
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[work.cuda] if visible else str(work.cuda)
    return lambda out: Command([Path(__file__).with_name("peer.py"), request, setting, out], environment)


def peak_flops(cuda: int, precision: str) -> float:
    """The machine's peak FLOP/s in a large matmul, with the faster of MKL and oneDNN."""
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32)
    if cuda >= 0:
        torch.backends.cuda.matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    size, device = (2048, "cpu") if cuda < 0 else (8192, f"cuda:{cuda}")
    matrix = torch.randn(size, size, device=device).to(dtype)
    matmuls: list[Callable[[Tensor, Tensor], Tensor]] = [torch.mm]
    if matrix.is_cpu and dtype == torch.float32 and onednn_linear.onednn_is_faster():
        matmuls.append(onednn_linear.linear_forward)
    seconds = []
    for multiply in matmuls * 8:
        started = time.perf_counter()
        multiply(matrix, matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def forward_flops(lengths: Sequence[int], layers: int, width: int, heads: int, inner: int) -> float:
    """The mean matmul FLOPs of an example's forward pass, with the last layer computed for the first token alone."""
    matrices = 4 * width**2 + 2 * width * inner
    multiplies = sum((layers - 1) * n * (matrices + 2 * n * width) + matrices + 2 * n * heads * width for n in lengths)
    return 2 * multiplies / len(lengths)


def flops_per_example(work: Workload) -> dict[str, float]:
    import transformers

    config = transformers.AutoConfig.from_pretrained(work.model)
    inner = getattr(config, "intermediate_size", 4 * config.hidden_size)
    sizes = config.num_hidden_layers, config.hidden_size, config.num_attention_heads, inner
    forward = {split: forward_flops(lengths, *sizes) for split, lengths in work.lengths.items()}
    return {"training": 3 * forward["train"], "evaluation": forward["val"]}


def tables(
    timings: Mapping[str, Mapping[str, Sequence[Timing]]], needed: Mapping[str, Mapping[str, float]], rate: float
) -> list[str]:
    """`timings` is by side, then by task."""
    tasks = list(needed)
    typical = {
        side: {task: Timing(*map(median, zip(*map(astuple, runs), strict=True))) for task, runs in by_task.items()}
        for side, by_task in timings.items()
    }
    peers, parts = [side for side in timings if side in PEERS], []
    for stage in ("training", "evaluation"):
        speeds = {side: [getattr(typical[side][task], stage) for task in tasks] for side in timings}
        rows = []
        for side, own in speeds.items():
            shares = [speed * needed[task][stage] / rate for task, speed in zip(tasks, own, strict=True)]
            cells = [f"{speed:.1f} ({share:.0%})" for speed, share in zip(own, shares, strict=True)]
            rows.append([PEERS.get(side, side), *cells, f"{geometric_mean(own):.1f} ({geometric_mean(shares):.0%})"])
        for own_side, side in product([side for side in timings if side not in PEERS], peers):
            ratios = [ours / theirs for ours, theirs in zip(speeds[own_side], speeds[side], strict=True)]
            rows.append([f"{own_side} ÷ {side}", *(f"{ratio:.2f}" for ratio in (*ratios, geometric_mean(ratios)))])
        parts.append(markdown_table([f"{stage.capitalize()}, examples/s", *tasks, "geometric mean"], rows))
    peaks = [
        [PEERS.get(side, side), *(f"{t.peak_bytes / 1e9:.2f}" for t in typical[side].values())] for side in timings
    ]
    paired = [zip(timings[OURS][task], timings[side][task], strict=True) for side in peers for task in tasks]
    by_pass = [[ours.training / theirs.training for ours, theirs in pairs] for pairs in paired]
    spread = max(((max(ratios) - min(ratios)) / median(ratios) for ratios in by_pass), default=0)
    legend = (
        f"In brackets: the share of the machine's {rate / 1e9:,.0f} GFLOP/s that goes to matmuls which real tokens "
        f"need. Medians of {len(timings[OURS][tasks[0]])} passes, between which a training ratio moved by at most "
        f"{spread:.0%}."
    )
    if onednn_linear.onednn_is_faster():
        legend += " In fp32 on this processor nlpmt multiplies with oneDNN, and Trainer with MKL, which is slower here."
    return [*parts, markdown_table(["Peak memory, GB", *tasks], peaks), legend]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    workload.add_arguments(parser, ["cola", "sts-b", "mrpc", "rte"], "runs/speed")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="Trainer's settings")
    same = "also time nlpmt without oneDNN, to show what is due to the choice of library"
    parser.add_argument("--same_library", action="store_true", help=same)
    options = parser.parse_args(argv)
    works = {work.task: work for work in (workload.prepare(task, options) for task in options.tasks)}
    timings: dict[str, dict[str, list[Timing]]] = defaultdict(dict)
    rates = []
    for task, work in works.items():
        rates.append(peak_flops(options.cuda, options.precision))
        sides = {peer: trainer_side(work, peer) for peer in options.peers}
        sides[OURS] = workload.nlpmt_side(work, options.overrides)
        if options.same_library:
            sides[SAME_LIBRARY] = workload.nlpmt_side(work, options.overrides, SWITCH_OFF="choice of library")
        for side, own in workload.race(work, sides).items():
            timings[side][task] = own
            print(f"{task}, {side}: {own}", file=sys.stderr)
    needed = {task: flops_per_example(work) for task, work in works.items()}
    raw = {side: {task: list(map(asdict, runs)) for task, runs in own.items()} for side, own in timings.items()}
    record = {"options": vars(options), "timings": raw, "product_rates": rates, "needed_operations": needed}
    publish(options.out, "speed", tables(timings, needed, median(rates)), record)


if __name__ == "__main__":
    sys.exit(exit_status(main))
