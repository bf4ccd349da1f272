"""The `retrieval` task: from rows to pairs or queries, their tokens, and their rankings' scores."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from nlpmt.batch import Batch, HeadOutput, Outputs, Ragged
from nlpmt.console import READERS
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.errors import BadRow, DataError
from nlpmt.kinds.retrieval import judgements, ranking
from nlpmt.kinds.retrieval.declaration import BY_ID, RetrievalDeclaration
from nlpmt.kinds.retrieval.head import TEXT_KEYS, RetrievalHead
from nlpmt.kinds.retrieval.judgements import RELEVANT
from nlpmt.kinds.retrieval.overview import Searches, SearchOverview
from nlpmt.kinds.shared.contrastive import text_key
from nlpmt.kinds.shared.embedding import EmbeddingTask, Role
from nlpmt.metrics import Metric
from nlpmt.metrics.ranking import DEPTH, SEARCH_METRICS
from nlpmt.model import Backbone, Head
from nlpmt.tasks import register_kind
from nlpmt.tasks.base import key_path
from nlpmt.tasks.declared import first_records
from nlpmt.tasks.texts import check_texts
from nlpmt.tasks.vectors import VECTORS, SplitVectors

_TEXTS_WRITTEN = 10


@register_kind("retrieval")
class RetrievalTask(EmbeddingTask):
    """Examples have a query in `text`, a document in `text_b`, and perhaps a grade as `label` and negative `choices`.

    With "corpus" among the `file_sets`, the documents are ids there; with "queries", so is the query.
    """

    declared_with = RetrievalDeclaration
    ignore_identical_ids: bool
    metrics: Sequence[str] = tuple(SEARCH_METRICS)
    report_section = Searches()
    reads_file_sets = exportable = True
    _overview = SearchOverview
    _reads_also = ("corpus", "queries")

    def examples(self, split: str) -> Iterable[Example]:
        for file in self.files(split):
            if isinstance(self.declaration, RetrievalDeclaration) and (records := list(first_records(self, file))):
                for warning in self.declaration.check_columns(records, split, partial(key_path, self)):
                    logging.getLogger(READERS).warning("%s", warning)
        return super().examples(split)

    def _has(self, name: str) -> bool:
        return any(name in files for files in self.file_sets)

    def _entries(self, name: str) -> Iterator[Example]:
        """Of the corpus or the queries. Without ids in the file, they count from 0."""
        seen: dict[str, str] = {}
        for file in self.files(name):
            for record in file.read(self.data_dir / file.path, file.dialect):
                for example in file.parse(record):
                    idx = str(len(seen) if example.idx is None else example.idx)
                    if idx in seen:
                        raise DataError(f"{record.where}: the id {idx!r} is also that of line {seen[idx]}.")
                    seen[idx] = record.where.rpartition(":")[2]
                    yield replace(example, idx=idx, where=record.where)
        if not seen:
            raise DataError(f"{self._path(name)} is empty.")

    def _path(self, name: str) -> str:
        return str(self.data_dir / self.files(name)[0].path)

    @cached_property
    def _queries(self) -> dict[object, str]:
        try:
            return {example.idx: example.text for example in self._entries("queries")}
        except BadRow as error:  # it is no fault of the row that is being checked
            raise DataError(str(error)) from None

    def _searched_documents(self) -> Iterator[Example] | None:
        documents = (Example(own.idx, None, own.text, where=own.where) for own in self._entries("corpus"))
        return documents if self._has("corpus") else None

    def has_gold(self, example: Example) -> bool:
        return example.label is not None or example.text_b is not None

    def check(self, example: Example, split: str) -> None:
        check_texts(example, split)
        if self._has("queries") and "query_id" not in example.meta and (example.text_b or BY_ID in example.meta):
            if (idx := example.text.strip()) not in self._queries:
                example.fail(f"the query {idx[:80]!r} is not among the ids of {self._path('queries')}")
            others = {key: value for key, value in example.meta.items() if key != BY_ID}
            example.idx, example.text, example.meta = idx, self._queries[idx], others | {"query_id": idx}
        lacks_grade = example.label is None and getattr(self.declaration, "relevance", None) is not None
        if lacks_grade or not (example.text_b or "").strip():
            if split != "test":
                example.fail("the grade is missing" if lacks_grade and example.text_b else "the document is empty")
            example.text_b, example.label, example.choices = None, None, ()
            return
        if not example.text.strip():  # all such rows would be joined into one query
            example.fail("the query is empty")
        if type(grade := 1 if example.label is None else example.label) is not int:
            example.fail(f"the grade of a pair must be a whole number, not {grade!r}")
        example.label, example.choices = grade, [own for own in example.choices if own.strip()]
        if self._has("corpus"):
            example.text_b, *example.choices = (str(own).strip() for own in (example.text_b, *example.choices))

    def holdout_group(self, example: Example) -> tuple[Any, ...]:
        return (text_key(example.text),)

    def _with_rows_joined(self, examples: Iterator[Example], trains: bool) -> Iterator[Example]:
        rows = list(examples)
        if self._has("corpus"):
            named = {own for row in rows for own in (row.text_b, *row.choices)}
            found = {str(own.idx): own.text * trains for own in self._entries("corpus") if own.idx in named}
            judgements.report_missing(rows, found, self._path("corpus"), trains)
            rows = list(judgements.with_documents(rows, found)) if trains else rows
        return judgements.training_pairs(rows) if trains else judgements.scored_queries(rows, self._has("corpus"))

    def _texts(self, example: Example) -> list[tuple[Role, str]]:
        if example.text is None:  # of the corpus
            return [("document", str(example.text_b))]
        if RELEVANT in example.meta:
            documents = [str(example.text_b), *example.choices]
        else:
            documents = [] if self._has("corpus") else ranking.own_documents(example)
        return [("query", example.text), *(("document", own) for own in documents)]

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        texts = list(map(self._texts, examples))
        features = self._encode_apart(texts, tokenizer)
        for example, own, encoded in zip(examples, texts, features, strict=True):
            if RELEVANT in example.meta:
                keys = {TEXT_KEYS: [text_key(text) for _, text in own], RELEVANT: example.meta[RELEVANT]}
                encoded.tensors = {**encoded.tensors, **keys}
        return features

    def build_head(self, backbone: Backbone) -> Head:
        return RetrievalHead(self, backbone)

    def _compare(self, texts: SplitVectors, corpus: SplitVectors | None, device: torch.device) -> HeadOutput:
        if not (documents := ranking.documents_of(texts, corpus)).names:
            vectors, rows = ranking.query_rows(texts)
            return HeadOutput(0.0, 0.0, {VECTORS: Ragged(vectors[rows], torch.ones_like(rows))})
        depth = max(DEPTH, self.options.write_top_k or 0)
        excluded = None
        if self.ignore_identical_ids or not corpus:
            excluded = ranking.own_places(texts, documents, by_id=corpus is not None)
        return ranking.rank(texts, documents, depth, self._comparable, self.temperature, excluded, device)

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        """A training batch searches nothing, and so has no scores but its loss."""
        if "documents" not in out:
            return {}
        labels = [example.label for example in batch["examples"]]
        grades = [[grade for grade in label.values() if grade > 0] for label in labels]
        return {"hits": list(map(_hits, out["documents"], labels)), "grades": grades}

    def available_metrics(self) -> Mapping[str, Metric]:
        return SEARCH_METRICS

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        if "documents" not in out:
            return [{"prediction": vector} for vector in out[VECTORS].values.tolist()]
        top, lines = self.options.write_top_k or (DEPTH if self._has("corpus") else _TEXTS_WRITTEN), []
        for example, names, scores in zip(batch["examples"], out["documents"], out["scores"], strict=True):
            line: dict[str, Any] = {"prediction": names[:top], "scores": scores[:top].tolist()}
            if isinstance(example.label, dict):
                line["rank"] = next((rank for rank, _ in _hits(names[:DEPTH], example.label)), None)
            lines.append(line)
        return lines

    def prediction_lines(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        lines = super().prediction_lines(out, batch)
        for line in lines:
            line.pop("choices", None)
            if line.get("meta", {}).keys() == {"query_id"}:  # which is the idx
                del line["meta"]
        return lines


def _hits(names: Sequence[str], grades: Mapping[str, int]) -> list[tuple[int, int]]:
    return [(rank, grades[name]) for rank, name in enumerate(names, 1) if grades.get(name, 0) > 0]
