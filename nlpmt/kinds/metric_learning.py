"""The `metric_learning` kind: vectors in which the texts of one class lie close together."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nlpmt.batch import Batch, HeadOutput, Outputs
from nlpmt.config.schema import run_key
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.errors import ConfigError, DataError
from nlpmt.hashing import stable_key
from nlpmt.kinds.shared.contrastive import Rankings, summed_in_blocks, text_key
from nlpmt.kinds.shared.embedding import EmbeddingDeclaration, EmbeddingHead, EmbeddingOverview, EmbeddingTask
from nlpmt.kinds.shared.search import Rows, nearest
from nlpmt.metrics import Line, Metric
from nlpmt.metrics.ranking import NEIGHBOUR_METRICS
from nlpmt.model import Backbone, Head
from nlpmt.tasks import register_kind
from nlpmt.tasks.labels import label_key, spelling
from nlpmt.tasks.missing import USUAL_MARKERS, remedy_for
from nlpmt.tasks.overview import Splits
from nlpmt.tasks.texts import check_texts
from nlpmt.tasks.vectors import VECTORS, SplitVectors

_DEPTH = 10  # of recall_at_10


@dataclass(frozen=True)
class MetricLearningDeclaration(EmbeddingDeclaration):
    shared_keys = ("label",)

    examples_per_class: int = run_key(
        4, "How many examples of a class an update holds together; at most half of it.", low=2, shapes_weights=False
    )


def supervised_contrastive(vectors: Tensor, labels: Tensor, texts: Tensor, temperature: float) -> tuple[Tensor, int]:
    """The loss of Khosla et al. (2020), summed over the anchors that have a positive, and their number.

    An anchor is not compared with its own text, nor with a duplicate of it.
    """

    def loss_of(anchors: Tensor) -> Tensor:
        is_self = texts[anchors, None] == texts
        positive = (labels[anchors, None] == labels) & ~is_self
        logits = vectors[anchors] @ vectors.T / temperature
        pulled = (logits * positive).sum(1) / positive.sum(1)
        return (logits.masked_fill(is_self, -torch.inf).logsumexp(1) - pulled).sum()

    classes = labels.tolist()
    texts_in = Counter(label for label, _ in set(zip(classes, texts.tolist(), strict=True)))
    anchors = [row for row, label in enumerate(classes) if texts_in[label] > 1]
    return summed_in_blocks(loss_of, labels.new_tensor(anchors), len(vectors)), len(anchors)


class MetricLearningHead(EmbeddingHead):
    def loss_over_update(self, out: Outputs, batch: Batch) -> tuple[Tensor, int]:
        vectors = self.comparable(out[VECTORS].values)
        return supervised_contrastive(vectors, batch["labels"], batch["text_key"], self.temperature)


class Neighbours(Rankings):
    def confusions(self, line: Line) -> Iterable[tuple[str, str]]:
        if "nearest" not in line:
            return ()
        return [(line["label"], line["label"] if line["rank"] == 1 else line["nearest"]["label"])]

    def error(self, line: Line) -> float:
        return super().error(line) if "nearest" in line else 0.0

    def describe(self, line: Line) -> tuple[list[str], Any, Any]:
        return [line["text"], f"Nearest: {line['nearest']['text']}"], line["label"], line["nearest"]["label"]


class ClassOverview(EmbeddingOverview):
    has_classes = True

    def counted(self, example: Example) -> Iterable[tuple[str, str]]:
        return [(example.label, example.where)]

    def facts(self, splits: Splits) -> Iterable[str]:
        yield from super().facts(splits)
        for split, classes in self._classes(splits).items():
            yield f"The {split} split has {len(classes):,} classes." + (
                " Each of its texts is a query against the others." * (split != "train")
            )

    def warnings(self, splits: Splits) -> Iterable[str]:
        yield from super().warnings(splits)
        places = next(iter(splits.values())).summary.label_places if splits and self.task.declaration else {}
        if len(markers := [name for name in places if label_key(name) in USUAL_MARKERS]) == 1 < len(places) - 1:
            yield f"{places[markers[0]]}: {markers[0]!r} is read as a class. {remedy_for(markers[0])}"

    def scoring_warnings(self, splits: Splits) -> Iterable[str]:
        yield from super().scoring_warnings(splits)
        for split, classes in self._classes(splits).items():
            data, trains = splits[split], split == "train"
            if alone := sum(count == 1 for count in classes.values()):
                fate = "serve only as negatives" if trains else "are searched, but are not scored as queries"
                yield f"{alone:,} of {len(data):,} {split} texts are alone in their class. They {fate}."
            if not trains and (copies := len(data) - len(set(data.column("text_key").tolist()))):
                yield f"duplicates among the {split} texts find each other, which may inflate the scores: {copies:,}."

    def _classes(self, splits: Splits) -> dict[str, Counter[int]]:
        labelled = (split for split, data in splits.items() if data.summary.labelled)
        return {split: Counter(splits[split].column("labels").tolist()) for split in labelled}


@register_kind("metric_learning")
class MetricLearningTask(EmbeddingTask):
    """Examples have `text` and a class name. The classes of the splits may differ."""

    declared_with = MetricLearningDeclaration
    examples_per_class: int
    metrics: Sequence[str] = tuple(NEIGHBOUR_METRICS)
    exportable = True
    report_section = Neighbours()
    _overview = ClassOverview

    def check(self, example: Example, split: str) -> None:
        check_texts(example, split)
        if isinstance(example.label, list | tuple | dict):
            example.fail(f"the label must be one class name, not {example.label!r}")
        if example.label is not None:
            example.label = spelling(example.label)

    def holdout_strata(self, example: Example) -> Iterable[str]:
        return [label_key(example.label)]

    def holdout_group(self, example: Example) -> tuple[Any, ...]:
        return (text_key(example.text),)

    def _with_rows_joined(self, examples: Iterator[Example], trains: bool) -> Iterator[Example]:
        classes, where = Counter[str](), ""
        for example in examples:
            classes.update([label_key(example.label)] if example.label is not None else ())
            where = example.where
            yield example
        if trains and len(classes) == 1:
            raise DataError(f"The training data of {self.name} has only one class. Check the label column.")
        if set(classes.values()) == {1} and (trains or classes.total() > 1):
            raise DataError(
                f"{where.rpartition(':')[0] or self.name}: no two of the {'training' if trains else 'scored'} texts "
                "have the same class. Check the label column, or give more texts."
            )

    def _class_run_size(self, update_size: int) -> int:
        if update_size < 4:
            raise ConfigError(
                f"An update of {self.name} needs two examples each of two classes, and has {update_size}. Raise "
                "batch_size or accumulation_steps."
            )
        return min(self.examples_per_class, update_size // 2)

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        features = self._encode_apart([[("query", example.text)] for example in examples], tokenizer)
        return [
            replace(own, tensors={**own.tensors, **_gold(example)})
            for own, example in zip(features, examples, strict=True)
        ]

    def build_head(self, backbone: Backbone) -> Head:
        return MetricLearningHead(self, backbone)

    def _compare(self, texts: SplitVectors, corpus: SplitVectors | None, device: torch.device) -> HeadOutput:
        vectors = texts.of_sequences()
        if not texts.data.summary.labelled:
            return HeadOutput(0.0, 0.0, {VECTORS: vectors})
        labels, keys = (torch.tensor(texts.column(name)) for name in ("labels", "text_key"))
        found = neighbours(vectors.values, labels, self._comparable, device)
        if not found["has_match"].any():
            raise DataError(
                f"No two of the {len(labels):,} scored texts of {self.name} have the same class. Score more of them; "
                "in training, raise val_data_limit."
            )
        nearby = texts.data.examples(texts.positions[found.pop("place").numpy()])
        described = [
            {"idx": own.idx, "text": own.text, "label": own.label, "score": score}
            for own, score in zip(nearby, found.pop("score").tolist(), strict=True)
        ]
        placed = self._comparable(vectors.values.to(device)), labels.to(device), keys.to(device)
        loss, count = supervised_contrastive(*placed, self.temperature)
        return HeadOutput(loss, count, {VECTORS: vectors, "nearest": described, **found})

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        """A training batch has no neighbours, and so no scores but its loss."""
        return {name: out[name].tolist() for name in ("rank", "average_precision", "has_match") if name in out}

    def available_metrics(self) -> Mapping[str, Metric]:
        return NEIGHBOUR_METRICS

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        lines: list[dict[str, Any]] = [{"prediction": vector} for vector in out[VECTORS].values.tolist()]
        for row in out["has_match"].nonzero().flatten().tolist() if "nearest" in out else ():
            lines[row] |= {"nearest": out["nearest"][row], "rank": int(out["rank"][row]) or None}
        return lines


def _gold(example: Example) -> dict[str, int]:
    if example.label is None:
        return {}
    return {"labels": stable_key(label_key(example.label)), "text_key": text_key(example.text)}


def neighbours(
    vectors: Tensor, labels: Tensor, comparable: Callable[[Tensor], Tensor], device: torch.device
) -> dict[str, Tensor]:
    """For each text as a query against the others: its nearest, and the columns of `NEIGHBOUR_METRICS`."""
    _, classes, sizes = labels.unique(return_inverse=True, return_counts=True)
    matches, everyone = sizes[classes] - 1, Rows(vectors, torch.arange(len(labels)))
    blocks = []
    for found in nearest(everyone, everyone, max(_DEPTH, int(matches.max())), comparable, device, everyone.chosen):
        right = (labels[found.places] == labels[found.queries, None]) & (found.places >= 0)
        ranks, wanted = torch.arange(1, right.shape[1] + 1), matches[found.queries]
        precisions = right.cumsum(1).double() / ranks * (right & (ranks <= wanted[:, None]))
        blocks.append(
            {
                "place": found.places[:, 0].clone(),
                "score": found.scores[:, 0].clone(),
                "rank": (right.byte().argmax(1) + 1) * right.any(1),
                "average_precision": precisions.sum(1) / wanted.clamp(min=1),
                "has_match": wanted > 0,
            }
        )
    return {name: torch.cat([block[name] for block in blocks]) for name in blocks[0]}
