"""Reads one task's prediction files, once each, and keeps what the intervals and the page need of them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nlpmt.report import bootstrap, mistakes
from nlpmt.report.groups import Group
from nlpmt.report.predictions import MALFORMED, Line, Unusable, read_predictions
from nlpmt.report.sufficient_stats import Terms, terms_of, units_of
from nlpmt.report.trials import ScoredTrial

_DEFINE_AN_EXAMPLE = ("idx", "label", "text", "text_b", "choices", "group")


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


def gather(groups: Sequence[Group], metric: str, compared: Collection[Group]) -> dict[Group, Evidence]:
    known: list[Any] = []
    found = {group: Evidence() for group in groups}
    terms = {group: _examine(group, metric, found[group], known) for group in groups}
    for examples in range(len(known)):
        alike = [group for group in groups if group in compared and terms[group] and found[group].examples == examples]
        resamples = iter(bootstrap.resample([run for group in alike for run in terms[group]]) if alike else ())
        for group in alike:
            own = np.array([next(resamples) for _ in group.trials])
            found[group].resampled = bootstrap.Resampled(np.array(group.values(metric)), own)
    return found


def _examine(group: Group, metric: str, evidence: Evidence, known: list[Any]) -> list[Terms]:
    trial = group.trials[0]
    kind, seeds, terms = trial.scored_with["kind"], [], []
    try:
        for trial in group.trials:
            seeds.append(lines := read_predictions(trial))
            examples = [[line.get(key) for line in lines] for key in _DEFINE_AN_EXAMPLE]
            if evidence.examples is None:
                known += [] if examples in known else [examples]
                evidence.examples = known.index(examples)
            elif examples != known[evidence.examples]:
                raise Unusable(f"its examples are not those of {group.trials[0].run.name}")
        evidence.confusion, evidence.errors = mistakes.confusion(kind, seeds), mistakes.worst_mistakes(kind, seeds)
        units = units_of(kind, seeds[0])
        evidence.units = int(units.max()) + 1
        for trial, lines in zip(group.trials, seeds, strict=True):
            if (checked := _checked_terms(trial, metric, lines)) is None:
                evidence.problem = f"{metric} cannot be computed from a prediction file"
                return []
            terms.append(checked.by_unit(units))
        return terms
    except Unusable as error:
        evidence.problem = f"{trial.run.name}: {error}"
    except MALFORMED:
        evidence.problem = f"the predictions do not have the fields of a {kind} task"
    evidence.confusion, evidence.errors = None, []
    return []


def _checked_terms(trial: ScoredTrial, metric: str, lines: Sequence[Line]) -> Terms | None:
    terms, stored = terms_of(trial.scored_with["kind"], metric, lines), trial.metrics[metric]
    if terms and not math.isclose(value := terms.value(), stored, rel_tol=1e-6, abs_tol=1e-7):
        raise Unusable(f"its predictions give {metric} = {value:.6g}, and results.json has {stored:.6g}")
    return terms
