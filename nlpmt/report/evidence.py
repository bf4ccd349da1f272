"""Reads one task's predictions and per-example statistics, and keeps what the intervals and the page need."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nlpmt.kinds.shared.first_release import READERS
from nlpmt.metrics import Line, ReportSection
from nlpmt.metrics.sufficient_stats import Statistics
from nlpmt.report import bootstrap, mistakes
from nlpmt.report.groups import Group
from nlpmt.report.trials import ScoredTrial
from nlpmt.run_files import predictions_file
from nlpmt.runs import example_stats
from nlpmt.runs.example_stats import ExampleStats
from nlpmt.runs.reader import UnreadableFile

_EXAMPLE_FIELDS = ("idx", "label", "text", "text_b", "choices", "group")
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)
"""What lines raise that do not have the shape of their kind."""


class Unusable(Exception):
    """The predictions give no interval. The message says why."""


def read_predictions(trial: ScoredTrial) -> Sequence[Line]:
    name = predictions_file(trial.task, trial.split)
    try:
        lines = trial.run.folder.predictions(trial.task, trial.split)
    except UnreadableFile as error:
        raise Unusable(error.brief) from None
    if len(lines) != trial.examples or not lines:
        raise Unusable(f"{name} has {len(lines):,} lines for {trial.examples:,} examples")
    return lines


@dataclass
class Evidence:
    """Of one group."""

    problem: str | None = None
    """Why the predictions can give no interval."""
    examples: int | None = None
    """The same number for groups that scored the same examples."""
    units: int = 0
    resampled: bootstrap.Resampled | None = None
    confusion: mistakes.Confusion | None = None
    errors: list[mistakes.Mistake] = field(default_factory=list)
    error_is_confidence: bool = True
    higher_is_better: bool | None = None
    """The direction of the metric, where the runs have stored it."""


def gather(groups: Sequence[Group], metric: str, compared: Collection[Group]) -> dict[Group, Evidence]:
    known: list[Any] = []
    found = {group: Evidence() for group in groups}
    statistics = {group: _examine(group, metric, found[group], known) for group in groups}
    for examples in range(len(known)):
        alike = [g for g in groups if g in compared and statistics[g] and found[g].examples == examples]
        resamples = iter(bootstrap.resample([run for group in alike for run in statistics[group]]) if alike else ())
        for group in alike:
            own = np.array([next(resamples) for _ in group.trials])
            found[group].resampled = bootstrap.Resampled(np.array(group.values(metric)), own)
    return found


def _examine(group: Group, metric: str, evidence: Evidence, known: list[Any]) -> list[Statistics]:
    trial, seeds, checked = group.trials[0], [], []
    try:
        for trial in group.trials:
            lines = read_predictions(trial)
            examples = [[line.get(key) for line in lines] for key in _EXAMPLE_FIELDS]
            if evidence.examples is None:
                known += [] if examples in known else [examples]
                evidence.examples = known.index(examples)
            elif examples != known[evidence.examples]:
                raise Unusable(f"its examples are not those of {group.trials[0].run.name}")
            seeds.append(stats := stats_of(trial, metric, lines))
            if found := stats.statistics.get(metric):
                value, stored = found.value(), trial.metrics[metric]
                if not math.isclose(value, stored, rel_tol=1e-6, abs_tol=1e-7):
                    raise Unusable(f"its predictions give {metric} = {value:.6g}, and results.json has {stored:.6g}")
                checked.append(found)
    except Unusable as error:
        evidence.problem = f"{trial.run.name}: {error}"
        return []
    except MALFORMED:
        evidence.problem = f"the predictions do not have the fields of a {trial.scored_with['kind']} task"
        return []
    evidence.confusion, evidence.errors = mistakes.confusion(seeds), mistakes.worst_mistakes(seeds, examples[0])
    evidence.error_is_confidence, evidence.units = stats.error_is_confidence, max(stats.units) + 1
    evidence.higher_is_better = stats.higher_is_better.get(metric)
    if len(checked) < len(seeds):
        evidence.problem = f"{metric} has no per-example statistics"
        return []
    return [found.summed_by(np.array(stats.units), evidence.units) for found in checked]


def stats_of(trial: ScoredTrial, metric: str, lines: Sequence[Line]) -> ExampleStats:
    """Those that the run stored. What it did not store, its prediction lines may give."""
    kind, predictions = trial.scored_with["kind"], trial.run.folder.path / predictions_file(trial.task, trial.split)
    if (stored := example_stats.load(predictions, metric)) is None:
        return stats_from_lines(kind, metric, lines)
    if not stored.statistics:  # a plugin may keep a usual metric outside its tally
        with suppress(*MALFORMED):
            stored.statistics = stats_from_lines(kind, metric, lines).statistics
    return stored


def stats_from_lines(kind: str, metric: str, lines: Sequence[Line]) -> ExampleStats:
    section, read = READERS.get(kind, (ReportSection(), lambda lines: ({}, {})))
    stats, (tally, metrics) = example_stats.apply_section(section, lines), read(lines)
    if metric in metrics and (statistics := metrics[metric].statistics):
        stats.statistics[metric] = statistics(tally)
    return stats
