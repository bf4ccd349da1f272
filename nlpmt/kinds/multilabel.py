"""Any number of labels for a text or a pair."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, Outputs
from nlpmt.data.example import Example, Features
from nlpmt.data.tokenizer import Tokenizer
from nlpmt.kinds.labelled import LabelledTask
from nlpmt.kinds.texts import check_texts, encode_texts, with_labels
from nlpmt.metrics import Metric
from nlpmt.metrics.sets import set_metrics
from nlpmt.model.backbone import Backbone
from nlpmt.model.classifiers import SequenceHead, SequenceScorer
from nlpmt.model.encoded import Encoded
from nlpmt.model.head import Head
from nlpmt.tasks.labels import distinct_labels


class MultilabelHead(SequenceHead):
    """A sigmoid for each label. An example's loss is the mean over the labels."""

    weights: Tensor | None

    def __init__(self, scorer: nn.Module, weights: Sequence[float] | None) -> None:
        super().__init__()
        self.scorer = scorer
        self.register_buffer("weights", None if weights is None else torch.tensor(weights).float(), persistent=False)

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        logits = self.scorer(encoded)
        if "labels" not in batch:
            return HeadOutput(0.0, 0.0, {"logits": logits})
        gold = batch["labels"].values.view_as(logits).float()
        total = nn.functional.binary_cross_entropy_with_logits(logits, gold, pos_weight=self.weights, reduction="sum")
        return HeadOutput(total / logits.shape[1], len(logits), {"logits": logits})


class MultilabelTask(LabelledTask):
    """Examples have `text`, perhaps `text_b`, and a list of label names, which may be empty.

    `out["logits"]` is `[examples, labels]`, and `batch["labels"]` is `Ragged`, with a 0 or 1 for every label.
    """

    kind = "multilabel"
    metrics: Sequence[str] = ("micro_f1", "macro_f1", "em")
    example_count = 0
    """The number of training examples; counted along with the labels."""

    def labels_of(self, example: Example) -> Iterable[object]:
        return example.label

    def check(self, example: Example, split: str) -> None:
        check_texts(example, split)
        if example.label is None:
            return
        given = example.label
        if not isinstance(given, list | tuple | set | frozenset) or any(isinstance(x, list | dict) for x in given):
            example.fail(f"the label must be a list of names, not {given!r}")
        names = self.label_names(example)
        if len(names) > 2 and set(names) <= {"0", "1"}:
            example.fail(f"the label {given!r} is a row of flags; list the names of the labels that apply")
        example.label = sorted(set(names), key=self.labels.index) if self.labels else distinct_labels(Counter(names))

    def survey(self, examples: Iterable[Example]) -> dict[str, Any]:
        count = 0

        def counted() -> Iterator[Example]:
            nonlocal count
            for example in examples:
                count += 1
                yield example

        return super().survey(counted()) | {"example_count": count}

    def class_weights(self) -> list[float] | None:
        """The weight of each label's positive examples. `balanced` gives them as much in all as the negative ones."""
        if self.options.head.class_weights != "balanced":
            return super().class_weights()
        total = self.example_count
        return [(total - count) / count if 0 < count < total else 1.0 for count in self.label_counts] or None

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        def flags(example: Example) -> list[int]:
            present = set(self.label_ids(example))
            return [int(position in present) for position in range(len(self.labels))]

        return with_labels(encode_texts(examples, tokenizer), examples, flags)

    def build_head(self, backbone: Backbone) -> Head:
        return MultilabelHead(SequenceScorer(backbone, self.options.head, len(self.labels)), self.class_weights())

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        return {
            "gold": [set(_positive(row)) for row in batch["labels"].tolist()],
            "predicted": [set(_positive(row)) for row in out["logits"].tolist()],
        }

    def available_metrics(self) -> Mapping[str, Metric]:
        return set_metrics(len(self.labels))

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        return [
            {"prediction": [self.labels[i] for i in _positive(row)], "probabilities": self.named(shares)}
            for row, shares in zip(out["logits"].tolist(), out["logits"].sigmoid().tolist(), strict=True)
        ]


def _positive(values: Sequence[float]) -> list[int]:
    return [position for position, value in enumerate(values) if value > 0]
