"""Ranks the documents for each query of a split."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from nlpmt.batch import HeadOutput
from nlpmt.data import Example
from nlpmt.kinds.shared.contrastive import text_key
from nlpmt.kinds.shared.search import Rows, nearest
from nlpmt.tasks.vectors import SplitVectors


class Documents(NamedTuple):
    """In descending order of their names, which is how trec_eval breaks ties."""

    names: Sequence[str]
    rows: Rows

    @classmethod
    def sorted(cls, rows: dict[str, int], vectors: Tensor) -> "Documents":
        names = sorted(rows, reverse=True)
        return cls(names, Rows(vectors, torch.tensor([rows[name] for name in names], dtype=torch.int64)))


def own_documents(example: Example) -> list[str]:
    """Without a corpus: the texts of a scored query, in the order of their sequences after its own."""
    return [*example.label, *example.choices] if isinstance(example.label, dict) else []


def documents_of(texts: SplitVectors, corpus: SplitVectors | None) -> Documents:
    if corpus:
        return Documents.sorted(dict(zip(corpus.ids, corpus.rows.values.tolist(), strict=True)), corpus.vectors)
    pairs = (zip(own_documents(own), rows[1:].tolist(), strict=True) for own, rows in _with_rows(texts))
    return Documents.sorted({name: row for own in pairs for name, row in own}, texts.vectors)


def _with_rows(texts: SplitVectors) -> Iterator[tuple[Example, Tensor]]:
    return zip(texts.examples(), texts.rows, strict=True)


def query_rows(texts: SplitVectors) -> Rows:
    return Rows(texts.vectors, texts.rows.values[texts.rows.lengths.cumsum(0) - texts.rows.lengths])


def own_places(texts: SplitVectors, documents: Documents, by_id: bool) -> Tensor:
    """For each query, the document with its id or its text; -1 if there is none, or if that text is relevant."""
    places = {name if by_id else text_key(name): place for place, name in enumerate(documents.names)}
    found = []
    for example in texts.examples():
        place = places.get(example.meta.get("query_id", "") if by_id else text_key(example.text), -1)
        grades = example.label if isinstance(example.label, dict) and not by_id else {}
        found.append(-1 if grades.get(documents.names[place], 0) > 0 else place)
    return torch.tensor(found)


def rank(
    texts: SplitVectors,
    documents: Documents,
    depth: int,
    comparable: Callable[[Tensor], Tensor],
    temperature: float,
    excluded: Tensor | None,
    device: torch.device,
) -> HeadOutput:
    """The outputs `documents` and `scores`, best first. The negatives of the loss are the others that were found."""
    places = {name: place for place, name in enumerate(documents.names)}
    queries, examples = query_rows(texts), texts.examples()
    names, scores, loss_sum, loss_count = [], [], 0.0, 0
    for found in nearest(queries, documents.rows, depth, comparable, device, excluded):
        rows = zip(queries.chosen[found.queries], found.places, found.scores, strict=True)
        for (row, best, own), example in zip(rows, examples, strict=False):
            names.append([documents.names[place] for place in best.tolist() if place >= 0])
            scores.append(own[: len(names[-1])].clone())
            grades = example.label if isinstance(example.label, dict) else {}
            if relevant := [places[name] for name, grade in grades.items() if grade > 0 and name in places]:
                vectors = documents.rows.vectors[documents.rows.chosen[relevant]]
                positives = comparable(vectors.double()) @ comparable(queries.vectors[row].double())
                negatives = scores[-1][[grades.get(name, 0) <= 0 for name in names[-1]]].double()
                loss_sum += float(softplus((negatives / temperature).logsumexp(0) - positives / temperature).sum())
                loss_count += len(relevant)
    return HeadOutput(loss_sum, loss_count, {"documents": names, "scores": scores})
