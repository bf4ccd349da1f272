"""The tables of what the balancers did, as means over the updates and then over the runs."""

from collections.abc import Sequence

from nlpmt.report.balancing import Curve, over_training
from nlpmt.report.groups import mean_and_spread
from nlpmt.report.study import Study
from nlpmt.report.tables import Cell, Figure, Table, evenly

_MEANS = "The mean over the updates ± its standard deviation over the runs."


def weights(study: Study) -> list[Table]:
    caption = f"What the balancer multiplied each task's loss or gradient by. {_MEANS}"
    tables = []
    for names in evenly(sorted({name for found in study.balancings for (name,) in found.weights})):
        rows = [[found.label, *(_cell(found.weights.get((name,))) for name in names)] for found in study.balancings]
        tables.append(Table("Balancers' weights", caption, ["Setting", *names], [row for row in rows if any(row[1:])]))
    return tables


def cosines(study: Study) -> list[Table]:
    caption = f"Between two tasks' gradients of the encoder, before they are balanced; below 0 they conflict. {_MEANS}"
    having = [found for found in study.balancings if found.cosines]
    tables = []
    for start in range(0, len(having), 4):
        part = having[start : start + 4]
        pairs = sorted({pair for found in part for pair in found.cosines})
        rows = [[*pair, *(_cell(found.cosines.get(pair), "+") for found in part)] for pair in pairs]
        tables.append(Table("Gradient cosines", caption, ["Task", "With", *(found.label for found in part)], rows))
    return tables


def _cell(runs: Sequence[Curve] | None, sign: str = "") -> Cell:
    if not runs:
        return ""
    mean, spread = mean_and_spread(list(map(over_training, runs)))
    return Figure(f"{mean:{sign}.3f}", "" if spread is None else f"{spread:.3f}")
