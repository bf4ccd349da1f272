"""Measures each optimisation by switching it off, and measures other strategies, `compile` and `shards`.

    python benchmark/ablation.py --data_dir data

A second table gives each variant's peak memory above the default's, counted in dense gradients of the encoder.
Use an otherwise idle machine.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch

from benchmark import workload
from benchmark.common import exit_status, markdown_table, publish
from benchmark.workload import Side, Timing, Workload

SWITCHES = (
    "last layer",
    "fused layers",
    "length groups",
    "choice of library",
    "sparse embedding gradient",
    "fused optimizer",
    "sorted evaluation",
    "kept memory",
)
VARIANTS = {
    "no packing": "packing = off",
    "no keyed dropout": "split_invariant = 0",
    **{f"no {switch}": "" for switch in SWITCHES},
    "compile": "compile = 1",
    "dp": "strategy = dp",
    "ddp": "strategy = ddp",
    **{f"shards={count}": f"shards = {count}" for count in (2, 4, 8)},
}
STAGES = ("training", "evaluation")


def side(work: Workload, variant: str, overrides: Sequence[str]) -> Side:
    if (switch := variant.removeprefix("no ")) in SWITCHES:
        return workload.nlpmt_side(work, overrides, SWITCH_OFF=switch)
    return workload.nlpmt_side(work, [*overrides, VARIANTS[variant]])


def share_of_default(own: Sequence[Timing], default: Sequence[Timing], stage: str) -> float:
    return median(getattr(ours, stage) / getattr(usual, stage) for ours, usual in zip(own, default, strict=True))


def gradient_bytes(model: str) -> int:
    import transformers

    with torch.device("meta"):
        weights = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(model)).parameters()
    return sum(weight.nbytes for weight in weights)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    workload.add_arguments(parser, ["cola", "mrpc"], "runs/ablation")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS), metavar="NAME")
    parser.add_argument("--together", type=int, default=4, help="how many variants are in memory beside the default")
    options = parser.parse_args(argv)
    works = [workload.prepare(task, options) for task in options.tasks]
    shares, extra, raw = {}, {}, []
    for work in works:
        for first in range(0, len(options.variants), options.together):
            sides = {name: side(work, name, options.overrides) for name in options.variants[first:][: options.together]}
            timings = workload.race(work, {"default": workload.nlpmt_side(work, options.overrides)} | sides)
            raw.append({"task": work.task, "timings": {name: list(map(asdict, own)) for name, own in timings.items()}})
            for name, stage in product(sides, STAGES):
                share = shares[name, work.task, stage] = share_of_default(timings[name], timings["default"], stage)
                print(f"{work.task} {stage}, {name}: {share:.2f}", file=sys.stderr)
            for name in sides:
                more = timings[name][0].peak_bytes - timings["default"][0].peak_bytes
                extra[name, work.task] = more / gradient_bytes(work.model)

    tasks = [work.task for work in works]
    for name, stage in product(options.variants, STAGES):
        shares[name, "mean", stage] = geometric_mean(shares[name, task, stage] for task in tasks)
    columns = [(task, stage) for stage in STAGES for task in (*tasks, "mean")]
    speeds = [[name, *(f"{shares[name, *column]:.2f}" for column in columns)] for name in options.variants]
    memory = [[name, *(f"{extra[name, task]:+.1f}" for task in tasks)] for name in options.variants]
    parts = [
        markdown_table(["Speed ÷ the default's", *map(" ".join, columns)], speeds),
        markdown_table(["Extra peak memory, in gradients", *tasks], memory),
        "Means are geometric. Under ddp, the memory is that of the main worker.",
    ]
    publish(options.out, "ablation", parts, {"options": vars(options), "races": raw})


if __name__ == "__main__":
    sys.exit(exit_status(main))
