"""The check and the overview of a label that is a number."""

import math
from collections.abc import Iterable

import numpy as np

from nlpmt.data import Example
from nlpmt.tasks.missing import markers_of, remedy_for
from nlpmt.tasks.overview import Overview, Splits

_NOT_MEASURED = (-1, -9, -99, -100, -999, -9999)


def check_number(example: Example) -> None:
    if example.label is not None:
        try:
            example.label = float(example.label)
        except (TypeError, ValueError):
            example.fail(f"the label {example.label!r} is not a number")
        if not math.isfinite(example.label):
            example.fail(f"the label {example.label} is not a finite number")


class NumberOverview(Overview):
    has_classes = False

    def counted(self, example: Example) -> Iterable[tuple[str, str]]:
        return [(f"{example.label:g}", example.where)] if example.label in _NOT_MEASURED else ()

    def facts(self, splits: Splits) -> Iterable[str]:
        for split, data in splits.items():
            if data.summary.labelled:
                values = data.column("labels")
                yield f"The {split} labels: from {values.min():g} to {values.max():g}, mean {values.mean():.4g}."

    def scoring_warnings(self, splits: Splits) -> Iterable[str]:
        for data in splits.values() if self.task.declaration and not markers_of(self.task.declaration) - {""} else ():
            values = np.unique(data.column("labels")) if data.summary.labelled else np.zeros(0)
            if (len(values) > 3 or (values % 1).any()) and values[0] in _NOT_MEASURED and values[1] >= 0:
                marker = f"{values[0]:g}"
                yield f"{data.summary.label_places[marker]}: {marker} is the only negative label. {remedy_for(marker)}"
