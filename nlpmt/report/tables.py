"""Builds the report's tables, for any output format."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpmt.report import averages
from nlpmt.report.bootstrap import LEVEL
from nlpmt.report.comparisons import Comparison
from nlpmt.report.folds import fold_text
from nlpmt.report.groups import Group, TableRow, mean_and_spread, shown
from nlpmt.report.per_class import worst_classes
from nlpmt.report.study import Measure, Study
from nlpmt.report.text import seed_text, shortened
from nlpmt.report.trials import ROUTE

INTERVAL = f"{LEVEL:.0%} interval"
_TASKS_IN_A_TABLE = 7


@dataclass(frozen=True)
class Figure:
    """A cell that holds only formatted numbers and their count, and so no user's text."""

    text: str
    spread: str = ""
    size: str = ""
    """What the mean is over, where the caption does not say."""
    best: bool = False

    def __str__(self) -> str:
        return self.text + (self.spread and f" ± {self.spread}") + (self.size and f" ({self.size})")


Cell = str | Figure


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    subheader: Sequence[str] = ()

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Figure) for row in self.rows)


def figure(measure: Measure, mean: float, spread: float | None, size: str = "", best: bool = False) -> Figure:
    return Figure(measure.text(mean), "" if spread is None else measure.text(spread), size, best)


def evenly(tasks: Sequence[str]) -> list[Sequence[str]]:
    """Split the tasks into equal parts, each few enough for a table on a printed page."""
    parts = -(-len(tasks) // _TASKS_IN_A_TABLE)
    return [tasks[len(tasks) * part // parts : len(tasks) * (part + 1) // parts] for part in range(parts)]


def scores(study: Study) -> list[Table]:
    """Settings by tasks. Tasks that share no row, such as a grid's intermediate ones, go in separate tables."""
    blocks: list[set[str]] = []
    for row in study.rows:
        touched = [block for block in blocks if block & row.groups.keys()]
        blocks = [block for block in blocks if block not in touched] + [set(row.groups).union(*touched)]
    ordered = [[task for task in study.groups if task in block] for block in blocks]
    ordered.sort(key=lambda tasks: list(study.groups).index(tasks[0]))
    return [_scores(study, part) for tasks in ordered for part in evenly(tasks)]


def _scores(study: Study, tasks: Sequence[str]) -> Table:
    usual = max(study.all_groups, key=lambda group: len(group.trials))

    def cell(row: TableRow, task: str) -> Cell:
        if not (group := row.groups.get(task)):
            return ""
        measure, size = study.measures[task], group.size() if study.has_folds else str(group.seeds)
        top = measure.text(mean_and_spread(study.best(task).values(measure.name))[0])
        mean, spread = mean_and_spread(group.values(measure.name))
        best = len(study.groups[task]) > 1 and measure.text(mean) == top
        return figure(measure, mean, spread, "" if group.size() == usual.size() else size, best)

    caption = f"Mean ± standard deviation over {usual.size()}" if usual.trials[1:] else usual.size().replace("1", "One")
    models = {group.settings.get("input_module") for group in study.all_groups}
    caption += f" of {shown(*models)}" if len(models) == 1 and any(models) else ""
    caption += f", on the {study.split} split"
    if any(group.size() != usual.size() for group in study.all_groups):
        caption += f"; {'other counts' if study.has_folds else 'fewer seeds'} are given in brackets"
    return Table(
        "Scores",
        caption + ". Proportions and correlations are × 100. The best mean of a task is bold.",
        ["Setting", *tasks],
        [[row.label, *(cell(row, task) for task in tasks)] for row in study.rows if row.groups.keys() & set(tasks)],
        ["", *(str(study.measures[task]) for task in tasks)],
    )


def benchmarks(study: Study) -> Table:
    found = {name: [averages.average(name, row) for row in study.rows] for name in averages.BENCHMARKS}
    names = [name for name, values in found.items() if any(values)]
    rows: list[list[Cell]] = [
        [row.label, *(figure(Measure("avg"), *value) if value else "" for value in values)]
        for row, *values in zip(study.rows, *(found[name] for name in names), strict=True)
        if any(values)
    ]
    caption = f"On the {study.split} split, by the leaderboard's rule: the mean over tasks of their mean metric."
    return Table("Benchmark averages", caption, ["Setting", *names], rows)


def gain_cells(comparison: Comparison, measure: Measure) -> list[Cell]:
    """The difference, its interval and the verdict."""
    span = comparison.interval
    return [
        "" if comparison.gain is None else Figure(measure.text(comparison.gain, "+")),
        Figure(f"[{measure.text(span.low, '+')}, {measure.text(span.high, '+')}]") if span else "",
        comparison.verdict(measure.higher_is_better),
    ]


def transfer_targets(study: Study) -> list[Sequence[str]]:
    return evenly([task for task in study.groups if any(group.task == task for group in study.transfer)])


def gains(study: Study, targets: Sequence[str]) -> list[tuple[str, list[Comparison | None]]]:
    """For each setting that transfers to any of the targets, its label and its gain on each."""
    rows = [
        (row.label, [study.transfer.get(row.groups[task]) if task in row.groups else None for task in targets])
        for row in study.rows
    ]
    return [(label, found) for label, found in rows if any(found)]


def transfer(study: Study) -> list[Table]:
    """Intermediate tasks by targets."""

    def cell(found: Comparison | None) -> Cell:
        if found is None or found.gain is None:
            return "n/a" if found else ""
        measure = study.measures[found.group.task]
        clear = found.verdict(measure.higher_is_better) in ("better", "worse")
        return Figure(measure.text(found.gain, "+"), best=clear)

    caption = f"Against single-task training with the same settings. A gain is bold where its {INTERVAL} excludes 0."
    parts = []
    for tasks in transfer_targets(study):
        rows: list[list[Cell]] = [[label, *map(cell, found)] for label, found in gains(study, tasks)]
        header, metrics = ["Setting", *tasks], ["", *(str(study.measures[task]) for task in tasks)]
        parts.append(Table("Gain from an intermediate task", caption, header, rows, metrics))
    return parts


def ordered_comparisons(study: Study) -> list[Comparison]:
    return [study.comparisons[group] for group in study.all_groups if group in study.comparisons]


def comparisons(study: Study) -> Table:
    rows: list[list[Cell]] = []
    for found in ordered_comparisons(study):
        task, baseline = found.group.task, found.baseline.label if found.baseline else ""
        rows.append([task, found.group.label, baseline, *gain_cells(found, study.measures[task])])
    caption = (
        f"The difference in means, with a paired {INTERVAL} over examples and seeds. It is unclear if the interval "
        "holds 0. With one seed the interval covers the examples alone. Nothing is adjusted for multiple comparisons."
    )
    if study.has_folds:
        caption += " A seed's score is the mean over its folds."
    header = ["Task", "Setting", "Baseline", "Difference", INTERVAL, "Verdict"]
    return Table(f"Against the baseline: {study.baseline}", caption, header, rows)


def summary(study: Study) -> Table:
    """A line for each group, which suits a terminal however many tasks there are."""
    baselines = {comparison.baseline for comparison in study.comparisons.values()}
    counted = ["Folds", "Seeds", "Runs"] if study.has_folds else ["Seeds"]

    def line(group: Group, first: bool) -> list[Cell]:
        measure = study.measures[group.task]
        cells: list[Cell] = [group.task, str(measure)] if first else ["", ""]
        counts = {"Folds": group.folds, "Seeds": group.seeds, "Runs": len(group.trials)}
        cells += [group.label, *(Figure(str(counts[name] or "")) for name in counted)]
        cells.append(figure(measure, *mean_and_spread(group.values(measure.name))))
        if comparison := study.comparisons.get(group):
            return cells + gain_cells(comparison, measure)
        return cells + (["", "", "baseline" if group in baselines else ""] if study.comparisons else [])

    header = ["Task", "Metric", "Setting", *counted, "Mean ± SD"]
    header += ["Difference", INTERVAL, "Verdict"] if study.comparisons else []
    rows = [line(group, not place) for groups in study.groups.values() for place, group in enumerate(groups)]
    return Table(f"Scores on the {study.split} split", "", header, rows)


def differences(study: Study) -> Table:
    keys = study.rows[0].differences if study.rows else []

    def cell(row: TableRow, key: str) -> str:
        values = {task: shown(group.settings[key]) for task, group in row.groups.items() if key in group.settings}
        if len(set(values.values())) > 1:
            return ", ".join(f"{task}: {value}" for task, value in values.items())
        return next(iter(values.values()), "n/a")

    rows = [[row.label, *(cell(row, key) for key in keys)] for row in study.rows]
    if set(keys) <= {ROUTE} and all(cells == [label] * len(keys) for label, *cells in rows):
        rows = []  # the table would only repeat the labels
    caption = "Every other setting is the same for all runs of a task. A setting that a run does not have is n/a."
    return Table("Settings that differ", caption, ["Setting", *keys], rows)


def left_out(study: Study) -> Table:
    rows = [[run.name, run.state, shortened(run.reason, 300)] for run in study.left_out]
    return Table("Not counted", "No mean or interval includes these.", ["Run", "State", "Why"], rows)


def counted(study: Study) -> Table:
    rows: list[list[Cell]] = []
    for group in study.all_groups:
        measure = study.measures[group.task]
        for trial in group.trials:
            fold, score = [fold_text(trial.folds)] * study.has_folds, Figure(measure.text(trial.metrics[measure.name]))
            rows.append([trial.run.name, group.task, group.label, *fold, seed_text(trial.seed), score])
    header = ["Run", "Task", "Setting", *["Fold"] * study.has_folds, "Seed", "Score"]
    return Table("Runs", "Each score behind the means.", header, rows)


def classes(study: Study, group: Group) -> Table:
    every, ratio = study.classes[group], Measure("f1").text
    listed, summed = worst_classes(every), len(group.example_sets()) > 1
    caption = f"Means over {group.size()}, × 100. " if group.trials[1:] else "Scores are × 100. "
    caption += "Support is the count in the gold" + (", summed over the folds." if summed else " of the split.")
    if partial := any(score.runs < len(group.trials) for score in listed):
        caption += " A class's means are over the runs that have it in their gold or predictions."
    if len(listed) < len(every):
        caption += f" These are the {len(listed)} of {len(every):,} with the lowest F1; report-classes.csv has all."
    rows: list[list[Cell]] = []
    for label, precision, recall, f1, support, runs in listed:
        numbers = [*map(ratio, (precision, recall, f1)), f"{support:,}", *[str(runs)] * partial]
        rows.append([shortened(label, 120), *map(Figure, numbers)])
    return Table(group.label, caption, ["Class", "Precision", "Recall", "F1", "Support", *["Runs"] * partial], rows)
