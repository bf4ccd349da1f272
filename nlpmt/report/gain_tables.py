"""The tables that say whether other tasks helped: gains by setting and task, and their mean over the tasks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nlpmt.report.comparisons import Comparison
from nlpmt.report.groups import Group, differing, split
from nlpmt.report.labels import in_natural_order, settings_text
from nlpmt.report.mean_gain import MeanGain
from nlpmt.report.measures import Measure
from nlpmt.report.study import Study
from nlpmt.report.tables import INTERVAL, Cell, Figure, Table, difference_cells, evenly
from nlpmt.report.trials import DIGEST, JOINT, ROUTE

Gains = Mapping[str, Comparison]
"""By task."""


@dataclass(frozen=True)
class HeatMap:
    title: str
    caption: str
    rows: Sequence[tuple[str, Gains]]

    def parts(self) -> Iterator[tuple[Sequence[str], list[tuple[str, list[Comparison | None]]]]]:
        """A few tasks at a time, with the rows that have any of them."""
        for tasks in evenly(sorted({task for _, gains in self.rows for task in gains})):
            yield tasks, [(label, list(map(gains.get, tasks))) for label, gains in self.rows if gains.keys() & tasks]

    def tables(self, study: Study) -> Iterator[Table]:
        def cell(found: Comparison | None) -> Cell:
            if found is None or found.gain is None:
                return "n/a" if found else ""
            measure = study.measures[found.group.task]
            clear = found.verdict(measure.higher_is_better) in ("better", "worse")
            return Figure(measure.text(found.gain, "+"), best=clear)

        caption = f"{self.caption} A gain is bold where its {INTERVAL} excludes 0."
        for tasks, rows in self.parts():
            header, metrics = ["Setting", *tasks], ["", *(str(study.measures[task]) for task in tasks)]
            yield Table(self.title, caption, header, [[label, *map(cell, found)] for label, found in rows], metrics)


def transfer(study: Study) -> HeatMap:
    caption = "Against training on the target alone, with the same settings."
    return HeatMap("Gain from an intermediate task", caption, _by_row(study, study.transfer))


def joint(study: Study) -> HeatMap:
    """Pairs of tasks have a map of their own."""
    drawn = set(_pairs(study))
    rest = {group: found for group, found in study.joint.items() if group not in drawn}
    return HeatMap("Gain from joint training", "Each task against its single-task training.", _by_row(study, rest))


def pairs(study: Study) -> HeatMap:
    """A row for each partner, and for each setting in which one pair was run several times."""
    groups = _pairs(study)
    cells = split(groups, lambda group: (group.task, group.training.tasks)).values()
    keys = set().union(*(differing(group.settings for group in cell) for cell in cells)) - {ROUTE}
    keys -= {key.removeprefix(f"{JOINT} ") for key in keys if key.startswith(f"{JOINT} ")}
    keys = {key for key in keys if not key.endswith(DIGEST)} or keys

    def label(group: Group) -> str:
        partner = next(task for task in group.training.tasks if task != group.task)
        after = f" after {', then '.join(before)}" if (before := group.training.stages[:-1]) else ""
        parts = [part.removeprefix(f"{JOINT} ") for part in settings_text(group.settings, keys)]
        return ", ".join([f"with {partner}{after}", *parts])

    rows: dict[str, dict[str, Comparison]] = {}
    for (name, task), same in split(groups, lambda group: (label(group), group.task)).items():
        for group in same:
            rows.setdefault(f"{name} ({group.label})" if same[1:] else name, {})[task] = study.joint[group]
    caption = "The gain of the column's task from being trained with the row's, against its single-task training."
    return HeatMap("Which task helps which", caption, sorted(rows.items(), key=lambda row: in_natural_order(row[0])))


def _pairs(study: Study) -> list[Group]:
    """Empty unless two different pairs were run."""
    groups = [
        g for g in study.all_groups if g in study.joint and len(g.training.tasks) == 2 and g.task in g.training.tasks
    ]
    return groups if len({group.training.tasks for group in groups}) > 1 else []


def _by_row(study: Study, comparisons: Mapping[Group, Comparison]) -> list[tuple[str, Gains]]:
    rows = [(r.label, {task: comparisons[g] for task, g in r.groups.items() if g in comparisons}) for r in study.rows]
    return [(label, gains) for label, gains in rows if gains]


def joint_means(study: Study) -> Table:
    caption = f"{answer(study.joint_means)} {_definition('its single-task score')}"
    return _means("Does joint training help?", caption, study.joint_means)


def means(study: Study) -> Table:
    return _means(f"Mean relative gain against {study.baseline}", _definition("the baseline's score"), study.means)


def answer(means: Sequence[MeanGain]) -> str:
    """In one sentence, which holds no user's text."""
    words = {"better": "better", "worse": "worse", "unclear": "not clearly different"}
    counts = Counter(words.get(mean.verdict, "without a verdict") for mean in means)
    if len(means) == 1:
        return f"Against single-task training, joint training is {next(iter(counts))}."
    listed = ", ".join(f"{counts[word]} {word}" for word in (*words.values(), "without a verdict") if counts[word])
    return f"Of {len(means)} joint settings, against single-task training: {listed}."


def _definition(baseline: str) -> str:
    return (
        f"Δm is the mean over the tasks of each one's gain, in percent of {baseline}; above 0 is better, whichever way "
        f"a metric improves. Its {INTERVAL} is over examples and seeds, and not adjusted for multiple comparisons."
    )


def _means(title: str, caption: str, means: Sequence[MeanGain]) -> Table:
    rows: list[list[Cell]] = []
    for mean in means:
        tasks = Figure(str(len(mean.compared)), size=f"{len(mean.lacking)} left out" if mean.lacking else "")
        rows.append(
            [mean.row.label, tasks, *difference_cells(Measure("delta_m"), mean.value, mean.interval, mean.verdict)]
        )
    return Table(title, caption, ["Setting", "Tasks", "Δm, %", INTERVAL, "Verdict"], rows)
