"""The GLUE and SuperGLUE scores: a task's leaderboard metrics are averaged, and then the tasks. No diagnostics."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from nlpmt.report.groups import TableRow, mean_and_spread

BENCHMARKS: Mapping[str, Mapping[str, Sequence[str]]] = {
    "GLUE": {
        "cola": ["mcc"],
        "sst": ["accuracy"],
        "mrpc": ["f1", "accuracy"],
        "sts-b": ["pearsonr", "spearmanr"],
        "qqp": ["f1", "accuracy"],
        "mnli": ["accuracy_matched", "accuracy_mismatched"],
        "qnli": ["accuracy"],
        "rte": ["accuracy"],
        "wnli": ["accuracy"],
    },
    "SuperGLUE": {
        "boolq": ["accuracy"],
        "commitbank": ["f1", "accuracy"],
        "copa": ["accuracy"],
        "multirc": ["ans_f1", "em"],
        "record": ["f1", "em"],
        "rte-superglue": ["accuracy"],
        "wic": ["accuracy"],
        "winograd-coreference": ["acc"],
    },
}


def missing(benchmark: str, row: TableRow) -> list[str]:
    """The tasks, or else their metrics, that the row lacks."""
    lacking = []
    for task, metrics in BENCHMARKS[benchmark].items():
        if task not in row.groups:
            lacking.append(task)
        else:
            lacking += [f"{task}'s {metric}" for metric in metrics if metric not in row.groups[task].metrics()]
    return lacking


def average(benchmark: str, row: TableRow) -> tuple[float, float | None] | None:
    """The score and, where every task has the same seeds and folds, its spread over them."""
    if missing(benchmark, row):
        return None
    tasks = [
        {(t.seed, t.folds): fmean(t.metrics[metric] for metric in metrics) for t in row.groups[task].trials}
        for task, metrics in BENCHMARKS[benchmark].items()
    ]
    if all(scores.keys() == tasks[0].keys() for scores in tasks):
        return mean_and_spread([fmean(scores[run] for scores in tasks) for run in tasks[0]])
    return fmean(fmean(scores.values()) for scores in tasks), None
