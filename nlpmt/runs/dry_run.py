"""Implements `--dry-run`: checks the config and the data, and describes the run, without loading weights."""

from nlpmt.config import Config
from nlpmt.console import table
from nlpmt.runs.entry import setup_for
from nlpmt.runs.folder import RunFolder
from nlpmt.runs.hints import speed_hints
from nlpmt.runs.run_plan import RunPlan
from nlpmt.training.phase import Phase


def dry_run(config: Config) -> str:
    """A description of the run. The token cache is filled; the run folder is not touched."""
    setup = setup_for(config)
    config = RunFolder(config).compare()
    plan = RunPlan(config)
    splits = []
    for name, data in plan.data.items():
        for split, dataset in data.splits.items():
            found, count = dataset.summary, len(dataset)
            lengths = f"{found.tokens / count:.1f}", data.tokenizer.max_length
            splits.append((name, split, count, *lengths, found.truncated, len(found.skipped)))
    parts = [
        f"Run folder: {config.run_dir}\nEncoder: {plan.backbone.name}\nDevices: {setup}",
        table(("task", "split", "examples", "mean tokens", "max_length", "truncated", "skipped rows"), splits),
        *map(_describe, plan.phases),
        f"Evaluation: {', '.join(plan.evaluated) or 'none'}",
        *(f"Note: {note}" for note in (*config.notes, *speed_hints(config.devices, setup, plan.phases))),
    ]
    return "\n\n".join(parts)


def _describe(phase: Phase) -> str:
    plan, options = phase.plan, phase.options
    rows = [
        (own.task, len(own.positions), own.update_size, own.steps_per_epoch, weight, phase.loss_scales[own.task])
        for own, weight in zip(plan.streams, plan.weights, strict=True)
    ]
    return (
        f"{phase.name}: {phase.length}, {options.optimizer} at {options.lr:g}, "
        f"validation every {phase.val_interval:,}\n"
        + table(("task", "examples", "per step", "steps per epoch", "sampling weight", "loss scale"), rows)
    )
