"""The `ReportSection`: what a report shows of a kind's predictions. It needs no torch."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

Line = Mapping[str, Any]
"""One line of a prediction file."""


class ReportSection:
    """Reads a task's prediction lines for the report. As it stands, it shows no confusion matrix and no errors.

    It runs when the task is scored, and the run folder keeps what it found, so a report needs no plugin.
    """

    error_is_confidence = True
    """`error` is the model's confidence in a wrong prediction. When off, it is a distance from the gold."""
    _by_rank = False  # predictions have another scale than the gold, so an error is the distance between their ranks

    def unit(self, line: Line) -> Hashable | None:
        """Examples with one unit are resampled together, since their scores depend on each other. None is alone."""
        return repr(line["group"]) if "group" in line else None

    def confusions(self, line: Line) -> Iterable[tuple[str | int, str | int]]:
        """The gold and the predicted class of each decision in the line, for the confusion matrix."""
        return ()

    def error(self, line: Line) -> float:
        """0 for a right prediction. The report lists the examples with the largest errors."""
        return 0.0

    def describe(self, line: Line) -> tuple[list[str], Any, Any]:
        """The texts, the gold and the prediction to show for an error."""
        return [line["text"], line.get("text_b", "")], line["label"], line["prediction"]
