"""What a reader should know about a group's seeds, folds and data before trusting its figures."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from nlpmt.metrics.classes import OF_ONE_CLASS
from nlpmt.report.bootstrap import WIDE, Interval
from nlpmt.report.comparisons import Comparison, other_differences
from nlpmt.report.folds import fold_text
from nlpmt.report.groups import Group, shown
from nlpmt.report.mean_gain import MeanGain
from nlpmt.report.text import plural, seed_text
from nlpmt.report.trials import ScoredTrial

_LISTED = 10
_UNEQUAL_STEPS = 1.25


def about_seeds(intervals: Sequence[Interval | None]) -> Iterator[str]:
    given = [interval for interval in intervals if interval]
    if wide := [interval for interval in given if interval.few_seeds]:
        unclear = sum(interval.low <= 0 <= interval.high for interval in wide)
        yield (
            f"Wide for want of seeds: {len(wide)} of {plural(len(given), 'interval')}, over {WIDE} times the width "
            "that the examples alone would give. More seeds would narrow them"
            + (f", and might settle the {unclear} marked 'few seeds'." if unclear else ".")
        )


def about_fairness(joint: Iterable[Comparison]) -> Iterator[str]:
    """What else than the other tasks sets joint training apart from its baseline. A row's tasks share a note."""
    tasks = defaultdict(list)
    for group, baseline in ((found.group, found.baseline) for found in joint if found.baseline):
        keys = other_differences(group, baseline)
        if values := [f"{key} ({shown(group.settings[key])} against {shown(baseline.settings[key])})" for key in keys]:
            tasks[group.label, f"it also differs from single-task training in {_listed(values)}"].append(group.task)
        ours, theirs = _steps(group), _steps(baseline)
        if theirs and ours and max(ours, theirs) > _UNEQUAL_STEPS * min(ours, theirs):
            note = f"the task was in {ours:,.0f} updates, against {theirs:,.0f} in single-task training"
            tasks[group.label, note].append(group.task)
    yield from (f"{_listed(own)}, {label}: {note}." for (label, note), own in tasks.items())


def _steps(group: Group) -> float:
    """The mean over its runs. 0 if they do not say."""
    phases = [weights.run.phase(weights.phase) for trial in group.trials if (weights := trial.training.weights)]
    return fmean(phase.get("task_steps", {}).get(group.task, 0) for phase in phases)


def about_mean(mean: MeanGain) -> Iterator[str]:
    if mean.lacking:
        yield f"its mean relative gain leaves out {_listed(mean.lacking)}, for which there is no difference"
    if mean.trouble:
        yield f"its mean relative gain is {mean.trouble}, because {mean.reason}"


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
    vocabularies = {trial.scored_with.get("vocabulary") for group in groups for trial in group.trials}
    if metric in ("perplexity", "loss") and len(vocabularies) > 1:
        yield (
            f"{groups[0].task}: the runs cut texts into different tokens, so their {metric} does not compare. Add "
            "bits_per_byte or word_perplexity to the task's metrics, and choose that with --metric."
        )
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
