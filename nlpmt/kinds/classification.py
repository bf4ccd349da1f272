"""The `classification` kind: one label for a text or a pair."""

from collections.abc import Sequence
from typing import Any

from nlpmt.batch import Batch, HeadOutput
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.kinds.shared.labelled import CrossEntropy, LabelledDeclaration, SingleLabelTask
from nlpmt.kinds.shared.sequence_export import problem_types, sequence_form
from nlpmt.model import Backbone, Encoded, Head, ScorerHead, SequenceScorer
from nlpmt.tasks import register_kind
from nlpmt.tasks.hf_export import ExportForm
from nlpmt.tasks.texts import check_texts, encode_texts, with_labels


class ClassificationHead(ScorerHead):
    reads_only_scorer = True

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        logits = self.scorer(encoded)
        loss_sum, count = self.loss(logits, batch.get("labels"))
        return HeadOutput(loss_sum, count, {"logits": logits})


@register_kind("classification")
class ClassificationTask(SingleLabelTask):
    """Examples have `text`, perhaps `text_b`, and a label name.

    `out["logits"]` is `[examples, labels]`, and `batch["labels"]` holds positions in `labels`.
    """

    declared_with = LabelledDeclaration
    exportable = True

    def check(self, example: Example, split: str) -> None:
        check_texts(example, split)
        self._check_label(example)

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        return with_labels(encode_texts(examples, tokenizer), examples, self._label_id)

    def build_head(self, backbone: Backbone) -> Head:
        scorer = SequenceScorer(backbone, self.options.head, len(self.labels))
        return ClassificationHead(scorer, CrossEntropy(self.class_weights()))

    def _fits_stock_head(self, config: Any) -> bool:
        return "single_label_classification" in problem_types(config)

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        return sequence_form(self, head, ClassificationHead, tokenizer, self.labels, "single_label_classification")
