"""Pairs each group of runs with its baseline, and computes the difference and its interval."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from nlpmt.errors import UserError, suggest
from nlpmt.metrics.classes import OF_ONE_CLASS
from nlpmt.report import bootstrap
from nlpmt.report.evidence import Evidence
from nlpmt.report.groups import Group, TableRow, differing, shown
from nlpmt.report.runs import LeftOut
from nlpmt.report.trials import DIGEST, DIRECT, INTERMEDIATE, JOINT, RECIPE, ROUTE, UNTRAINED
from nlpmt.run_files import PRETRAIN

FEWEST_UNITS, FEWEST_IN_A_FOLD = 20, 5
Pairs = dict[Group, Group | None]
"""The baseline of each group that should have one."""


class Side(NamedTuple):
    seeds: Hashable
    """Equal for sides whose runs can be paired, seed by seed."""
    resampled: bootstrap.Resampled


@dataclass(frozen=True)
class Comparison:
    group: Group
    baseline: Group | None
    gain: float | None = None
    """The group's mean minus the baseline's, whichever way the metric improves."""
    interval: bootstrap.Interval | None = None
    reason: str = ""
    """Why there is no interval."""
    sides: tuple[Side, Side] | None = None
    """What the interval was computed from."""

    def verdict(self, higher_is_better: bool) -> str:
        return verdict(self.interval, higher_is_better)


def verdict(interval: bootstrap.Interval | None, higher_is_better: bool) -> str:
    if interval is None:
        return "no interval"
    if not interval.over_seeds:
        return "one seed"
    if interval.low <= 0 <= interval.high:
        return "unclear"
    return "better" if (interval.low > 0) == higher_is_better else "worse"


def transfer_pairs(rows: Sequence[TableRow]) -> Pairs:
    """Each group that followed an intermediate task, with the one that had none and is otherwise the same."""
    targets = [
        g for g in _groups(rows) if g.training.tasks and g.training.weights and g.training.weights.phase != PRETRAIN
    ]
    pairs: Pairs = {}
    for group in (group for group in targets if group.training.stages[1:]):
        direct = [other for other in targets if not other.training.stages[1:] and _as_many(other, group)]
        if direct:
            pairs[group] = _counterpart(group, [g for g in direct if g.training.tasks == group.training.tasks], ROUTE)
    return pairs


def joint_pairs(rows: Sequence[TableRow]) -> Pairs:
    """Each group that was trained with other tasks, and the one that was trained alone, in either phase."""
    groups = _groups(rows)
    alone = [group for group in groups if len(group.training.tasks) == 1]
    joint = [group for group in groups if group.training.tasks[1:]]
    pairs = {group: _single_task(group, [other for other in alone if other.task == group.task]) for group in joint}
    return pairs if {group.task for group in joint} & {group.task for group in alone} else {}


def other_differences(group: Group, baseline: Group) -> list[str]:
    """The settings in which a joint group differs from a single-task one, apart from how its tasks are combined."""
    keys = differing([group.settings, baseline.settings]) - {ROUTE, "loss_weight", "dec_val_scale"}
    return sorted(key for key in keys if not key.startswith(f"{JOINT} "))


def _single_task(group: Group, alone: Sequence[Group]) -> Group | None:
    """It must have the same start, model and data. Its recipe may differ, if no other comes as near."""

    def distance(other: Group) -> tuple[int, bool, bool]:
        phases = {side.training.weights and side.training.weights.phase == PRETRAIN for side in (group, other)}
        return len(other_differences(group, other)), other.settings.get("loss_weight") != 1, len(phases) > 1

    started_alike = [other for other in alone if other.training.stages[:-1] == group.training.stages[:-1]]
    distances = {other: distance(other) for other in started_alike if set(other_differences(group, other)) <= RECIPE}
    nearest = [other for other, own in distances.items() if own == min(distances.values())]
    return nearest[0] if len(nearest) == 1 else None


def _as_many(one: Group, other: Group) -> bool:
    return bool(one.training.tasks[1:]) == bool(other.training.tasks[1:])


def untrained_pairs(rows: Sequence[TableRow]) -> Pairs:
    """Each trained group, with the model that it started from, as that stands; or else with the only such model."""
    groups, key = _groups(rows), f"weights {DIGEST}"
    untrained = [group for group in groups if group.settings[ROUTE] == UNTRAINED]
    pairs: Pairs = {}
    for group in (group for group in groups if group not in untrained):
        if of_task := [other for other in untrained if other.task == group.task]:
            found = [other for other in of_task if other.settings[key] == group.settings.get(key)] or of_task
            pairs[group] = found[0] if len(found) == 1 else None
    return pairs


def chosen_pairs(baseline: str, rows: Sequence[TableRow], left_out: Sequence[LeftOut]) -> Pairs:
    groups = _groups(rows)
    if named := _named_row(baseline, rows):
        return {group: named.groups.get(group.task) for group in groups if group not in named.groups.values()}
    key, equals, value = (part.strip() for part in baseline.partition("="))
    if key == "pretrain_tasks":  # the grid's axis, which the labels put in words
        key, value = ROUTE, DIRECT if value == "none" else f"after {' + '.join(sorted(re.split(r' *[,+] *', value)))}"
    if equals and (having := [g for g in groups if key in g.settings and _same(g.settings[key], value)]):
        return {group: _counterpart(group, having, key) for group in groups if group not in having}
    if other := next((run for run in left_out if _is_called(run.name, baseline)), None):
        raise UserError(f"--baseline {baseline}: that run is not counted ({other.state}). Name another.")
    choices = {row.label for row in rows} | {trial.run.name for group in groups for trial in group.trials}
    choices |= {f"{key}={shown(g.settings[key])}" for g in groups for key in rows[0].differences if key in g.settings}
    raise UserError(f"--baseline {baseline} is no run, row label or key=value here. {suggest(baseline, choices)}")


def compare(group: Group, baseline: Group | None, metric: str, evidence: Mapping[Group, Evidence]) -> Comparison:
    if baseline is None:
        return Comparison(group, None, reason="no baseline has this task with otherwise the same settings")
    ours, theirs = evidence[group], evidence[baseline]
    if reason := _not_comparable(group, baseline, metric, ours, theirs):
        return Comparison(group, baseline, reason=reason)
    gain = fmean(group.values(metric)) - fmean(baseline.values(metric))
    if reason := ours.problem or theirs.problem or _not_resampled(group, baseline, ours.units):
        return Comparison(group, baseline, gain, reason=reason)
    assert ours.resampled and theirs.resampled
    sides = [Side(_seeds(group), ours.resampled), Side(_seeds(baseline), theirs.resampled)]
    for number, side in enumerate((group, baseline)):
        if side.settings[ROUTE] == UNTRAINED:  # it would score the same under each of the other side's seeds
            other = sides[1 - number]
            sides[number] = Side(other.seeds, sides[number].resampled.repeated(len(other.resampled.scores)))
    interval = bootstrap.interval(sides[0].resampled, sides[1].resampled, paired=sides[0].seeds == sides[1].seeds)
    return Comparison(group, baseline, gain, interval, sides=(sides[0], sides[1]))


def _seeds(group: Group) -> Hashable:
    return tuple(frozenset(trial.seed[0] for trial in folds) for folds in group.by_seed())


def _not_comparable(group: Group, baseline: Group, metric: str, ours: Evidence, theirs: Evidence) -> str | None:
    """Why not even the difference of the means is given."""
    sides = (group, baseline)
    scored = [{trial.example_set: trial.checksum for trial in side.trials} for side in sides]
    folds = [{fold for trial in side.trials for fold in trial.folds} for side in sides]
    # A task that only one side cuts into folds, such as an intermediate one, is a part of what is compared.
    cut_alike = set.intersection(*({(fold.task, fold.total) for fold in own} for own in folds))
    if scored[0].keys() != scored[1].keys() or any((f.task, f.total) in cut_alike for f in folds[0] ^ folds[1]):
        return "the two sides have different folds"
    if scored[0] != scored[1] or any(theirs.examples.get(name, own) != own for name, own in ours.examples.items()):
        return "the two sides scored different examples"
    if metric in OF_ONE_CLASS and len({side.positive_label for side in sides} - {None}) > 1:
        return "the two sides have different positive classes"
    return None


def _not_resampled(group: Group, baseline: Group, units: Sequence[int]) -> str | None:
    if not (group.by_seed() and baseline.by_seed()):
        return "some folds have fewer seeds than others"
    if units[1:] and group.trials[0].split == "train":
        return "the train splits of the folds overlap"
    if sum(units) < FEWEST_UNITS:
        return f"fewer than {FEWEST_UNITS} examples or groups to resample"
    if min(units) < FEWEST_IN_A_FOLD:
        return f"a fold has fewer than {FEWEST_IN_A_FOLD} examples or groups to resample"
    return None


def _groups(rows: Sequence[TableRow]) -> list[Group]:
    return [group for row in rows for group in row.groups.values()]


def _counterpart(group: Group, baselines: Sequence[Group], key: str) -> Group | None:
    """The baseline that differs in this key alone; for a setting, else in what follows from it, or the only one."""
    of_task = [baseline for baseline in baselines if baseline.task == group.task]
    alike = []
    for baseline in of_task:
        others = differing([group.settings, baseline.settings]) - {key}
        if all(name.endswith(DIGEST) or name == f"{INTERMEDIATE} {key}" for name in others):
            alike.append((bool(others), baseline))
    exact = [baseline for differs, baseline in alike if not differs]
    found = exact or ([] if key == ROUTE else [baseline for _, baseline in alike] or of_task)
    return found[0] if len(found) == 1 else None


def _named_row(baseline: str, rows: Sequence[TableRow]) -> TableRow | None:
    def has_run(row: TableRow) -> bool:
        trials = [t for group in row.groups.values() for t in (*group.trials, *(pair[0] for pair in group.repeats))]
        return any(_is_called(t.run.name, baseline) or t.run.real_path == Path(baseline).resolve() for t in trials)

    found = [row for row in rows if row.label == baseline] or [row for row in rows if row.full_label == baseline]
    found = found or [row for row in rows if has_run(row)]
    if len(found) > 1:
        labels = "; ".join(row.label for row in found)
        raise UserError(f"--baseline {baseline} fits several rows. Give one of their labels: {labels}.")
    return found[0] if found else None


def _is_called(name: str, baseline: str) -> bool:
    return f"/{name}".endswith(f"/{baseline.rstrip('/')}")


def _same(setting: object, text: str) -> bool:
    try:
        return setting == float(text) or shown(setting) == text
    except ValueError:
        return shown(setting) == text or shown(setting).endswith(f"/{text}")
