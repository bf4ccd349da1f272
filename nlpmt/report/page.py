"""report.html: one file, with no script and nothing to fetch."""

from dataclasses import dataclass
from statistics import fmean

import jinja2
from markupsafe import Markup

from nlpmt.report import tables, text
from nlpmt.report.comparisons import Comparison
from nlpmt.report.curves import learning_curves
from nlpmt.report.groups import Group
from nlpmt.report.study import Study
from nlpmt.version import __version__

_COLOURS = ("#44505f", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b4fb3")
_GREY = "#c9ced6"


@dataclass(frozen=True)
class _TaskSection:
    task: str
    examples: str
    colours: dict[Group, str]
    curves: Markup | None


def render(study: Study) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nlpmt.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else text.printable(value),
    )
    environment.filters.update(shortened=text.shortened, evidence=study.evidence.get)
    return environment.get_template("report.html").render(
        study=study,
        tables=tables,
        plural=text.plural,
        version=__version__,
        scores=tables.scores(study),
        targets=tables.transfer_targets(study),
        shade=lambda comparison: _shade(study, comparison),
        bar=lambda comparison: _bar(study, comparison),
        sections=[_section(study, task, number) for number, task in enumerate(study.groups)],
    )


def _section(study: Study, task: str, number: int) -> _TaskSection:
    """A row keeps its colour throughout. With more rows than colours, a task's baseline and best groups get them."""
    groups, measure = study.groups[task], study.measures[task]
    if len(study.rows) <= len(_COLOURS):
        coloured = {row.groups.get(task): colour for row, colour in zip(study.rows, _COLOURS, strict=False)}
    else:
        ranked = sorted(groups, key=lambda group: fmean(group.values(measure.name)), reverse=measure.higher_is_better)
        baselines = {comparison.baseline for comparison in study.comparisons.values()} & set(groups)
        ranked.sort(key=lambda group: baselines != {group})
        coloured = dict(zip([group for group in groups if group in ranked[: len(_COLOURS)]], _COLOURS, strict=False))
    colours = {group: coloured[group] for group in groups if group in coloured}
    svg = learning_curves({group: _GREY for group in groups if group not in colours} | colours, measure, f"t{number}")
    return _TaskSection(task, _examples(study, task), colours, Markup(svg) if svg else None)


def _examples(study: Study, task: str) -> str:
    group = max(study.groups[task], key=lambda group: len(group.example_sets()))
    folds = len(group.example_sets())
    return f"{group.examples():,} {study.split} examples" + (f" in {folds} folds" if folds > 1 else "")


def _shade(study: Study, comparison: Comparison) -> str:
    """Blue for better and orange for worse. Percentages share a scale, which a gain below 2 points does not fill."""
    task = comparison.group.task
    measure = study.measures[task]
    if not comparison.gain:
        return "transparent"
    alike = [
        abs(other.gain or 0)
        for group, other in study.transfer.items()
        if group.task == task or measure.scale == study.measures[group.task].scale == 100
    ]
    depth = abs(comparison.gain) / max(*alike, 0.02 if measure.scale == 100 else 0.0)
    colour = "0, 114, 178" if (comparison.gain > 0) == measure.higher_is_better else "213, 94, 0"
    return f"rgba({colour}, {0.5 * depth:.2f})"


def _bar(study: Study, comparison: Comparison) -> tuple[float, ...] | None:
    """The interval's ends and its middle, in percent of a scale that has 0 at its centre and is shared by a task."""
    spans = [c.interval for group, c in study.comparisons.items() if group.task == comparison.group.task and c.interval]
    if not (span := comparison.interval):
        return None
    reach = max(max(-other.low, other.high) for other in spans) or 1.0
    return tuple(round(50 + 46 * value / reach, 1) for value in (span.low, (span.low + span.high) / 2, span.high))
