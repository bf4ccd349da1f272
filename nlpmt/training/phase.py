"""Plans a training phase, before any weights load: its tasks, batches, step limits and learning-rate schedule."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nlpmt.config import Config, TrainOptions, loss_scales, task_weights
from nlpmt.data.class_stream import ClassStream
from nlpmt.data.dataset import Dataset
from nlpmt.data.plan import BatchPlan, Stream
from nlpmt.errors import ConfigError
from nlpmt.run_files import PRETRAIN, target_phase_name
from nlpmt.tasks.groups import TaskGroup, grouped
from nlpmt.tasks.preparation import TaskData
from nlpmt.training.balancers import BalancerChoice, choose_balancer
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
    balancer: BalancerChoice | None = None
    counts_start: bool = True  # a validation at step 0 can be selected, and is one for training to beat

    @property
    def val_interval(self) -> int:
        return self.plan.steps_per_epoch if self.options.val_interval == "epoch" else self.options.val_interval

    @cached_property
    def limits(self) -> dict[str, int]:
        """The step at which each limit that is set ends the phase."""
        steps = {
            "max_steps": self.options.max_steps,
            "max_epochs": self.plan.steps,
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

    @cached_property
    def shares(self) -> dict[str, float]:
        """For each group, the share of the steps that will hold it."""
        return {own.task: share for own, share in zip(self.plan.streams, self.plan.shares(self.last_step), strict=True)}

    def epochs(self, stream: Stream) -> float | None:
        return self.last_step and self.last_step * self.shares[stream.task] / stream.steps_per_epoch

    def remarks(self) -> Iterator[str]:
        """What the settings lead to that a user may not expect."""
        if (asked := self.options.max_epochs) and self.plan.tasks_per_step > 1:
            epochs = {stream.task: self.epochs(stream) or 0 for stream in self.plan.streams}
            if more := [f"{task} gets {own:,.1f}" for task, own in epochs.items() if own >= asked + 1]:
                yield (
                    f"{self.name}: to fill each update with {self.plan.tasks_per_step} tasks, some get more epochs "
                    f"than max_epochs = {asked:g}: {', '.join(more)}. A smaller batch_size gives a task fewer."
                )
        if self.balancer and self.balancer.idle:
            yield f"{self.name}: balancer has no effect: {self.balancer.name} weighs the gradients of a frozen encoder."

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
        sizes = [len(group.training_rows) for group in groups.values()]
        weights = task_weights(config.weighting_method, sizes, [stream.steps_per_epoch for stream in streams])
        scales = loss_scales(config.scaling_method, sizes)
    options, by_group = config.pretraining, dict(zip(groups, scales, strict=True))
    plan = BatchPlan(config.random_seed, PRETRAIN, streams, weights, options.max_epochs, config.pretraining_parts)
    stop_task = None if config.early_stopping_method == "auto" else config.early_stopping_method
    balancer = choose_balancer(config) if config.has_several_terms(pretraining=True) else None
    return Phase(PRETRAIN, tasks, options, plan, by_group, stop_task, groups, balancer)


def target_phase(config: Config, group: TaskGroup) -> Phase:
    options = group.options.target_training
    stream = _stream(group, "target_train_data_fraction", options.accumulation_steps)
    plan = BatchPlan(config.random_seed, target_phase_name(group.name), [stream], [1.0], options.max_epochs)
    balancer = choose_balancer(config) if len(group.members) > 1 else None
    return Phase(plan.phase, group.members, options, plan, {group.name: 1.0}, None, {group.name: group}, balancer)


def _stream(group: TaskGroup, key: str, accumulation_steps: int) -> Stream:
    positions = group.training_rows.fraction(fraction := getattr(group.options, key))
    if not len(positions):
        raise ConfigError(f"{key} = {fraction} keeps none of the {len(group['train'])} examples of {group.name}.")
    update_size, data = group.options.batch_size * accumulation_steps, group["train"]
    if not (isinstance(data, Dataset) and (per_class := group.tasks[0]._class_run_size(update_size))):
        return Stream(group.name, positions, update_size)
    return ClassStream(group.name, positions, update_size, data.column("labels")[positions], per_class)
