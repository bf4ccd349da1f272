"""Collects for each score the settings and data behind it, including those of the runs that it started from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nlpmt.config.keys import keys_of
from nlpmt.config.schema import TrainOptions
from nlpmt.report.folds import Fold, FoldedData, folds_in, training_folds
from nlpmt.report.parents import Parents, Weights
from nlpmt.report.runs import FinishedRun
from nlpmt.run_files import PRETRAIN

ROUTE, DIRECT, UNTRAINED = "route", "single task", "no training"
PRETRAINED, JOINTLY = "pretraining only", "jointly on"
INTERMEDIATE, JOINT = "intermediate", "joint"
"""The first word of the keys that are settings of other tasks."""
DIGEST = "hash"
"""The last word of the keys whose values are checksums."""

UNBALANCED = {"tasks_per_step": 1, "balancer": None, "balancer_options": None, "loss_weight": 1}
"""What these keys are unless set, and in the runs that were stored before they existed."""

_SAMPLING = {"weighting_method", "scaling_method", "tasks_per_step"}
_BALANCING = {"balancer", "balancer_options"}
_PRETRAINING_KEYS = {*keys_of(TrainOptions), *_SAMPLING, *_BALANCING, "early_stopping_method"}
RECIPE = {*_PRETRAINING_KEYS, "examples_per_update", "loss_weight"}
"""The keys that say how weights were optimised, and nothing about the model or the data."""
_NOT_SETTINGS = {"random_seed", "pretrain_tasks", "target_tasks"}
_NOT_OF_A_TASK = ("fold", "head_of")
_NONE_IF_ABSENT = ("folds", "positive_label")
"""Task keys that change what a score means, so that a run which lacks one differs from a run which sets it."""
_IF_ABSENT = dict.fromkeys(_NONE_IF_ABSENT) | {"keep_heads": False, "loss_weight": 1}
_TRAINING_IF_ABSENT = {"lr_schedule": None, "layer_lr_decay": 1}
_TRAINING_ONLY = {*RECIPE, "data_fraction", "dropout", "class_weights", "checkpoint step"}


@dataclass(frozen=True)
class Training:
    """How a checkpoint was trained. `shared` describes the model, and `own` how it was fitted to one task."""

    seeds: tuple[int, ...]
    """This run's seed, and then those of the runs that it started from."""
    stages: tuple[str, ...]
    """What it was trained on, in order; the last is the phase that left these weights."""
    shared: Mapping[str, Any] = field(default_factory=dict)
    own: Mapping[str, Any] = field(default_factory=dict)
    weights: Weights | None = None
    lost_parent: str | None = None
    folds: frozenset[Fold] = frozenset()
    """Those that chose its training examples, in any stage."""
    tasks: tuple[str, ...] = ()
    """Those of the last stage. Empty for a head that is scored as it stands."""
    earlier: tuple[Weights, ...] = ()
    """What the stages before it left, as far as they are known."""


@dataclass(frozen=True, eq=False)
class ScoredTrial:
    run: FinishedRun
    task: str
    split: str
    training: Training

    @property
    def seed(self) -> tuple[int, ...]:
        """One number, unless the runs behind the score had different seeds."""
        seeds = self.training.seeds
        return seeds[:1] if len(set(seeds)) == 1 else seeds

    @cached_property
    def folds(self) -> tuple[Fold, ...]:
        """All that the score depends on: the task's own, and those of the tasks trained with it or before it."""
        return tuple(sorted(self.training.folds | folds_in(self.run, [self.task])))

    @cached_property
    def example_set(self) -> int | None:
        """The fold, where that decides which examples are scored."""
        own = folds_in(self.run, [self.task])
        return min(own).number if own and self.split != "test" else None

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.training.shared, **self.training.own}

    @property
    def metrics(self) -> Mapping[str, float]:
        return self.run.results["tasks"][self.task][self.split]["metrics"]

    @property
    def examples(self) -> int:
        return self.run.results["tasks"][self.task][self.split]["n"]

    @property
    def scored_with(self) -> Mapping[str, Any]:
        return self.run.results["scored_with"][self.task]

    @property
    def positive_label(self) -> str | None:
        return None if (label := self.scored_with.get("positive_label")) is None else str(label)

    @property
    def per_class(self) -> Mapping[str, Mapping[str, Any]]:
        return self.run.results["tasks"][self.task][self.split].get("per_class", {})

    @property
    def checksum(self) -> str:
        """Of the scored examples."""
        return self.run.results["data"][self.task]["splits"][self.split]["sha256"][:8]

    @property
    def also_in_training(self) -> int:
        return self.run.results["data"][self.task]["splits"][self.split].get("also_in_training", 0)


def trials_of(run: FinishedRun, split: str, parents: Parents, data: FoldedData) -> Iterator[ScoredTrial]:
    for task, splits in run.results["tasks"].items():
        if split in splits:
            head = run.settings.get(f"{task}.use_classifier") or task
            training = _scored_training(run, task, head, parents, data)
            own = {**training.own, "use_classifier": None if head == task else head}
            for key in ("max_length", "max_seq_len", *_NONE_IF_ABSENT):
                value = run.settings.get(f"{task}.{key}")
                own[f"{split} {key}"] = None if value == own.get(key, value) else value
            trial = ScoredTrial(run, task, split, training)
            own[f"{split} data {DIGEST}"] = trial.checksum if trial.example_set is None else data.checksum(run, task)
            yield replace(trial, training=replace(training, own=own))


def _scored_training(run: FinishedRun, task: str, head: str, parents: Parents, data: FoldedData) -> Training:
    """A run that only evaluates has the settings and the seed of the run that trained its weights."""
    if not (checksum := run.inputs.get(f"load_eval_checkpoint for {head}")):
        weights = Weights.at(run, Path(run.results["scored_with"][task]["checkpoint"]))
    elif found := parents.find(run, checksum, head):
        weights = found
    else:
        lost = _unknown_training(run, checksum)
        return replace(lost, seeds=(run.settings["random_seed"],), shared={ROUTE: f"weights of {lost.stages[0]}"})
    return _training(weights, head, parents, data, (run,))


def _training(
    weights: Weights, head: str | None, parents: Parents, data: FoldedData, descendants: tuple[FinishedRun, ...]
) -> Training:
    """Describes the weights as a model of the task `head`, or without one as the start of another phase."""
    run, settings = weights.run, weights.run.settings
    shared, start = _model_settings(run), _start(weights, parents, data, descendants)
    after = f"after {', then '.join(start.stages)}" if start and start.stages else ""
    tasks = run.tasks_in(weights.phase)
    untrained = weights.phase != PRETRAIN and tasks[0] in run.results.get("untrained", ())
    if untrained and head in tasks:  # heads that were not trained were not trained jointly
        tasks = tuple(task for task in tasks if task == head)
    if tasks[1:]:
        route = f"{JOINTLY} {' + '.join(tasks)} {after}"
    else:
        route = f"{PRETRAINED} {after}" if weights.phase == PRETRAIN else after or DIRECT
    own = _phase_settings(weights, tasks, head, data)
    seeds, stages = start.seeds if start else (), start.stages if start else ()
    if untrained:
        own = {key: value for key, value in own.items() if key not in _TRAINING_ONLY}
        route, seeds = f"{UNTRAINED} {after}", seeds or (settings["random_seed"],)
    else:
        seeds, stages = (settings["random_seed"], *seeds), (*stages, " + ".join(tasks))
    if start:
        earlier = {key: value for key, value in start.shared.items() if key != ROUTE and shared.get(key) != value}
        shared |= {f"{INTERMEDIATE} {key}": value for key, value in {**earlier, **start.own}.items()}
        shared |= {f"{INTERMEDIATE} {key}": None for key in start.shared if key != ROUTE and key not in earlier}
    return Training(
        seeds=seeds,
        stages=stages,
        shared={ROUTE: route.strip(), **shared},
        own=own,
        weights=weights,
        lost_parent=start.lost_parent if start else None,
        folds=frozenset(start.folds if start else ()).union(*(training_folds(run, task) for task in tasks)),
        tasks=() if untrained else tasks,
        earlier=(*start.earlier, start.weights) if start and start.weights else (),
    )


def _phase_settings(weights: Weights, tasks: Sequence[str], head: str | None, data: FoldedData) -> dict[str, Any]:
    """A key that mixes or balances tasks is a setting only of a phase that has several to mix or balance."""
    run, is_pretraining = weights.run, weights.phase == PRETRAIN
    own: dict[str, Any] = _TRAINING_IF_ABSENT | {key: UNBALANCED[key] for key in ("tasks_per_step", *_BALANCING)}
    own |= {
        key: run.settings[key] for key in (_PRETRAINING_KEYS if is_pretraining else _BALANCING) & run.settings.keys()
    }
    if code := run.inputs.get("the code of the balancer"):
        own["balancer"] = f"{own['balancer']} ({code[:8]})"
    by_task = {task: _task_settings(run, task, weights.phase, data) for task in tasks}
    own |= by_task.get(head or "", {}) | _joint_settings(by_task) if tasks[1:] else by_task[tasks[0]]
    unread = set() if tasks[1:] else {*_BALANCING, "early_stopping_method"}
    if (drawn := len({run.declaration_of(task) for task in tasks})) == 1:
        unread |= _SAMPLING
    elif own["tasks_per_step"] == "all" or own["tasks_per_step"] >= drawn:
        unread.add("weighting_method")
    return {key: value for key, value in own.items() if key not in unread} | {"checkpoint step": weights.step}


def _start(phase: Weights, parents: Parents, data: FoldedData, descendants: tuple[FinishedRun, ...]) -> Training | None:
    """The training that came before a phase."""
    run, key, is_target = phase.run, "load_target_train_checkpoint", phase.phase != PRETRAIN
    kept = next((head for head in run.tasks_in(phase.phase) if is_target and f"{key} for {head}" in run.inputs), None)
    checksum = is_target and run.inputs.get(f"{key} for {kept}" if kept else key)
    if is_target and not checksum and any(own["name"] == PRETRAIN for own in run.results["phases"]):
        return _training(Weights(run, PRETRAIN), None, parents, data, (*descendants, run))
    if not (checksum := checksum or run.inputs.get("load_pretrain_checkpoint")):
        return None
    weights = parents.find(run, checksum, kept)
    if weights is None or weights.run in descendants:
        return _unknown_training(run, checksum)
    return _training(weights, None, parents, data, (*descendants, weights.run))


def _joint_settings(by_task: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """In joint training each task's settings affect all. A key has one value if the tasks agree, else one each."""
    found = {}
    for key in {key for values in by_task.values() for key in values}:
        each = {task: values[key] for task, values in by_task.items() if key in values}
        first = next(iter(each.values()))
        found[f"{JOINT} {key}"] = first if all(value == first for value in each.values()) else each
    return found


def _unknown_training(run: FinishedRun, checksum: str) -> Training:
    name = Path(run.results["parent"] or "a checkpoint").name
    return Training((), (f"{name} ({checksum[:8]})",), lost_parent=name)


def _model_settings(run: FinishedRun) -> dict[str, Any]:
    tasks = run.tasks
    kept = run.settings.keys() - _PRETRAINING_KEYS - _NOT_SETTINGS
    return {key: run.settings[key] for key in sorted(kept) if key.rpartition(".")[0] not in tasks} | {
        "precision": run.results["setup"]["precision"],
        "shards": run.settings.get("shards"),  # a run that lacks the key had none
        f"weights {DIGEST}": run.inputs.get("the weights of input_module"),
    }


def _task_settings(run: FinishedRun, task: str, phase: str, data: FoldedData) -> dict[str, Any]:
    """A task's settings in this phase, under names that are the same for every task and phase."""
    used, unused = ("pretrain_", "target_train_") if phase == PRETRAIN else ("target_train_", "pretrain_")
    keys = (key.rpartition(".") for key in run.settings)
    values = {
        key: run.settings[f"{task}.{key}"] for owner, _, key in keys if owner == task and key not in _NOT_OF_A_TASK
    }
    values = _IF_ABSENT | {
        key.removeprefix(used): value
        for key, value in values.items()
        if not key.startswith(unused) and not (phase == PRETRAIN and key in _PRETRAINING_KEYS)
    }
    if training_folds(run, task) and task in run.results["data"]:
        values[f"train data {DIGEST}"] = data.training_checksum(run, task)
    elif described := run.inputs.get(f"{task} train examples"):
        values[f"train data {DIGEST}"] = str(described).rpartition(" ")[2][:8]
    if code := run.inputs.get(f"the code of {task}"):
        values[f"code {DIGEST}"] = code[:8]
    return values
