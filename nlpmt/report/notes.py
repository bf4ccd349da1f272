"""What a reader should know about a group's seeds, folds and data before trusting its figures."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nlpmt.metrics.classes import OF_ONE_CLASS
from nlpmt.report.folds import fold_text
from nlpmt.report.groups import Group
from nlpmt.report.text import seed_text
from nlpmt.report.trials import ScoredTrial

_LISTED = 10


def about_training(group: Group) -> Iterator[str]:
    if lost := group.trials[0].training.lost_parent:
        yield f"no finished run has the weights that it loaded from {lost}, so their training is unknown"
    folds = group.by_fold().values()
    stages = (seeds for own in folds for seeds in zip(*(trial.training.seeds for trial in own), strict=False))
    if any(len(set(seeds)) < len(seeds) for seeds in stages):
        yield "its runs share a seed in one stage of training, so the spread and the interval may be too small"
    yield from _missing_folds(group)
    if group.unaffected_by:
        yield f"it is trained alike in every fold of {_listed(group.unaffected_by)}, so each seed counts once"
    for trial in group.trials:
        if trial.split == "val" and sum(fold.task == group.task for fold in trial.folds) > 1:
            yield f"the weights of {trial.run.name} were trained on another fold, which holds its val examples"
            break


def _missing_folds(group: Group) -> Iterator[str]:
    present = defaultdict(set)
    for task, number, total in (fold for trial in group.trials for fold in trial.folds):
        present[task, total].add(number)
    lacking = defaultdict(list)
    for (task, total), numbers in sorted(present.items()):
        if missing := tuple(number for number in range(total) if number not in numbers):
            lacking[missing, total].append(task)
    for (missing, total), tasks in lacking.items():
        whose = "the" if group.task in tasks else f"{_listed(tasks)}'s"
        yield f"it lacks fold{'s' * (len(missing) > 1)} {_listed(missing)} of {whose} {total} (counted from 0)"
    if not group.by_seed():
        seeds, there = {trial.seed for trial in group.trials}, {(trial.folds, trial.seed) for trial in group.trials}
        gaps = [(folds, seed) for folds in group.by_fold() for seed in sorted(seeds) if (folds, seed) not in there]
        named = _listed(f"fold {fold_text(folds)} with seed {seed_text(seed)}" for folds, seed in gaps)
        yield f"it lacks {named}, so the folds weigh unequally in its mean"


def about_task(groups: Sequence[Group], metric: str) -> Iterator[str]:
    """A note that holds for every group of the task is given once."""
    overlaps = [_overlap(group) for group in groups]
    if len(set(overlaps)) > 1:
        yield from (f"{g.task}, {g.label}: {note}." for g, note in zip(groups, overlaps, strict=True) if note)
    elif overlaps[0]:
        yield f"{groups[0].task}: {overlaps[0]}."
    trials = [trial for group in groups for trial in group.trials if f"{group.task}.kind" in trial.run.settings]
    earlier = [trial for trial in trials if not trial.per_class]
    if any(trial.per_class and metric in _redefined(trial) for trial in trials) and earlier:
        yield (
            f"{groups[0].task}: the {metric} of {_listed(trial.run.name for trial in earlier)} is from a release whose "
            "macro averages count absent classes, and which finds entities only in tags such as B-PER and S-PER. It "
            "may not compare with the others. Repeat their commands to score them again."
        )


def _redefined(trial: ScoredTrial) -> Sequence[str]:
    """The metrics of a declared task that may mean something else in a run which stored no `per_class`."""
    return ("macro_f1", *(OF_ONE_CLASS if trial.positive_label is None else ()))


def _overlap(group: Group) -> str | None:
    counts = [[trial.also_in_training for trial in trials] for trials in group.example_sets().values()]
    if not (most := sum(map(max, counts))):
        return None
    number = f"{most:,}" if most == sum(map(min, counts)) else f"up to {most:,}"
    examples = f"{group.examples():,} {group.trials[0].split} examples"
    return f"the training data holds the input of {number} of the {examples}, so the score may be too good"


def _listed(items: Iterable[object]) -> str:
    names = list(map(str, items))
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED:,} more" if names[_LISTED:] else "")
