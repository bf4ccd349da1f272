"""What a `retrieval` task tells of its data, and what a report shows of its rankings."""

from collections.abc import Iterable
from typing import Any

from nlpmt.data import Example
from nlpmt.kinds.retrieval.judgements import RELEVANT
from nlpmt.kinds.retrieval.ranking import own_documents
from nlpmt.kinds.shared.contrastive import Rankings
from nlpmt.kinds.shared.embedding import EmbeddingOverview
from nlpmt.metrics import Line
from nlpmt.metrics.ranking import DEPTH
from nlpmt.tasks.overview import Splits

_COUNTED = ("relevant documents", "given negatives")


class SearchOverview(EmbeddingOverview):
    has_classes = False

    def counted(self, example: Example) -> Iterable[tuple[str, str]]:
        relevant = sum(grade > 0 for grade in example.label.values()) if isinstance(example.label, dict) else 1
        return [(_COUNTED[0], example.where)] * relevant + [(_COUNTED[1], example.where)] * len(example.choices)

    def inputs(self, example: Example) -> Iterable[object]:
        return [example.text]

    def shown_label(self, example: Example) -> str:
        return "" if RELEVANT in example.meta else super().shown_label(example)

    def facts(self, splits: Splits) -> Iterable[str]:
        yield from super().facts(splits)
        for split, data in splits.items():
            relevant, negatives = (data.summary.label_counts.get(name, 0) for name in _COUNTED)
            if split == "train":
                yield f"Training has {len(data):,} pairs, with {negatives:,} given negatives."
            elif data.summary.labelled:
                yield (
                    f"The {split} split has {len(data):,} queries with {relevant:,} relevant documents. They are "
                    f"searched for among {self._documents(splits, split):,} documents: "
                    f"{'the corpus' if data.corpus else 'those of the split'}."
                )

    def scoring_warnings(self, splits: Splits) -> Iterable[str]:
        yield from super().scoring_warnings(splits)
        for split in (split for split, data in splits.items() if split != "train" and data.summary.labelled):
            count, reported = self._documents(splits, split), self.task.reported_metrics()
            if void := [name for depth in (10, DEPTH) if count <= depth and (name := f"recall_at_{depth}") in reported]:
                yield f"the {split} split has only {count:,} documents, so any model does well at {' and '.join(void)}."

    def _documents(self, splits: Splits, split: str) -> int:
        if (data := splits[split]).corpus:
            return len(data.corpus)
        return len({name for example in data.examples(range(len(data))) for name in own_documents(example)})


class Searches(Rankings):
    def describe(self, line: Line) -> tuple[list[str], Any, Any]:
        relevant = [name for name, grade in line["label"].items() if grade > 0]
        found = f"First relevant document at rank {line['rank']}" if line["rank"] else "No relevant document found"
        return [line["text"], found], relevant[:5], line["prediction"][:1]
