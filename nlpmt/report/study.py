"""The `Study`: all the figures of a report, before they are written in any format."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nlpmt.errors import UserError, suggest
from nlpmt.metrics.classes import OF_ONE_CLASS
from nlpmt.report import averages, notes
from nlpmt.report.comparisons import Comparison, Pairs, chosen_pairs, compare, transfer_pairs, untrained_pairs
from nlpmt.report.evidence import Evidence, gather
from nlpmt.report.folds import FoldedData
from nlpmt.report.groups import Group, TableRow, arrange
from nlpmt.report.parents import Parents
from nlpmt.report.per_class import class_scores
from nlpmt.report.repeats import describe_repeat
from nlpmt.report.runs import LeftOut, find_runs
from nlpmt.report.trials import DIRECT, UNTRAINED, trials_of

_LOWER_IS_BETTER = ("loss", "mse", "mae", "perplexity")
_PROPORTIONS = {"accuracy", "acc", "precision", "recall", "f1", "mcc", "em", "avg", "corr", "pearsonr", "spearmanr"}
_PROPORTIONS |= {"accuracy_matched", "accuracy_mismatched", "gender_parity"}


@dataclass(frozen=True)
class Measure:
    """A metric, and how to show it: one that is at most 1 as a percentage."""

    name: str
    higher_is_better: bool = True
    positive: tuple[str, ...] = ()
    """The class that it is the score of; several, if the settings differ in that."""

    @property
    def scale(self) -> int:
        return 100 if self.name in _PROPORTIONS or self.name.endswith(("_f1", "_mcc")) else 1

    def text(self, value: float, sign: str = "") -> str:
        return f"{value * self.scale:{sign}.{1 if self.scale == 100 else 3}f}"

    @property
    def title(self) -> str:
        return f"{self.name} of {' or '.join(self.positive)}" if self.positive else self.name

    def __str__(self) -> str:
        return self.title if self.higher_is_better else f"{self.title}, lower is better"


class Study:
    def __init__(
        self, root: Path, baseline: str | None = None, split: str = "val", metrics: Mapping[str, str] | None = None
    ) -> None:
        self.title, self.split = root.resolve().name, split
        runs, self.left_out = find_runs(root)
        self.run_count, parents, data = len(runs) + len(self.left_out), Parents(runs), FoldedData(runs)
        trials = {run: list(trials_of(run, split, parents, data)) for run in runs}
        self.rows: list[TableRow] = arrange(trial for own in trials.values() for trial in own)
        self.groups: dict[str, list[Group]] = {}
        for row in self.rows:
            for task, group in row.groups.items():
                self.groups.setdefault(task, []).append(group)
        self.all_groups = [group for groups in self.groups.values() for group in groups]
        self.has_folds = any(group.folds for group in self.all_groups)
        self.classes = {group: scores for group in self.all_groups if (scores := class_scores(group))}
        self.measures = self._measures(metrics or {})
        self.left_out += [LeftOut(run.name, "unscored", f"It has no {split} score.") for run in runs if not trials[run]]
        self.left_out += self._repeats()
        self.left_out.sort(key=lambda run: run.name)

        transfer = transfer_pairs(self.rows)
        chosen = transfer if baseline is None else chosen_pairs(baseline, self.rows, self.left_out)
        self.baseline = DIRECT if baseline is None else baseline
        if baseline is None and not any(transfer.values()) and (against_untrained := untrained_pairs(self.rows)):
            chosen, self.baseline = against_untrained, UNTRAINED
        compared = {group for pair in (*transfer.items(), *chosen.items()) if pair[1] for group in pair if group}
        self.evidence: dict[Group, Evidence] = {}
        for task, groups in self.groups.items():
            self.evidence |= gather(groups, self.measures[task].name, compared)
            if stored := [way for group in groups if (way := self.evidence[group].higher_is_better) is not None]:
                self.measures[task] = replace(self.measures[task], higher_is_better=stored[0])
        self.transfer, self.comparisons = self._compare(transfer), self._compare(chosen)

    def best(self, task: str) -> Group:
        measure = self.measures[task]
        means = {group: sum(group.values(measure.name)) / len(group.trials) for group in self.groups[task]}
        return (max if measure.higher_is_better else min)(means, key=means.__getitem__)

    def notes(self) -> list[str]:
        """What a reader should know before trusting a figure."""
        found = [f"{g.task}, {g.label}: {note}." for g in self.all_groups for note in self._about(g)]
        for task, groups in self.groups.items():
            found += notes.about_task(groups, self.measures[task].name)
        for benchmark, tasks in averages.BENCHMARKS.items():
            for row in self.rows:
                if 0 < len(lacking := averages.missing(benchmark, row)) < len(tasks) / 2:
                    found.append(f"{row.label}: no {benchmark} average without {', '.join(lacking)}.")
        return found

    def _about(self, group: Group) -> Iterator[str]:
        evidence, comparison = self.evidence[group], self.comparisons.get(group) or self.transfer.get(group)
        if comparison and comparison.reason:
            yield f"no interval, because {comparison.reason}"
        if evidence.problem and not (comparison and comparison.reason == evidence.problem):
            yield f"the score was not checked, because {evidence.problem}"
        if self.measures[group.task].positive[1:] and (label := group.positive_label):
            yield f"its positive class is {label}"
        yield from notes.about_training(group)

    def _measures(self, chosen: Mapping[str, str]) -> dict[str, Measure]:
        for task in chosen.keys() - self.groups.keys():
            raise UserError(f"--metric: no run has a {self.split} score for {task}. {suggest(task, self.groups)}")
        return {task: _measure(task, groups, chosen.get(task)) for task, groups in self.groups.items()}

    def _repeats(self) -> Iterator[LeftOut]:
        for repeat, counted in (pair for group in self.all_groups for pair in group.repeats):
            yield LeftOut(repeat.run.name, "repeat", describe_repeat(repeat, counted, self.measures[repeat.task].name))

    def _compare(self, pairs: Pairs) -> dict[Group, Comparison]:
        return {g: compare(g, baseline, self.measures[g.task].name, self.evidence) for g, baseline in pairs.items()}


def _measure(task: str, groups: Sequence[Group], chosen: str | None) -> Measure:
    """The metric that most runs selected their checkpoints by, among those that all of them report."""
    scored = [trial.scored_with for group in groups for trial in group.trials]
    common = [name for name in groups[0].metrics() if all(name in group.metrics() for group in groups)]
    if chosen and chosen not in common:
        raise UserError(f"--metric: not every run of {task} reports {chosen}. {suggest(chosen, common)}")
    votes = Counter(entry["val_metric"] for entry in scored)
    name = chosen or max(common, key=votes.__getitem__)
    directions = [entry["higher_is_better"] for entry in scored if entry["val_metric"] == name]
    labels = {group.positive_label for group in groups if name in OF_ONE_CLASS}
    positive = tuple(sorted(label for label in labels if label is not None))
    return Measure(name, directions[0] if directions else name not in _LOWER_IS_BETTER, positive)
