"""The `similarity` kind: the cosine of two texts' vectors, trained to rank pairs as their scores do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, Outputs
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.kinds.shared import sections
from nlpmt.kinds.shared.embedding import EmbeddingDeclaration, EmbeddingHead, EmbeddingOverview, EmbeddingTask
from nlpmt.kinds.shared.numbers import NumberOverview, check_number
from nlpmt.kinds.shared.recipe import Recipe
from nlpmt.metrics import Metric
from nlpmt.metrics.numbers import REGRESSION_METRICS
from nlpmt.model import Backbone, Head
from nlpmt.tasks import register_kind
from nlpmt.tasks.overview import Splits
from nlpmt.tasks.texts import check_texts, texts_of, with_labels
from nlpmt.tasks.vectors import VECTORS, SplitVectors


def cosent_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Su's CoSENT: log(1 + the sum of exp(s_i - s_j) over all i and j with y_i < y_j), in linear memory."""
    labels, order = labels.sort(stable=True)
    scores, lower = scores[order], torch.searchsorted(labels, labels)  # how many have a lower label than each
    terms = scores.logcumsumexp(0)[lower[lower > 0] - 1] - scores[lower > 0]
    return nn.functional.pad(terms, (1, 0)).logsumexp(0)


def _cosines(out: Outputs) -> Tensor:
    first, second = nn.functional.normalize(out[VECTORS].values, dim=-1).unflatten(0, (-1, 2)).unbind(1)
    return (first * second).sum(-1)


class SimilarityHead(EmbeddingHead):
    def loss_over_update(self, out: Outputs, batch: Batch) -> tuple[Tensor | float, Tensor | float]:
        return _loss(out, batch["labels"], self.temperature) if "labels" in batch else (0.0, 0.0)


def _loss(out: Outputs, labels: Tensor, temperature: float) -> tuple[Tensor, int]:
    """The loss is one number for all the pairs, so it counts once for each."""
    cosines = _cosines(out)
    loss = cosent_loss(cosines.cpu() / temperature, labels.cpu())  # a GPU's cumulative sums have no fixed order
    return loss.to(cosines.device) * len(labels), len(labels)


class SimilarityDeclaration(EmbeddingDeclaration):
    shared_keys = ("text_b", "label", "decimal")
    usual_columns = {"text": ("text", "sentence1"), "text_b": ("text_b", "sentence2"), "label": ("label", "score")}


class SimilarityOverview(NumberOverview, EmbeddingOverview):
    def inputs(self, example: Example) -> Iterable[object]:
        """The order of the texts makes no difference to their cosine."""
        return sorted(texts_of(example))

    def facts(self, splits: Splits) -> Iterable[str]:
        yield from NumberOverview.facts(self, splits)
        yield from EmbeddingOverview.facts(self, splits)
        yield "A higher label means more similar."

    def scoring_warnings(self, splits: Splits) -> Iterable[str]:
        yield from NumberOverview.scoring_warnings(self, splits)
        yield from EmbeddingOverview.scoring_warnings(self, splits)
        for split, data in splits.items():
            if data.summary.labelled and not np.ptp(labels := data.column("labels")):
                outcome = "there is nothing to learn" if split == "train" else "the correlations are 0"
                yield f"every {split} pair has the label {labels[0]:g}, so {outcome}. Add pairs with other scores."


@register_kind("similarity")
class SimilarityTask(EmbeddingTask):
    """Examples have `text`, `text_b`, and a score on any scale. The texts are encoded apart. The loss is CoSENT."""

    declared_with = SimilarityDeclaration
    report_section = sections.RankedNumbers()
    exportable = True
    _overview = SimilarityOverview
    metrics: Sequence[str] = ("spearmanr", "pearsonr")

    def check(self, example: Example, split: str) -> None:
        if example.text_b is None:
            example.fail("the second text, text_b, is missing")
        check_texts(example, split)
        check_number(example)

    def _adapted(self, recipe: Recipe) -> Recipe:
        return replace(super()._adapted(recipe), similarity="cosine")

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        features = self._encode_apart([[("query", text) for text in texts_of(own)] for own in examples], tokenizer)
        return with_labels(features, examples, lambda example: example.label)

    def build_head(self, backbone: Backbone) -> Head:
        return SimilarityHead(self, backbone)

    def _compare(self, texts: SplitVectors, corpus: SplitVectors | None, device: torch.device) -> HeadOutput:
        out = {VECTORS: texts.of_sequences()}
        if not texts.data.summary.labelled:
            return HeadOutput(0.0, 0.0, out)
        return HeadOutput(*_loss(out, torch.from_numpy(texts.column("labels")), self.temperature), out)

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        return {"gold": [example.label for example in batch["examples"]], "predicted": _cosines(out).tolist()}

    def available_metrics(self) -> Mapping[str, Metric]:
        return {name: REGRESSION_METRICS[name] for name in ("spearmanr", "pearsonr", "corr")}

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        return [{"prediction": value} for value in _cosines(out).tolist()]
