"""The keys of a `retrieval` task, and the parsers of its pairs, its qrels, its corpus and its queries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from nlpmt.config.schema import resumable_key, run_key
from nlpmt.data import Column, Dialect, Example, Record
from nlpmt.errors import ConfigError
from nlpmt.kinds.shared.embedding import EmbeddingDeclaration
from nlpmt.tasks.declaration import as_tuple, list_or_text
from nlpmt.tasks.files import DataFile, gold, identifier

_IDS = ("_id", "id", "doc_id", "docid", "query_id", "qid")
_TEXTS = ("text", "document", "passage", "contents", "query")


@dataclass(frozen=True)
class RetrievalDeclaration(EmbeddingDeclaration):
    """A row gives a query, a document, its grade as the label, and negatives as `choices`. Each may be an id."""

    shared_keys = ("text_b",)
    _gold_key = "text_b"
    usual_columns: ClassVar[Mapping[str, Sequence[str]]] = {
        "text": ("text", "query", "question", "anchor", "query-id", "query_id"),
        "text_b": ("text_b", "positive", "document", "passage", "answer", "corpus-id", "corpus_id", "doc_id"),
        "negatives": (),
        "relevance": (),
    }

    negatives: Column | tuple[Column, ...] | None = run_key(
        None, "Columns of documents that do not answer the query; a cell may hold a list.", low=0
    )
    relevance: Column | None = run_key(None, "The column of grades; 0 is not relevant.", low=0)
    corpus: str | None = resumable_key(
        None, "The file of documents to search. The splits then name documents by id.", shapes_weights=False
    )
    queries: str | None = resumable_key(
        None, "The file of queries. The splits then name queries by id, as qrels do.", shapes_weights=False
    )
    document_prefix: str | None = run_key(
        None, "Stands before each document; none is the model's own prompt.", may_be_empty=True
    )
    ignore_identical_ids: bool = run_key(
        False, "A query never finds the document that has its own id, as ArguAna and Quora need.", shapes_weights=False
    )

    def __call__(self, record: Record) -> Iterator[Example]:
        example = Example(text=self.read_text(record))
        if (column := "_id" if self.id is None and record.has("_id") else self.id) is not None:
            example.idx = identifier(record, column)
        if record.has(column := self.column(record, "text_b")):
            example.text_b = record.text(column)
            grades = self.columns_of(record, "relevance")
            example.label = record.integer(grades[0]) if grades else 1
            example.choices = [
                str(text)
                for column in self.columns_of(record, "negatives")
                if gold(record, column) is not None
                for text in _listed(record, column)
            ]
        yield example

    def columns_of(self, record: Record, key: str) -> list[Column]:
        """Those that the record has, of the declared columns or else of the usual ones."""
        return list(filter(record.has, as_tuple(getattr(self, key)) or self.optional_columns()[key]))

    def optional_columns(self) -> Mapping[str, Sequence[str]]:
        return {"negatives": ("negatives", "negative"), "relevance": ("relevance", *["score"] * bool(self.corpus))}

    def check(self, task: str) -> None:
        if self.queries and not self.corpus:
            raise ConfigError(f"tasks.{task} has queries, so its qrels name documents by id. Set tasks.{task}.corpus.")

    def task_attributes(self) -> dict[str, Any]:
        """The task finds the two files in its `file_sets`."""
        return {key: own for key, own in super().task_attributes().items() if key not in ("corpus", "queries")}

    def _other_paths(self) -> dict[str, str]:
        return {key: path for key in ("corpus", "queries") if (path := getattr(self, key))}

    def _other_file(self, path: str) -> DataFile:
        return DataFile(path, entry, Dialect(encoding=self.encoding, columns=(*_IDS, *_TEXTS, "title")))


def entry(record: Record) -> Iterator[Example]:
    """Of a corpus or a file of queries. As in BEIR, a title and a text are joined by a space."""
    text = record.text(next(filter(record.has, _TEXTS), _TEXTS[0]))
    title = record.text("title") if record.has("title") else ""
    idx = next((record.text(column).strip() for column in _IDS if record.has(column)), None)
    yield Example(idx, f"{title} {text}".strip())


def _listed(record: Record, column: Column) -> list[object]:
    found = list_or_text(record, column)
    if isinstance(found, list) and not all(type(item) in (str, int) for item in found):
        record.fail(f"column {column!r} must hold a text or a list of texts.")
    return found if isinstance(found, list) else [found]
