"""Draws a task's learning curves as SVG. The page adds the legend, so no run's name passes through matplotlib."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nlpmt.report.groups import Group
from nlpmt.report.study import Measure
from nlpmt.report.text import printable
from nlpmt.report.trials import ScoredTrial

Curve = dict[int, float]
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.edgecolor": "#c5cad1",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.useoffset": False,
    "grid.color": "#eceef1",
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **dict.fromkeys(("axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), "#5a6472"),
    "xtick.color": "#c5cad1",
    "ytick.left": False,
}


def learning_curves(colours: Mapping[Group, str], measure: Measure, salt: str) -> str | None:
    """None if no run validated twice. The groups are drawn in order, and `salt` makes the SVG's ids unique."""
    panels = list(dict.fromkeys([("val", measure.name), ("val", "loss"), ("train", "loss")]))
    histories = {group: list(map(_validations, group.trials)) for group in colours}
    if not any(len(history) > 1 for runs in histories.values() for history in runs):
        return None
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):  # about missing glyphs, which browsers have
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**_STYLE, "svg.hashsalt": salt})
        figure = Figure(figsize=(11, 2.7))
        figure.subplots_adjust(left=0.045, right=0.99, top=0.89, bottom=0.17, wspace=0.2)
        for axes, (side, metric) in zip(figure.subplots(1, len(panels)), panels, strict=True):
            for group, runs in histories.items():
                curves = [_curve(history, side, Measure(metric)) for history in runs]
                _draw(axes, curves, _mean_of_folds(curves) if group.folds else _mean(curves), colours[group])
            title = printable(measure.title if metric == measure.name else metric)
            axes.set(title=f"{'Validation' if side == 'val' else 'Training'} {title}", xlabel="step")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        stream = io.StringIO()
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = stream.getvalue()
    return svg[svg.index("<svg") :].replace('<g id="', f'<g id="{salt}-')


def _draw(axes: Axes, runs: Sequence[Curve], mean: Curve, colour: str) -> None:
    if len(runs) > 1:
        for curve in runs:
            marker = "." if len(curve) == 1 else ""
            axes.plot(list(curve), list(curve.values()), color=colour, alpha=0.25, linewidth=0.7, marker=marker)
    marker = "o" if len(mean) <= 12 else ""
    axes.plot(list(mean), list(mean.values()), color=colour, linewidth=1.7, marker=marker, markersize=3, zorder=3)


def _mean(runs: Sequence[Curve]) -> Curve:
    """It ends with the shortest run, or it would jump when the weak ones stop early."""
    return {step: fmean(curve[step] for curve in runs) for step in runs[0] if all(step in curve for curve in runs)}


def _mean_of_folds(runs: Sequence[Curve]) -> Curve:
    """Folds differ in size, so their epochs end at different steps. All are read at those of the shortest run."""
    if not all(runs):
        return {}
    steps = list(min(runs, key=max))
    means = np.mean([np.interp(steps, list(curve), list(curve.values())) for curve in runs], axis=0)
    return dict(zip(steps, means.tolist(), strict=True))


def _validations(trial: ScoredTrial) -> dict[int, dict]:
    """What the phase that trained the scored weights recorded of this task, by step."""
    weights = trial.training.weights
    return weights.run.folder.validations(weights.phase, trial.task) if weights else {}


def _curve(history: Mapping[int, dict], side: str, measure: Measure) -> Curve:
    curve = {}
    for step, entry in history.items():
        with suppress(KeyError, TypeError):
            if math.isfinite(value := entry[side]["metrics"][measure.name]):
                curve[step] = value * measure.scale
    return curve
