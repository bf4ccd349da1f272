"""One label for a text or a pair."""

from collections.abc import Sequence

from torch import nn

from nlpmt.batch import Batch, HeadOutput
from nlpmt.data.example import Example, Features
from nlpmt.data.tokenizer import Tokenizer
from nlpmt.kinds.labelled import CrossEntropy, SingleLabelTask
from nlpmt.kinds.texts import check_texts, encode_texts, with_labels
from nlpmt.model.backbone import Backbone
from nlpmt.model.classifiers import SequenceHead, SequenceScorer
from nlpmt.model.encoded import Encoded
from nlpmt.model.head import Head


class ClassificationHead(SequenceHead):
    def __init__(self, scorer: nn.Module, loss: nn.Module) -> None:
        super().__init__()
        self.scorer, self.loss = scorer, loss

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        logits = self.scorer(encoded)
        loss_sum, count = self.loss(logits, batch.get("labels"))
        return HeadOutput(loss_sum, count, {"logits": logits})


class ClassificationTask(SingleLabelTask):
    """Examples have `text`, perhaps `text_b`, and a label name.

    `out["logits"]` is `[examples, labels]`, and `batch["labels"]` holds positions in `labels`.
    """

    kind = "classification"

    def check(self, example: Example, split: str) -> None:
        check_texts(example, split)
        self._check_label(example)

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        return with_labels(encode_texts(examples, tokenizer), examples, self._label_id)

    def build_head(self, backbone: Backbone) -> Head:
        scorer = SequenceScorer(backbone, self.options.head, len(self.labels))
        return ClassificationHead(scorer, CrossEntropy(self.class_weights()))
