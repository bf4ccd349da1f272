"""Tracks a phase's progress, and applies checkpoint selection, learning-rate decay on plateaus and early stopping."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from nlpmt.errors import ConfigError, suggest
from nlpmt.training.evaluation import Score
from nlpmt.training.phase import Phase

_LEAST_SHARE, _LARGEST_SHARE = 0.02, 4.0  # of dec_val_scale


class Validation(NamedTuple):
    """`average` selects the checkpoint, and patience follows `watched`. In both, higher is better."""

    step: int
    average: float
    watched: float


class MainScore(NamedTuple):
    """A task's `val_metric`, on val."""

    metric: str
    value: float
    higher_is_better: bool


@dataclass
class Progress:
    """The state that resuming needs beside the tensors."""

    step: int = 0
    examples: int = 0
    train_seconds: float = 0.0
    task_steps: dict[str, int] = field(default_factory=dict)
    validations: list[Validation] = field(default_factory=list)
    selected_step: int | None = None
    selected_metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    rate_factor: float = 1.0  # after plateau decay
    stopped_by: str | None = None

    def __post_init__(self) -> None:
        self.validations = [Validation(*entry) for entry in self.validations]

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Progress(**state)))

    @property
    def validated(self) -> bool:
        """Whether the present step has been validated."""
        return bool(self.validations) and self.validations[-1].step == self.step

    @property
    def validation_count(self) -> int:
        """A validation before training is number 0, and is not counted."""
        return sum(entry.step > 0 for entry in self.validations)

    def record(self, phase: Phase, scores: Mapping[str, Score]) -> None:
        """Record the present step's validation, and update the selection, the rate and the reason to stop."""
        main = main_scores(phase, scores)
        watched = average = sum(comparable_values(main, phase.options.dec_val_scale).values()) / len(main)
        if phase.stop_task:
            _, value, higher_is_better = main[phase.stop_task]
            watched = value if higher_is_better else -value
        improved = all(average > earlier.average for earlier in self._counted(phase))
        self.validations.append(Validation(self.step, average, watched))
        if not self._counted(phase):
            return
        if improved or phase.options.select == "last":
            self.selected_step = self.step
            self.selected_metrics = {name: score.metrics for name, score in scores.items()}
        self.rate_factor = self._plateau_factor(phase)
        self.stopped_by = self._stop_reason(phase)

    def _counted(self, phase: Phase) -> list[Validation]:
        return [entry for entry in self.validations if entry.step or phase.counts_start]

    def _plateau_factor(self, phase: Phase) -> float:
        options, factor, best, waited = phase.options, 1.0, float("-inf"), 0
        if options.optimizer == "adamw":
            return factor
        for entry in self._counted(phase):
            gained = entry.average > best + options.scheduler_threshold
            best, waited = (entry.average, 0) if gained else (best, waited + 1)
            if waited > options.lr_patience:
                factor, waited = factor * options.lr_decay_factor, 0
        return factor

    def _stop_reason(self, phase: Phase) -> str | None:
        options = phase.options
        watched = [entry.watched for entry in self._counted(phase)]
        if reached := [key for key, step in phase.limits.items() if self.step >= step]:
            return reached[0]
        if options.patience is not None and len(watched) - 1 - watched.index(max(watched)) > options.patience:
            return "patience"
        if options.min_lr and options.optimizer != "adamw" and options.lr * self.rate_factor < options.min_lr:
            return "min_lr"
        return None


def comparable_values(scores: Mapping[str, MainScore], dec_val_scale: float) -> dict[str, float]:
    """Each task's term in the mean that selects a checkpoint, or a search's best trial. Higher is better.

    A lower-is-better metric m counts as `1 - m / dec_val_scale` among several tasks, as in jiant, and alone as -m.
    """
    return {
        task: value if higher_is_better else 1 - value / dec_val_scale if len(scores) > 1 else -value
        for task, (_, value, higher_is_better) in scores.items()
    }


def scale_warnings(scores: Mapping[str, MainScore], dec_val_scale: float) -> dict[str, str]:
    """By task: that its lower-is-better metric hardly counts in the mean of `comparable_values`, or swamps it."""
    sizes = {task: abs(value) for task, (_, value, higher_is_better) in scores.items() if not higher_is_better}
    mixed, found = len(sizes) < len(scores), {}
    for task, size in sizes.items():
        opening = f"{task}: its {scores[task].metric} is about {size:.2g}"
        if mixed and size and not _LEAST_SHARE <= size / dec_val_scale <= _LARGEST_SHARE:
            effect = "hardly counts" if size < dec_val_scale else "outweighs the other tasks"
            found[task] = (
                f"{opening} and dec_val_scale is {dec_val_scale:g}, so it {effect} in the mean that picks the best "
                f"model. Set dec_val_scale = {2 * size:.1g}."
            )
        elif not mixed and 0 < size < _LEAST_SHARE * max(sizes.values()):
            found[task] = (
                f"{opening}, so beside {max(sizes.values()):.2g} it hardly counts in the mean that picks the best "
                "model, whatever dec_val_scale is. Give the tasks a val_metric of like size."
            )
    return found


def averages(phase: Phase, scores: Mapping[str, Score]) -> dict[str, float]:
    """jiant's two averages of the validation metrics. For a single task, both are its metric as it is."""
    main = main_scores(phase, scores)
    values = {name: score.value for name, score in main.items()}
    if len(main) > 1:
        values = comparable_values(main, phase.options.dec_val_scale)
    total = sum(score.n for score in scores.values())
    return {
        "micro_avg": sum(value * scores[name].n for name, value in values.items()) / total,
        "macro_avg": sum(values.values()) / len(values),
    }


def main_scores(phase: Phase, scores: Mapping[str, Score]) -> dict[str, MainScore]:
    tasks = {name: data.task for name, data in phase.tasks.items()}
    return {
        name: MainScore(task.main_metric, main_value(name, task.main_metric, scores[name]), task.higher_is_better)
        for name, task in tasks.items()
    }


def main_value(task: str, metric: str, score: Score) -> float:
    if metric not in score.metrics:
        remedy = "set its val_metric" if score.metrics.keys() - {"loss"} else "define its tally, or set its val_metric"
        raise ConfigError(f"{task} reports no metric {metric!r}: {remedy}. {suggest(metric, score.metrics)}")
    return score.metrics[metric]
