"""Report sections for the usual shapes of prediction. They need no torch, so that a report can apply them itself."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from nlpmt.metrics import Line, ReportSection
from nlpmt.metrics.answers import best_scores

Description = tuple[list[str], Any, Any]


class Choices(ReportSection):
    """The prediction is a position among the line's `choices`."""

    def error(self, line: Line) -> float:
        return 0.0 if line["prediction"] == line["label"] else line["probabilities"][str(line["prediction"])]

    def describe(self, line: Line) -> Description:
        texts, gold, predicted = super().describe(line)
        return texts, line["choices"][gold], line["choices"][predicted]


class Labels(ReportSection):
    """The prediction is one label, for the texts and any `choices` or `spans` that go with them."""

    error = Choices.error

    def confusions(self, line: Line) -> Iterable[tuple[str, str]]:
        return [(line["label"], line["prediction"])]

    def describe(self, line: Line) -> Description:
        texts, gold, predicted = super().describe(line)
        spans = [texts[span[2] if span[2:] else 0][span[0] : span[1]] for span in line.get("spans", ())]
        return [*texts, " | ".join(spans), *line.get("choices", ())], gold, predicted


class LabelSets(ReportSection):
    def error(self, line: Line) -> float:
        wrong = set(line["label"]) ^ set(line["prediction"])
        shares = {name: line["probabilities"].get(name, float(name in line["prediction"])) for name in wrong}
        return max((abs((name in line["label"]) - share) for name, share in shares.items()), default=0.0)


class Numbers(ReportSection):
    error_is_confidence = False

    def error(self, line: Line) -> float:
        return abs(line["prediction"] - line["label"])


class RankedNumbers(ReportSection):
    error_is_confidence = False
    _by_rank = True


class Tags(ReportSection):
    """A sentence's error is that of its worst word."""

    def confusions(self, line: Line) -> Iterable[tuple[str, str]]:
        return (pair for pair in zip(line["label"], line["prediction"], strict=True) if pair[0] is not None)

    def error(self, line: Line) -> float:
        return max(self._word_errors(line), default=0.0)

    def describe(self, line: Line) -> Description:
        at = int(np.argmax(self._word_errors(line)))
        words = [f"[{word}]" if place == at else word for place, word in enumerate(line["text"])]
        return [" ".join(words[max(0, at - 20) :])], line["label"][at], line["prediction"][at]

    def _word_errors(self, line: Line) -> list[float]:
        words = zip(line["label"], line["prediction"], line["confidence"], strict=True)
        return [0.0 if gold in (predicted, None) else confidence for gold, predicted, confidence in words]


class Answers(ReportSection):
    """The prediction is an answer string. The questions on one passage are resampled together."""

    def unit(self, line: Line) -> Hashable:
        return line["text"]

    def error(self, line: Line) -> float:
        if line["prediction"] in line["label"] or best_scores(line["prediction"], line["label"], False)[1]:
            return 0.0
        return line["confidence"] if "confidence" in line else line["probabilities"][line["prediction"]]
