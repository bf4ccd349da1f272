"""A whole task kind as a plugin: grades on a scale, with its own key, head, loss, metrics and report section.

The head gives each example one score and learns thresholds on it, so it knows that 4 is nearer to 5 than to 0.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

import nlpmt


@dataclass(frozen=True)
class GradeDeclaration(nlpmt.Declaration):
    grades: int = nlpmt.run_key(6, "How many grades there are, counted from 0.", low=2)

    shared_keys = ("text_b", "label", "decimal")  # with `decimal`, the label is read as a number


class OrdinalHead(nlpmt.Head):
    def __init__(self, width: int, grades: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)  # nlpmt keys its masks by example
        self.score = nn.Linear(width, 1, bias=False)
        self.thresholds = nn.Parameter(torch.linspace(-grades, grades, grades - 1) if grades > 2 else torch.zeros(1))

    def forward(self, encoded: nlpmt.Encoded, batch: nlpmt.Batch) -> nlpmt.HeadOutput:
        above = self.score(self.dropout(encoded.pool("mean"))) - self.thresholds  # the log-odds of passing each
        outputs = {"above": above, "grade": (above > 0).sum(-1)}
        if "labels" not in batch:
            return nlpmt.HeadOutput(0.0, 0.0, outputs)
        passed = batch["labels"][:, None] > torch.arange(above.shape[1], device=above.device)
        loss_sum = nn.functional.binary_cross_entropy_with_logits(above, passed.float(), reduction="sum")
        return nlpmt.HeadOutput(loss_sum, len(above), outputs)  # a sum and its count, never a mean


class GradeSection(nlpmt.ReportSection):
    error_is_confidence = False

    def confusions(self, line: Mapping[str, Any]) -> Iterable[tuple[int, int]]:
        return [(line["label"], line["prediction"])]

    def error(self, line: Mapping[str, Any]) -> float:
        return abs(line["prediction"] - line["label"])


@nlpmt.register_kind("ordinal")
class OrdinalTask(nlpmt.Task):
    declared_with = GradeDeclaration
    report_section = GradeSection()
    metrics = ("distance", "within_one", "kappa")
    grades: int  # from the declaration

    def check(self, example: nlpmt.Example, split: str) -> None:
        if example.label is not None:
            if not 0 <= example.label <= self.grades - 1:
                example.fail(f"the grade {example.label:g} is not between 0 and {self.grades - 1}")
            example.label = round(example.label)

    def holdout_strata(self, example: nlpmt.Example) -> Iterable[str]:
        return [str(example.label)]

    def encode(self, examples: Sequence[nlpmt.Example], tokenizer: nlpmt.Tokenizer) -> list[nlpmt.Features]:
        features = []
        for example in examples:
            texts = [example.text] if example.text_b is None else [example.text, example.text_b]
            sequence, truncated = tokenizer.fit_and_join(*tokenizer.ids(texts))
            tensors = {} if example.label is None else {"labels": example.label}
            features.append(nlpmt.Features([sequence], tensors, truncated=truncated))
        return features

    @classmethod
    def head_keys(cls) -> list[str]:
        return ["dropout"]

    def build_head(self, backbone: nlpmt.Backbone) -> nlpmt.Head:
        return OrdinalHead(backbone.width, self.grades, self.options.head.dropout)

    def tally(self, out: nlpmt.Outputs, batch: nlpmt.Batch) -> dict[str, list[int]]:
        return {"gold": batch["labels"].tolist(), "predicted": out["grade"].tolist()}

    def available_metrics(self) -> dict[str, nlpmt.Metric]:
        def distances(tally: Mapping[str, list[int]]) -> np.ndarray:
            return np.abs(np.subtract(tally["gold"], tally["predicted"]))

        def moments(tally: Mapping[str, list[int]]) -> list[tuple[int, ...]]:
            return [(1, x, y, x * x + y * y, x * y) for x, y in zip(tally["gold"], tally["predicted"], strict=True)]

        return {
            "distance": nlpmt.Metric.mean(distances, high=math.inf, higher_is_better=False),
            "within_one": nlpmt.Metric.mean(lambda tally: distances(tally) <= 1),
            "kappa": nlpmt.Metric.from_sums(moments, quadratic_kappa, low=-1),
        }

    def predict(self, out: nlpmt.Outputs, batch: nlpmt.Batch) -> list[dict[str, Any]]:
        rows = zip(out["grade"].tolist(), out["above"].sigmoid().tolist(), strict=True)
        return [{"prediction": grade, "above": chances} for grade, chances in rows]


def quadratic_kappa(sums: np.ndarray) -> float:
    """Cohen's kappa with quadratic weights: 1, less the squared error over that of predictions in random order."""
    count, gold, predicted, squares, products = sums
    by_chance = squares - 2 * gold * predicted / count
    return 1 - (squares - 2 * products) / by_chance if by_chance else 0.0
