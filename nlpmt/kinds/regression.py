"""The `regression` kind: one number for a text or a pair."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from nlpmt.batch import Batch, HeadOutput, Outputs
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.data.dataset import Dataset
from nlpmt.kinds.shared import sections
from nlpmt.kinds.shared.numbers import NumberOverview, check_number
from nlpmt.kinds.shared.sequence_export import problem_types, sequence_form
from nlpmt.metrics import Metric
from nlpmt.metrics.numbers import REGRESSION_METRICS
from nlpmt.model import SEQUENCE_KEYS, Backbone, Encoded, Head, ScorerHead, SequenceScorer
from nlpmt.tasks import Declaration, Task, register_kind
from nlpmt.tasks.hf_export import ExportForm
from nlpmt.tasks.overview import Constant
from nlpmt.tasks.texts import check_texts, encode_texts, with_labels

_REACH = 20  # a new head reads vectors of about unit size, and fine-tuning moves its weights only a little


class RegressionHead(ScorerHead):
    reads_only_scorer = True

    def __init__(self, scorer: nn.Module, scale: float) -> None:
        super().__init__(scorer)
        self.scale = scale

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        values = self.scorer(encoded)
        outputs = {"logits": values * self.scale}
        if "labels" not in batch:
            return HeadOutput(0.0, 0.0, outputs)
        return HeadOutput((values[:, 0] - batch["labels"] / self.scale).square().sum(), len(values), outputs)


class RegressionDeclaration(Declaration):
    shared_keys = ("text_b", "label", "decimal")
    usual_columns = {**Declaration.usual_columns, "label": ("label", "score")}


class RegressionOverview(NumberOverview):
    def constants(self, train: Dataset) -> Iterable[Constant]:
        mean = float(train.column("labels").mean())
        yield f"the mean, {mean:.4g}", mean

    def constant_outputs(self, prediction: float, batch: Batch) -> Outputs:
        return {"logits": torch.full((len(batch["idx"]), 1), prediction)}


@register_kind("regression")
class RegressionTask(Task):
    """Examples have `text`, perhaps `text_b`, and a number. The loss is the squared error.

    `out["logits"]` is `[examples, 1]`; it and `batch["labels"]` are on the scale of the data. The head learns the
    label divided by `label_scale`, which is a config key: a head of your own finds it in `self.options.head`.
    """

    declared_with = RegressionDeclaration
    report_section = sections.Numbers()
    exportable = True
    _overview = RegressionOverview
    _yields_name = False
    metrics: Sequence[str] = ("corr", "pearsonr", "spearmanr")

    def check(self, example: Example, split: str) -> None:
        check_texts(example, split)
        check_number(example)

    def cautions(self, sample: Iterable[Example]) -> Iterable[str]:
        labels = [example.label for example in sample if isinstance(example.label, float)]  # a subclass may have others
        size, scale = math.hypot(*labels) / math.sqrt(len(labels) or 1), self.options.head.label_scale
        if 0 < size < math.inf and not 1 / _REACH <= size / scale <= _REACH:
            yield (
                f"the labels are about {size:.2g} in size and label_scale is {scale:g}, but a head learns numbers "
                f"near 1 best. Set {self.name}.label_scale = {size:.1g}."
            )

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        return with_labels(encode_texts(examples, tokenizer), examples, lambda example: example.label)

    def build_head(self, backbone: Backbone) -> Head:
        return RegressionHead(SequenceScorer(backbone, self.options.head, 1), self.options.head.label_scale)

    @classmethod
    def head_keys(cls) -> Collection[str]:
        return (*SEQUENCE_KEYS, "label_scale")

    def _fits_stock_head(self, config: Any) -> bool:
        return "regression" in problem_types(config)

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        return sequence_form(self, head, RegressionHead, tokenizer, [self.name], "regression")

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        return {"gold": [example.label for example in batch["examples"]], "predicted": out["logits"].flatten().tolist()}

    def available_metrics(self) -> Mapping[str, Metric]:
        return REGRESSION_METRICS

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        return [{"prediction": value} for value in out["logits"].flatten().tolist()]
