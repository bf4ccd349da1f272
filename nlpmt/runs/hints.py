"""Finds settings that leave a GPU mostly idle, and says what to set instead."""

from collections.abc import Iterator, Sequence

import numpy as np

from nlpmt.config import DeviceOptions
from nlpmt.parallel import Setup
from nlpmt.parallel.gpu import compute_capability, tf32_is_on
from nlpmt.training.phase import Phase

# Below this, a base-sized encoder's kernels take less time to run than to launch. It is an estimate from their FLOPs.
FEW_TOKENS = 1024


def speed_hints(options: DeviceOptions, setup: Setup, phases: Sequence[Phase]) -> Iterator[str]:
    if setup.device_type != "cuda":
        return
    if setup.precision == "fp32" and not tf32_is_on() and (capability := min(map(compute_capability, setup.gpus))) >= 7:
        faster = "bf16, or tf32 to keep more digits" if capability >= 8 else "fp16"
        yield f"precision = fp32 leaves the GPU's tensor cores idle. For speed, set precision = {faster}."
    yield from filter(None, (_small_shards(options, setup, phase) for phase in phases))


def _small_shards(options: DeviceOptions, setup: Setup, phase: Phase) -> str | None:
    accumulation = 1 if setup.shards else phase.options.accumulation_steps
    sizes = []
    for stream in phase.plan.streams:
        data = phase.groups[stream.task].training_rows
        count = min(stream.update_size // accumulation, len(stream.positions))
        sizes.append((count, count * data.mean_tokens))
    examples, tokens = np.average(sizes, axis=0, weights=phase.plan.weights)
    pieces, enough = setup.shards or setup.replicas, max(1, int(tokens * accumulation) // FEW_TOKENS)
    if pieces == 1 or tokens / pieces >= FEW_TOKENS:
        return None
    if setup.shards:
        advice = f"For a new run, set shards = {enough} or a larger batch_size."
    elif enough >= pieces:
        advice = "Raise batch_size and lower accumulation_steps, which keeps the run the same."
    else:
        fewer = f"set replicas = {enough}" if options.cuda == "auto" else f"list {enough} in cuda"
        advice = (
            f"Fewer GPUs may be as fast, for the same run: {fewer} (under torchrun, start that many workers). "
            f"To use all {pieces}, give a new run a larger batch_size, or run a sweep."
        )
    share = f"each of the {pieces} {'shards' if setup.shards else 'replicas'}"
    return (
        f"{phase.name}: {share} gets about {examples / pieces:.3g} examples ({tokens / pieces:,.0f} tokens) at a time, "
        f"too few to keep a GPU busy. {advice}"
    )
