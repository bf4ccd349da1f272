"""Implements `--dry-run`: checks the config and the data, and describes the run, without loading weights."""

from collections.abc import Iterator
from logging import INFO

from nlpmt.config import Config
from nlpmt.console import table
from nlpmt.errors import printable
from nlpmt.runs.data_report import constant_scores, what_was_read
from nlpmt.runs.entry import setup_for
from nlpmt.runs.folder import RunFolder
from nlpmt.runs.hints import speed_hints
from nlpmt.runs.run_plan import RunPlan
from nlpmt.training.phase import Phase
from nlpmt.training.progress import MainScore, scale_warnings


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
        *(what_was_read(data) for data in plan.data.values() if data.splits),
        *(f"{'Warning: ' * (level > INFO)}{printable(remark)}" for level, remark in plan.starts.remarks()),
        *map(_describe, plan.phases),
        f"Evaluation: {', '.join(plan.evaluated) or 'none'}",
        *(f"Note: {note}" for note in (*config.notes, *speed_hints(config.devices, setup, plan.phases))),
        *(f"Warning: {printable(warning)}" for warning in (*plan.data_warnings(), *_scale_warnings(plan))),
    ]
    return "\n\n".join(parts)


def _scale_warnings(plan: RunPlan) -> Iterator[str]:
    """Before any training, a constant prediction shows how large a metric will be."""
    for phase in (phase for phase in plan.phases if len(phase.tasks) > 1):
        scores = {}
        for name, data in phase.tasks.items():
            task = data.task
            found = {} if task.higher_is_better else next(iter(constant_scores(data).values()), {})
            if task.higher_is_better or task.main_metric in found:
                scores[name] = MainScore(task.main_metric, found.get(task.main_metric, 0.0), task.higher_is_better)
        yield from scale_warnings(scores, phase.options.dec_val_scale).values()


def _describe(phase: Phase) -> str:
    plan, options, balancer = phase.plan, phase.options, phase.balancer
    header = ["task", "examples", "per step", "steps per epoch", "sampling weight", "loss scale"]
    rows = []
    for own, weight in zip(plan.streams, plan.weights, strict=True):
        sizes = len(own.positions), own.update_size, own.steps_per_epoch
        for name, scale in phase.term_scales(own.task).items():
            drawn = (f"{phase.shares[own.task]:.1%}", _rounded(phase.epochs(own))) if plan.tasks_per_step > 1 else ()
            rows.append((name, *sizes, weight, scale, *drawn))
    facts = [phase.length, f"{options.optimizer} at {options.lr:g}", f"validation every {phase.val_interval:,}"]
    if plan.tasks_per_step > 1:
        header += ["share of steps", "epochs"]
        facts.append(f"{plan.tasks_per_step} tasks in each step")
    if balancer:
        facts.append(f"balanced by {balancer.name}")
    warnings = "".join(f"\n\nWarning: {remark}" for remark in phase.remarks())
    return f"{phase.name}: {', '.join(facts)}\n{table(header, rows)}{warnings}"


def _rounded(epochs: float | None) -> str | None:
    return None if epochs is None else f"{epochs:,.1f}"
