"""Plans a training phase, before any weights load: its tasks, batches, step limits and learning-rate schedule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nlpmt.config import Config, TrainOptions, loss_scales, task_weights
from nlpmt.data.plan import BatchPlan, Stream
from nlpmt.errors import ConfigError
from nlpmt.run_files import PRETRAIN, target_phase_name
from nlpmt.tasks.groups import TaskGroup, grouped
from nlpmt.tasks.preparation import TaskData
from nlpmt.training.schedule import Schedule


@dataclass(frozen=True)
class Phase:
    name: str
    tasks: Mapping[str, TaskData]  # each is a loss term, and is scored
    options: TrainOptions
    plan: BatchPlan
    loss_scales: Mapping[str, float]  # of scaling_method, by group
    stop_task: str | None = None  # whose metric `patience` watches; by default the average
    groups: Mapping[str, TaskGroup] = field(default_factory=dict)  # what the plan draws: tasks, and sets of heads
    counts_start: bool = True  # a validation at step 0 can be selected, and is one for training to beat

    @property
    def val_interval(self) -> int:
        return self.plan.steps_per_epoch if self.options.val_interval == "epoch" else self.options.val_interval

    @cached_property
    def limits(self) -> dict[str, int]:
        """The step at which each limit that is set ends the phase."""
        steps = {
            "max_steps": self.options.max_steps,
            "max_epochs": sum(self.plan.quotas or ()),
            "max_vals": (self.options.max_vals or 0) * self.val_interval,
        }
        return {key: step for key, step in steps.items() if step}

    @property
    def last_step(self) -> int | None:
        return min(self.limits.values(), default=None)

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.options, self.last_step, self.val_interval)

    @property
    def length(self) -> str:
        steps = f"{self.last_step:,} steps" if self.last_step else "no fixed number of steps"
        return f"{steps}, {math.ceil(self.schedule.warmup):,} of warm-up"

    def term_scales(self, group: str) -> dict[str, float]:
        """What multiplies the loss of each of the group's tasks."""
        members = self.groups[group].members.items()
        return {name: self.loss_scales[group] * data.task.options.loss_weight for name, data in members}

    def validates_at(self, step: int) -> bool:
        if step == 0:
            return self.options.validate_at_start
        return step % self.val_interval == 0 or step == self.last_step


def pretraining_phase(config: Config, data: Mapping[str, TaskData]) -> Phase:
    tasks = {name: data[name] for name in config.pretrain_tasks}
    groups = grouped(config, tasks)
    streams = [_stream(own, "pretrain_data_fraction", config.pretraining.accumulation_steps) for own in groups.values()]
    weights: Sequence[float] = [1.0]
    scales: Sequence[float] = [1.0]
    if len(groups) > 1:
        sizes = [len(group["train"]) for group in groups.values()]
        weights = task_weights(config.weighting_method, sizes, [stream.steps_per_epoch for stream in streams])
        scales = loss_scales(config.scaling_method, sizes)
    plan = BatchPlan(config.random_seed, PRETRAIN, streams, weights, config.pretraining.max_epochs)
    stop_task = None if config.early_stopping_method == "auto" else config.early_stopping_method
    return Phase(PRETRAIN, tasks, config.pretraining, plan, dict(zip(groups, scales, strict=True)), stop_task, groups)


def target_phase(config: Config, group: TaskGroup) -> Phase:
    options = group.options.target_training
    stream = _stream(group, "target_train_data_fraction", options.accumulation_steps)
    plan = BatchPlan(config.random_seed, target_phase_name(group.name), [stream], [1.0], options.max_epochs)
    return Phase(plan.phase, group.members, options, plan, {group.name: 1.0}, groups={group.name: group})


def _stream(group: TaskGroup, key: str, accumulation_steps: int) -> Stream:
    positions = group["train"].fraction(fraction := getattr(group.options, key))
    if not len(positions):
        raise ConfigError(f"{key} = {fraction} keeps none of the {len(group['train'])} examples of {group.name}.")
    return Stream(group.name, positions, group.options.batch_size * accumulation_steps)
