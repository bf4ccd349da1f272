"""Groups the trials that differ only in seed and fold, and puts groups with equal settings in one row."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, TypeVar

from nlpmt.report.folds import Fold, folds_in
from nlpmt.report.text import plural
from nlpmt.report.trials import DIGEST, JOINT, ScoredTrial, Training

Item = TypeVar("Item")
Settings = Mapping[str, Any]


@dataclass(eq=False)
class Group:
    """One trial for each seed and fold, in that order."""

    task: str
    trials: list[ScoredTrial]
    settings: Settings
    repeats: list[tuple[ScoredTrial, ScoredTrial]]
    """Further trials of a seed and fold, each with the one that counts."""
    unaffected_by: list[str]
    """Tasks whose folds repeated this one's training without changing it, as another target's do."""
    label: str = ""
    route: str = ""
    """As the labels give it."""

    @property
    def training(self) -> Training:
        """The first trial's, for what all of them share."""
        return self.trials[0].training

    def values(self, metric: str) -> list[float]:
        return [trial.metrics[metric] for trial in self.trials]

    def metrics(self) -> list[str]:
        return [name for name in self.trials[0].metrics if all(name in trial.metrics for trial in self.trials)]

    @property
    def seeds(self) -> int:
        return len({trial.seed for trial in self.trials})

    @property
    def folds(self) -> int:
        """0 without cross-validation."""
        return len({trial.folds for trial in self.trials} - {()})

    @property
    def positive_label(self) -> str | None:
        return next((trial.positive_label for trial in self.trials if trial.positive_label is not None), None)

    def size(self) -> str:
        """What the mean is over, in words."""
        runs, seeds, folds = len(self.trials), plural(self.seeds, "seed"), plural(self.folds, "fold")
        if not self.folds:
            return seeds
        if runs != self.folds * self.seeds:
            return f"{runs} runs of {folds} and {seeds}"
        return folds if self.seeds == 1 else f"{folds} × {seeds}"

    def by_fold(self) -> dict[tuple[Fold, ...], list[ScoredTrial]]:
        return dict(sorted(split(self.trials, lambda trial: trial.folds).items()))

    def by_seed(self) -> list[tuple[ScoredTrial, ...]]:
        """The first seed of each fold, then the second, and so on. Empty unless the folds have equally many."""
        folds = self.by_fold().values()
        return list(zip(*folds, strict=True)) if len(set(map(len, folds))) == 1 else []

    def example_sets(self) -> dict[int | None, list[ScoredTrial]]:
        """The trials that scored the same examples."""
        return dict(sorted(split(self.trials, lambda trial: trial.example_set).items(), key=lambda item: item[0] or 0))

    def examples(self) -> int:
        return sum(trials[0].examples for trials in self.example_sets().values())


@dataclass(eq=False)
class TableRow:
    groups: dict[str, Group]
    label: str = ""
    full_label: str = ""
    """With every setting that differs. `--baseline` takes this too."""
    shortened: bool = False
    differences: list[str] = field(default_factory=list)


def mean_and_spread(values: Sequence[float]) -> tuple[float, float | None]:
    """The spread is the sample standard deviation, which one run does not have."""
    return fmean(values), stdev(values) if values[1:] else None


def arrange(trials: Iterable[ScoredTrial]) -> list[TableRow]:
    """A per-task setting splits rows only if it varies among the runs of one task and model.

    If each task used its own `lr`, the runs still share one row. A grid over `lr` gives a row for each value.
    """
    groups = []
    for task, of_task in sorted(split(trials, lambda trial: trial.task).items()):
        varying = differing(trial.settings for trial in of_task)
        groups += [_group(task, alike, varying) for alike in split_by(of_task, lambda trial: trial.settings)]
    shared = {key for group in groups for trial in group.trials for key in trial.training.shared}
    models = split_by(groups, lambda group: {key: group.settings[key] for key in shared & group.settings.keys()})
    return [row for model in models for row in _rows(model)]


def differing(settings: Iterable[Settings]) -> set[str]:
    """The keys with two values or more. A missing key is not a difference."""
    seen = defaultdict(set)
    for values in settings:
        for key, value in values.items():
            seen[key].add(_frozen(value))
    return {key for key, values in seen.items() if len(values) > 1}


def shown(value: Any) -> str:
    """A setting as one would write it in a config."""
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, float):
        return re.sub(r"e-0(?=\d)", "e-", repr(value))
    if isinstance(value, list):
        return "+".join(map(shown, value)) or "none"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) + "}"
    return "none" if value is None else str(value)


def _group(task: str, trials: Sequence[ScoredTrial], varying: set[str]) -> Group:
    def original_first(trial: ScoredTrial) -> tuple[bool, str]:
        return not trial.training.weights or trial.training.weights.run is not trial.run, trial.run.name

    cells = sorted(split(trials, lambda trial: (trial.seed, trial.folds)).items())
    counted, repeats, unaffected_by = [], [], set[str]()
    for first, *others in (sorted(same, key=original_first) for _, same in cells):
        counted.append(first)
        for other in others:
            if tasks := _at_other_folds(first, other):
                unaffected_by |= tasks
            else:
                repeats.append((other, first))
    settings = {key: value for trial in trials for key, value in trial.settings.items()}
    for key in trials[0].training.own.keys() - varying:
        if key.endswith(DIGEST):  # different tasks always have different data
            del settings[key]
    return Group(task, counted, settings, repeats, sorted(unaffected_by))


def _at_other_folds(first: ScoredTrial, second: ScoredTrial) -> set[str]:
    """The tasks that both runs have, at different folds."""
    tasks = first.run.tasks & second.run.tasks
    return {fold.task for fold in folds_in(first.run, tasks) ^ folds_in(second.run, tasks)}


def _rows(model: Sequence[Group]) -> list[TableRow]:
    varying = differing_in_a_task(model)
    # A joint key replaces the per-task keys of that name, so that a multi-task run stays in one row.
    axes = sorted(key for key in varying if key.endswith(DIGEST) or f"{JOINT} {key}" not in varying)
    parts = split(model, lambda group: signature(group.settings, axes))
    return [TableRow({group.task: group for group in alike}) for alike in parts.values()]


def differing_in_a_task(groups: Iterable[Group]) -> set[str]:
    by_task = split(groups, lambda group: group.task)
    return {key for of_task in by_task.values() for key in differing(group.settings for group in of_task)}


def split(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return parts


def split_by(items: Sequence[Item], settings: Callable[[Item], Settings]) -> list[list[Item]]:
    keys = sorted(differing(map(settings, items)))
    return list(split(items, lambda item: signature(settings(item), keys)).values())


def signature(settings: Settings, keys: Sequence[str]) -> Hashable:
    return tuple(_frozen(settings[key]) if key in settings else None for key in keys)


def _frozen(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
