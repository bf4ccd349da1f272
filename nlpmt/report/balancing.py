"""Reads what a balancer recorded: the weight of each term, and the cosines between the terms' gradients."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from nlpmt.report.groups import TableRow
from nlpmt.report.parents import Weights
from nlpmt.run_files import METRICS
from nlpmt.runs.reader import UnreadableFile

Curve = dict[int, float]
"""By the step of each validation, the mean over the updates since the one before."""
Terms = tuple[str, ...]
"""One term for a weight, and two for a cosine."""


@dataclass(frozen=True, eq=False)
class BalancerRecord:
    """One balanced phase of a row's runs. Each entry has a curve for each run that recorded it."""

    label: str
    weights: Mapping[Terms, Sequence[Curve]]
    cosines: Mapping[Terms, Sequence[Curve]]


def over_training(curve: Curve) -> float:
    """Each value counts for the steps that it covers."""
    lengths = [step - before for before, step in zip([0, *curve], curve, strict=False)]
    return fmean(curve.values(), lengths if any(lengths) else None)


def balancings(rows: Sequence[TableRow]) -> list[BalancerRecord]:
    """Also of the phases that a row's runs started from."""
    found = []
    for row in rows:
        stages: dict[Terms, dict[Weights, None]] = defaultdict(dict)
        for training in (trial.training for group in row.groups.values() for trial in group.trials):
            for phase in filter(None, (*training.earlier, training.weights)):
                if (tasks := phase.run.tasks_in(phase.phase))[1:]:
                    stages[tasks][Weights(phase.run, phase.phase)] = None
        recorded = {tasks: curves for tasks, phases in stages.items() if (curves := _by_terms(list(phases)))}
        for tasks, curves in recorded.items():
            label = row.label + (f" ({' + '.join(tasks)})" if len(recorded) > 1 else "")
            weights, cosines = ({terms: own for terms, own in curves.items() if len(terms) == n} for n in (1, 2))
            found.append(BalancerRecord(label, weights, cosines))
    return found


def _by_terms(phases: Sequence[Weights]) -> dict[Terms, list[Curve]]:
    found = defaultdict(list)
    for phase in phases:
        for terms, curve in _read(phase).items():
            found[terms].append(dict(sorted(curve.items())))
    return dict(sorted(found.items()))


def _read(phase: Weights) -> dict[Terms, Curve]:
    curves: dict[Terms, Curve] = defaultdict(dict)
    try:
        lines = phase.run.folder.read_bytes(METRICS).splitlines()
    except UnreadableFile:
        return {}
    for text in (line for line in lines if b'"balancer"' in line):
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # a line that a crash cut short
            if (line := json.loads(text))["phase"] == phase.phase:
                step, record = int(line["step"]), line["balancer"]
                values: dict[Terms, float] = {(term,): value for term, value in record.get("weights", {}).items()}
                values |= {(a, b): value for a, own in record.get("cosines", {}).items() for b, value in own.items()}
                for terms, value in values.items():
                    if isinstance(value, int | float) and math.isfinite(value):
                        curves[terms][step] = value
    return curves
