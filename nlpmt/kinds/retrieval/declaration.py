"""The keys of a `retrieval` task, and the parsers of its pairs, its qrels, its corpus and its queries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from nlpmt.config.schema import resumable_key, run_key
from nlpmt.data import Column, Dialect, Example, Record
from nlpmt.data.readers.cells import file_rows
from nlpmt.data.readers.columns import fold
from nlpmt.errors import ConfigError, DataError
from nlpmt.kinds.shared.embedding import EmbeddingDeclaration
from nlpmt.tasks.declaration import as_tuple, list_or_text
from nlpmt.tasks.files import DataFile, gold, identifier

BY_ID = "query_is_id"  # in the `meta` of a row that names its query by id
_QUERY_IDS = ("query_id", "query-id", "qid")
_IDS = ("_id", "id", "idx", "corpus_id", "corpus-id", "doc_id", "docid", "docno", "passage_id", "pid", *_QUERY_IDS)
_TEXTS = ("text", "document", "passage", "contents", "query")
_LIKE_GRADES = ("label", "score", "grade", "rel", "relevant")
_QUERIES = ("text", "query", "question", "anchor")


@dataclass(frozen=True)
class RetrievalDeclaration(EmbeddingDeclaration):
    """A row gives a query, a document, its grade as the label, and negatives as `choices`. Each may be an id."""

    shared_keys = ("text_b",)
    _gold_key = "text_b"
    usual_columns: ClassVar[Mapping[str, Sequence[str]]] = {
        "text": (*_QUERIES, "query-id", "query_id"),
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
        has_document = record.has(column := self.column(record, "text_b"))
        if self.queries and (has_document or self.column(record, "text") not in _QUERIES):
            example.meta = {BY_ID: True}
        elif self.ignore_identical_ids and example.idx is not None:
            example.meta = {"query_id": str(example.idx)}
        if has_document:
            example.text_b = record.text(column)
            grades = self.columns_of(record, "relevance")
            example.label = record.integer(grades[0]) if grades else None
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

    def check_columns(self, records: Sequence[Record], split: str, name_of: Callable[[str], str]) -> Iterator[str]:
        """Raise, or yield warnings, for a file's first records. A test file may be one of queries alone."""

        def absent(key: str, usual: Sequence[Column] = ()) -> Iterator[str]:
            for column in as_tuple(getattr(self, key)) or usual:
                try:
                    next((own for own in records if own.has(column)), records[0]).value(column)
                except DataError as error:
                    yield f"{error} Name the right one with {name_of(key)}."

        documents, grades = [*absent("text_b", [self.column(records[0], "text_b")])], [*absent("relevance")]
        needed = [*documents, *grades, *(absent("negatives") if split == "train" else ())]
        if needed and split != "test":
            raise DataError(needed[0])
        if documents:
            return
        yield from (f"{problem} Without it, these rows are not scored." for problem in grades)
        if not self.corpus:
            yield from (f"{problem} Without it, fewer documents are searched." for problem in absent("negatives"))
        if self.relevance is None and not self.columns_of(records[0], "relevance"):
            for column in filter(records[0].has, _LIKE_GRADES):
                yield (
                    f"{records[0].where}: every pair counts as relevant. If the column {column!r} says which are, set "
                    f"{name_of('relevance')} = {column}."
                )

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
    if not idx:
        for name, _ in file_rows(record, 0)[0].cells:
            if fold(name) not in (*_TEXTS, "title"):
                record.fail(f"the row has no id, but has the column {name!r}. Name the column of ids _id or id.")
    yield Example(idx, f"{title} {text}".strip())


def _listed(record: Record, column: Column) -> list[object]:
    if isinstance(value := record.value(column), float) and value.is_integer():  # as pandas has ids beside nulls
        return [int(value)]
    found = list_or_text(record, column)
    if isinstance(found, list) and not all(type(item) in (str, int) for item in found):
        record.fail(f"column {column!r} must hold a text or a list of texts.")
    return found if isinstance(found, list) else [found]
