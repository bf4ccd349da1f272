"""Checks scores against their per-example statistics, and keeps what the intervals and the page need."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from nlpmt.kinds.shared.first_release import READERS
from nlpmt.metrics import Line, ReportSection
from nlpmt.metrics.sufficient_stats import Statistics
from nlpmt.report import bootstrap, mistakes
from nlpmt.report.groups import Group
from nlpmt.report.predictions import ScoredExamples, Unusable, examples_in, read_examples, read_predictions
from nlpmt.report.trials import ScoredTrial
from nlpmt.run_files import predictions_file
from nlpmt.runs import example_stats
from nlpmt.runs.example_stats import ExampleStats

MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)
"""What lines raise that do not have the shape of their kind."""


@dataclass
class Evidence:
    """Of one group."""

    problem: str | None = None
    """Why the predictions can give no interval."""
    examples: dict[int | None, int] = field(default_factory=dict)
    """For each of the group's example sets that could be read, its fingerprint."""
    units: list[int] = field(default_factory=list)
    """For each example set, the number of examples or groups to resample."""
    resampled: bootstrap.Resampled | None = None
    confusion: mistakes.Confusion | None = None
    confused_pairs: mistakes.ConfusedPairs | None = None
    errors: list[mistakes.Mistake] = field(default_factory=list)
    error_is_confidence: bool = True
    higher_is_better: bool | None = None
    """The direction of the metric, where the runs have stored it."""


class _Units(NamedTuple):
    """A run's statistics with a row for each example or group of examples, and the id of each row's first example."""

    statistics: Statistics
    ids: Sequence[object]


def gather(metrics: Mapping[Group, str], compared: Collection[Group]) -> dict[Group, Evidence]:
    """For the groups of one task, or of all the heads of one declaration."""
    found = {group: Evidence() for group in metrics}
    heads = len({group.task for group in metrics}) > 1
    alike: dict[tuple[int | None, int], dict[ScoredTrial, _Units]] = defaultdict(dict)
    for group, metric in metrics.items():
        units = _examine(group, metric, found[group])
        for trial in units if group in compared else ():
            alike[trial.example_set, 0 if heads else found[group].examples[trial.example_set]][trial] = units[trial]
    resamples = {trial: own for (fold, _), runs in alike.items() for trial, own in _resample(runs, fold).items()}
    for group, metric in metrics.items():
        if group.trials[0] in resamples and (seeds := group.by_seed()):
            scores = np.mean([[trial.metrics[metric] for trial in folds] for folds in seeds], axis=1)
            own = np.mean([[resamples[trial] for trial in folds] for folds in seeds], axis=1)
            found[group].resampled = bootstrap.Resampled(scores, own)
    return found


def _resample(runs: Mapping[ScoredTrial, _Units], fold: int | None) -> dict[ScoredTrial, np.ndarray]:
    statistics = _on_common_rows(list(runs.values()))
    scores = bootstrap.resample(statistics) if fold is None else bootstrap.resample_fold(statistics, fold)
    return dict(zip(runs, scores, strict=True))


def _on_common_rows(runs: Sequence[_Units]) -> list[Statistics]:
    """Heads with blank labels score different rows of one split, and a resample must draw a row for all of them."""
    if all(run.ids == runs[0].ids for run in runs):
        return [run.statistics for run in runs]
    places: dict[tuple[str, int], int] = {}
    rows = []
    for run in runs:
        seen: dict[str, Iterator[int]] = defaultdict(count)  # ids may repeat
        rows.append([places.setdefault((name, next(seen[name])), len(places)) for name in map(repr, run.ids)])
    return [run.statistics.summed_by(np.array(own), len(places)) for run, own in zip(runs, rows, strict=True)]


def _examine(group: Group, metric: str, evidence: Evidence) -> dict[ScoredTrial, _Units]:
    trial, checked, sets = group.trials[0], {}, []
    try:
        for name, trials in group.example_sets().items():
            runs = []
            for trial in trials:
                examples, stats = _read(trial, metric)
                if evidence.examples.setdefault(name, examples.fingerprint) != examples.fingerprint:
                    raise Unusable(f"its examples are not those of {trials[0].run.name}")
                runs.append(stats)
                if found := stats.statistics.get(metric):
                    _check(found.value(), trial, metric)
                    firsts = np.unique(units := np.array(stats.units), return_index=True)[1].tolist()
                    checked[trial] = _Units(found.summed_by(units, len(firsts)), [examples.ids[at] for at in firsts])
            sets.append((examples.ids, runs))
    except Unusable as error:
        evidence.problem = f"{trial.run.name}: {error}"
        return {}
    except MALFORMED:
        evidence.problem = f"the predictions do not have the fields of a {trial.scored_with['kind']} task"
        return {}
    every = [run for _, runs in sets for run in runs]
    evidence.confusion, evidence.confused_pairs = mistakes.confusion(every), mistakes.confused_pairs(every)
    evidence.errors, evidence.error_is_confidence = mistakes.worst_mistakes(sets), stats.error_is_confidence
    evidence.units = [max(runs[0].units) + 1 for _, runs in sets]
    evidence.higher_is_better = stats.higher_is_better.get(metric)
    if len(checked) < len(group.trials):
        evidence.problem = f"{metric} has no per-example statistics"
        return {}
    return checked


def _check(value: float, trial: ScoredTrial, metric: str) -> None:
    if not math.isclose(value, stored := trial.metrics[metric], rel_tol=1e-6, abs_tol=1e-7):
        raise Unusable(f"its predictions give {metric} = {value:.6g}, and results.json has {stored:.6g}")


def _read(trial: ScoredTrial, metric: str) -> tuple[ScoredExamples, ExampleStats]:
    """The statistics that the run stored. What it did not store, its prediction lines may give."""
    stats = example_stats.load(trial.run.folder.path / predictions_file(trial.task, trial.split), metric)
    if stats and stats.statistics:
        return read_examples(trial), stats
    kind, lines = trial.scored_with["kind"], read_predictions(trial)
    if stats is None:
        return examples_in(lines), stats_from_lines(kind, metric, lines, trial.positive_label)
    with suppress(*MALFORMED):  # a plugin may keep a usual metric outside its tally
        stats.statistics = stats_from_lines(kind, metric, lines, trial.positive_label).statistics
    return examples_in(lines), stats


def stats_from_lines(kind: str, metric: str, lines: Sequence[Line], positive: str | None = None) -> ExampleStats:
    section, read = READERS.get(kind, (ReportSection(), lambda lines: ({}, {})))
    stats = example_stats.apply_section(section, lines)
    if positive and "probabilities" in lines[0]:  # the readers take the second of two classes for the positive one
        classes = sorted(lines[0]["probabilities"], key=lambda name: name == positive)
        lines = [{**lines[0], "probabilities": classes}, *lines[1:]]
    tally, metrics = read(lines)
    if metric in metrics and (statistics := metrics[metric].statistics):
        stats.statistics[metric] = statistics(tally)
    return stats
