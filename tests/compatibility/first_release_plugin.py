"""A worked plugin: grades from 0 to 5, with a head, a loss and metrics of its own.

The head gives each pair one score and learns five thresholds on it, so it knows that 4 is nearer to 5 than to 0.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

import nlpmt

GRADES = 6


class OrdinalHead(nlpmt.Head):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0.1)  # nlpmt keys its masks by example
        self.score = nn.Linear(width, 1, bias=False)
        self.thresholds = nn.Parameter(torch.linspace(-6, 6, GRADES - 1))

    def forward(self, encoded: nlpmt.Encoded, batch: nlpmt.Batch) -> nlpmt.HeadOutput:
        above = self.score(self.dropout(encoded.pool("mean"))) - self.thresholds  # the log-odds of passing each
        outputs = {"above": above}
        if "labels" not in batch:
            return nlpmt.HeadOutput(0.0, 0.0, outputs)
        passed = batch["labels"][:, None] > torch.arange(GRADES - 1, device=above.device)
        loss_sum = nn.functional.binary_cross_entropy_with_logits(above, passed.float(), reduction="sum")
        return nlpmt.HeadOutput(loss_sum, len(above), outputs)  # a sum and its count, never a mean


@nlpmt.register_task("graded")
class Graded(nlpmt.Task):
    kind = "ordinal"
    val_metric = "distance"
    lower_is_better = ("distance",)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.distances: list[int] = []

    def examples(self, split: str) -> Iterator[nlpmt.Example]:
        for row in nlpmt.read_records(self.data_dir / "similarity" / f"{split}.tsv"):
            grade = round(row.number("score"))
            yield nlpmt.Example(text=row.text("a"), text_b=row.text("b"), label=grade, where=row.where)

    def encode(self, examples: Sequence[nlpmt.Example], tokenizer: nlpmt.Tokenizer) -> list[nlpmt.Features]:
        features = []
        for example in examples:
            sequence, truncated = tokenizer.fit_and_join(*tokenizer.ids([example.text, example.text_b or ""]))
            tensors = {} if example.label is None else {"labels": example.label}
            features.append(nlpmt.Features([sequence], tensors, truncated=truncated))
        return features

    def build_head(self, backbone: nlpmt.Backbone) -> nlpmt.Head:
        return OrdinalHead(backbone.width)

    def update_metrics(self, out: nlpmt.Outputs, batch: nlpmt.Batch) -> None:
        self.distances += (grades(out) - batch["labels"]).abs().tolist()

    def get_metrics(self, reset: bool = False) -> dict[str, float]:
        seen = self.distances
        if reset:
            self.distances = []
        if not seen:
            return {}
        return {"distance": sum(seen) / len(seen), "within_one": sum(gap <= 1 for gap in seen) / len(seen)}

    def predict(self, out: nlpmt.Outputs, batch: nlpmt.Batch) -> list[dict[str, Any]]:
        chances = out["above"].sigmoid().tolist()
        return [{"prediction": grade, "above": row} for grade, row in zip(grades(out).tolist(), chances, strict=True)]


def grades(out: nlpmt.Outputs) -> torch.Tensor:
    return (out["above"] > 0).sum(-1)
