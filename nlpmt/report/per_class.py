"""Averages each class's precision, recall and F1 over the runs of a group."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from nlpmt.report.groups import Group

ROWS_SHOWN = 20


class ClassScore(NamedTuple):
    label: str
    precision: float
    recall: float
    f1: float
    support: int
    """Summed over the folds that scored different examples, and never over seeds."""
    runs: int
    """Those in whose gold or predictions the class occurs. The means are over these."""


def class_scores(group: Group) -> list[ClassScore]:
    entries, support = defaultdict(list), Counter[str]()
    for trials in group.example_sets().values():
        listed = [item for trial in trials for item in trial.per_class.items()]
        support.update({label: int(entry["support"]) for label, entry in listed})
        for label, entry in listed:
            entries[label].append(entry)
    scores = []
    for label, own in entries.items():
        precision, recall, f1 = (fmean([entry[name] for entry in own]) for name in ("precision", "recall", "f1"))
        scores.append(ClassScore(label, precision, recall, f1, support[label], len(own)))
    return scores


def worst_classes(scores: Sequence[ClassScore]) -> Sequence[ClassScore]:
    """All of them if they are few. Of classes with equal F1, the larger comes first."""
    if len(scores) <= ROWS_SHOWN:
        return scores
    return heapq.nsmallest(ROWS_SHOWN, scores, key=lambda score: (score.f1, -score.support))
