"""The mean relative gain of a row's tasks over their baselines: the Δm of the multi-task literature."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from nlpmt.report import bootstrap
from nlpmt.report.comparisons import Comparison, Side, verdict
from nlpmt.report.groups import Group, TableRow
from nlpmt.report.measures import Measure


@dataclass(frozen=True)
class MeanGain:
    row: TableRow
    compared: Sequence[Comparison]
    lacking: Sequence[str]
    """The row's tasks that have no baseline, or one that cannot be compared."""
    value: float | None = None
    """A share of the baseline's score. Above 0 is better, whichever way each metric improves."""
    interval: bootstrap.Interval | None = None
    trouble: str = ""
    """`undefined` or `unstable`, if it is."""
    reason: str = ""
    """Why there is no interval."""

    @property
    def verdict(self) -> str:
        return self.trouble or verdict(self.interval, higher_is_better=True)

    @property
    def baseline(self) -> str:
        return " / ".join(dict.fromkeys(found.baseline.label for found in self.compared if found.baseline))


def mean_gains(
    rows: Sequence[TableRow], comparisons: Mapping[Group, Comparison], measures: Mapping[str, Measure]
) -> list[MeanGain]:
    """For each row with a difference on two tasks or more. A task that is only scored, as a diagnostic is, is none."""
    means = []
    for row in rows:
        own = [comparisons[group] for group in row.groups.values() if group in comparisons and not _only_scored(group)]
        if len(compared := [found for found in own if found.gain is not None]) > 1:
            lacking = [found.group.task for found in own if found.gain is None]
            means.append(_computed(MeanGain(row, compared, lacking), measures))
    return means


def _only_scored(group: Group) -> bool:
    return bool(group.settings.get("use_classifier")) and group.task not in group.training.tasks


def _computed(mean: MeanGain, measures: Mapping[str, Measure]) -> MeanGain:
    gains, terms, doubts = [], [], []
    for found in mean.compared:
        assert found.baseline and found.gain is not None
        task, measure = found.group.task, measures[found.group.task]
        if not (base := fmean(found.baseline.values(measure.name))):
            return replace(mean, trouble="undefined", reason=f"the baseline's {measure.name} on {task} is 0")
        gains.append((1 if measure.higher_is_better else -1) * found.gain / abs(base))
        if found.sides:
            terms.append((*found.sides, measure.higher_is_better))
            if not is_stable(found.sides[1]):
                margin = measure.text(_margin(found.sides[1]))
                doubts.append(f"{measure.name} on {task} is {measure.text(base)} ± {margin}")
    mean = replace(mean, value=fmean(gains))
    if doubts:
        reason = f"the baseline's {', and its '.join(doubts)}, too near 0 to divide by"
        return replace(mean, trouble="unstable", reason=reason)
    if without := [found.group.task for found in mean.compared if not found.sides]:
        return replace(mean, reason=f"there is none for {', '.join(without)}")
    return replace(mean, interval=interval(terms))


def is_stable(baseline: Side) -> bool:
    """Whether its own interval excludes 0. Otherwise a ratio to it has no bounded interval, by Fieller's theorem."""
    return _margin(baseline) < abs(baseline.resampled.scores.mean())


def _margin(side: Side) -> float:
    """Half the width of the interval of one side's score."""
    span = bootstrap.interval_of_sum([side.resampled])
    return (span.high - span.low) / 2


def interval(tasks: Sequence[tuple[Side, Side, bool]]) -> bootstrap.Interval:
    """From each task's two sides, and whether higher is better.

    A ratio is linearised at the means (the delta method), so that the baseline's own variance counts. Sides with the
    same seeds are added seed by seed, which keeps what the tasks of one run have in common.
    """
    by_seeds: dict[Hashable, bootstrap.Resampled] = {}
    value = 0.0
    for ours, theirs, higher_is_better in tasks:
        score, base = (float(side.resampled.scores.mean()) for side in (ours, theirs))
        slope = (1 if higher_is_better else -1) / abs(base) / len(tasks)
        value += slope * (score - base)
        for side, factor in ((ours, slope), (theirs, -slope * score / base)):
            term = side.resampled.times(factor)
            by_seeds[side.seeds] = by_seeds[side.seeds] + term if side.seeds in by_seeds else term
    around_zero = bootstrap.interval_of_sum(list(by_seeds.values()))
    return replace(around_zero, low=value + around_zero.low, high=value + around_zero.high)
