"""The `multilabel` kind: any number of labels for a text or a pair."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, Outputs
from nlpmt.data import Column, Example, Features, Record, Tokenizer
from nlpmt.errors import BadRow, ConfigError
from nlpmt.kinds.shared import sections
from nlpmt.kinds.shared.labelled import LabelledDeclaration, LabelledTask
from nlpmt.kinds.shared.sequence_export import sequence_form
from nlpmt.metrics import Metric
from nlpmt.metrics.sets import set_metrics
from nlpmt.model import Backbone, Encoded, Head, ScorerHead, SequenceScorer
from nlpmt.tasks import Declaration, as_tuple, gold, is_list, register_kind
from nlpmt.tasks.hf_export import ExportForm
from nlpmt.tasks.labels import distinct_labels, spelling
from nlpmt.tasks.texts import check_texts, encode_texts, with_labels

_DELIMITER = re.compile(r"[,;|]")
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class MultilabelHead(ScorerHead):
    """A sigmoid for each label. An example's loss is the mean over the labels."""

    reads_only_scorer = True
    weights: Tensor | None

    def __init__(self, scorer: nn.Module, weights: Sequence[float] | None) -> None:
        super().__init__(scorer)
        self.register_buffer("weights", None if weights is None else torch.tensor(weights).float(), persistent=False)

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        logits = self.scorer(encoded)
        if "labels" not in batch:
            return HeadOutput(0.0, 0.0, {"logits": logits})
        gold = batch["labels"].values.view_as(logits).float()
        total = nn.functional.binary_cross_entropy_with_logits(logits, gold, pos_weight=self.weights, reduction="sum")
        return HeadOutput(total / logits.shape[1], len(logits), {"logits": logits})


class MultilabelDeclaration(LabelledDeclaration):
    """The label is a list, a cell of delimited names, or a column of flags for each label."""

    usual_columns = {**Declaration.usual_columns, "label": ("labels", "label")}

    @property
    def _flags(self) -> tuple[Column, ...]:
        return columns if len(columns := as_tuple(self.label)) > 1 else ()

    @property
    def _names(self) -> tuple[str, ...]:
        return self.labels or tuple(map(str, self._flags))

    def check(self, task: str) -> None:
        if self._flags and len(self._names) != len(self._flags):
            raise ConfigError(f"tasks.{task}.labels needs one name for each of the {len(self._flags)} label columns.")

    def task_attributes(self) -> dict[str, Any]:
        return super().task_attributes() | ({"labels": self._names} if self._names else {})

    def complete(self, example: Example, record: Record) -> None:
        if self._flags:
            if any(gold(record, column) is not None for column in self._flags):
                columns = zip(self._names, self._flags, strict=True)
                example.label = [name for name, column in columns if _flag(record, column)]
        elif record.has(column := self.column(record, "label")):
            names = record.items(column) if is_list(record.value(column)) else self._split(record.text(column))
            example.label = [name for name in names if name is not None and str(name).strip()]

    def _split(self, cell: str) -> list[str]:
        return [cell] if cell.strip() in self._names else _DELIMITER.split(cell)


def _flag(record: Record, column: Column) -> bool:
    value = spelling(record.value(column))
    if value.casefold() in _FLAGS:
        return _FLAGS[value.casefold()]
    with suppress(BadRow):
        if (number := record.number(column)) in (0, 1):
            return bool(number)
    record.fail(f"column {column!r} holds {value!r}, but should be 1 or 0.")


@register_kind("multilabel")
class MultilabelTask(LabelledTask):
    """Examples have `text`, perhaps `text_b`, and a list of label names, which may be empty.

    `out["logits"]` is `[examples, labels]`, and `batch["labels"]` is `Ragged`, with a 0 or 1 for every label.
    """

    declared_with = MultilabelDeclaration
    report_section = sections.LabelSets()
    exportable = True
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
        read = count()  # advanced once for each example, as the survey streams through them
        found = super().survey(example for example, _ in zip(examples, read, strict=False))
        return found | {"example_count": next(read)}

    def class_weights(self) -> list[float] | None:
        """The weight of each label's positive examples. `balanced` gives them as much in all as the negative ones."""
        if self.options.head.class_weights != "balanced":
            return super().class_weights()
        total = self.example_count
        return [(total - own) / own if 0 < own < total else 1.0 for own in self.label_counts] or None

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        def flags(example: Example) -> list[int]:
            present = set(self.label_ids(example))
            return [int(position in present) for position in range(len(self.labels))]

        return with_labels(encode_texts(examples, tokenizer), examples, flags)

    def build_head(self, backbone: Backbone) -> Head:
        return MultilabelHead(SequenceScorer(backbone, self.options.head, len(self.labels)), self.class_weights())

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        return sequence_form(self, head, MultilabelHead, tokenizer, self.labels, "multi_label_classification")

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
