"""Joins a split's rows by query: into the pairs that are trained on, or the queries that are scored."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nlpmt.console import READERS
from nlpmt.data import Example
from nlpmt.errors import DataError, printable
from nlpmt.kinds.shared.contrastive import text_key

RELEVANT = "relevant_pairs"  # in the `meta` of a training pair
_PAIR_FACTOR, _PAIR_BITS = 0x1E3779B97F4A7C15, (1 << 63) - 1
_warn = logging.getLogger(READERS).warning


def pair_key(query: Any, document: Any) -> Any:
    """Of two text keys, or of two tensors of them, whose product wraps around to the same bits."""
    return (query * _PAIR_FACTOR ^ document) & _PAIR_BITS


def training_pairs(rows: Iterable[Example]) -> Iterator[Example]:
    """Each with enough of the split's relevant pairs for any batch to know all those among its own texts.

    A relevant pair goes with whichever of its two texts is in fewer. So an answer with thousands of questions, or a
    query with thousands of documents, does not make each of its examples list them all.
    """
    rows = list(rows)
    pairs = dict.fromkeys((text_key(row.text), text_key(str(row.text_b))) for row in rows if row.label > 0)
    queries, documents = Counter(query for query, _ in pairs), Counter(document for _, document in pairs)
    by_query, by_document = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for query, document in pairs:
        holder = by_query[query] if queries[query] <= documents[document] else by_document[document]
        holder.append(pair_key(query, document))
    if others := [row for row in rows if row.label <= 0]:
        _warn(f"{others[0].where}: pairs that are not relevant are not trained on. There are {len(others):,}.")
    for row in (row for row in rows if row.label > 0):
        lists = [by_query[text_key(row.text)], *(by_document[text_key(str(own))] for own in (row.text_b, *row.choices))]
        yield replace(row, meta={**row.meta, RELEVANT: [key for own in lists for key in own]})


def scored_queries(rows: Iterable[Example], by_id: bool) -> Iterator[Example]:
    """One example for each query, whose label has the grade of each document. A row without a document stays alone.

    With `by_id`, documents are ids; otherwise duplicates of a text are one document, under its first spelling.
    """
    queries: dict[object, Example] = {}
    negatives: dict[object, dict[str, None]] = defaultdict(dict)
    spellings: dict[int, str] = {}

    def name(document: str) -> str:
        return document if by_id else spellings.setdefault(text_key(document), document)

    for number, row in enumerate(rows):
        if row.text_b is None:
            queries[number,] = row
            continue
        key = row.meta.get("query_id") or text_key(row.text)
        query = queries.setdefault(key, replace(row, text_b=None, label={}))
        if query.label.setdefault(document := name(row.text_b), row.label) != row.label:
            row.fail(f"this pair has the grade {row.label}, and {query.label[document]} in an earlier row")
        negatives[key].update(dict.fromkeys(() if by_id else map(name, row.choices)))
    if idle := [own for own in queries.values() if own.label and max(own.label.values()) <= 0]:
        _warn(f"{idle[0].where}: queries with no relevant document score 0, as in trec_eval. There are {len(idle):,}.")
    for which, query in queries.items():
        yield replace(query, choices=[own for own in negatives[which] if own not in query.label])


def with_documents(rows: Sequence[Example], texts: Mapping[str, str]) -> Iterator[Example]:
    """Texts in place of the ids. What the corpus lacks is left out."""
    for row in (row for row in rows if row.text_b in texts):
        negatives = [texts[own] for own in row.choices if own in texts]
        yield replace(row, text_b=texts[str(row.text_b)], choices=negatives)


def report_missing(rows: Sequence[Example], found: Mapping[str, str], corpus: str, trains: bool) -> None:
    """Warn of the documents that the rows name and the corpus lacks; if it lacks them all, raise."""
    named = [(row, own) for row in rows for own in (row.text_b, *(row.choices if trains else ())) if own is not None]
    if not (missing := [(row, own) for row, own in named if own not in found]):
        return
    first = f"{missing[0][0].where}: the document {printable(missing[0][1][:80])!r} is not in {corpus}"
    if len(missing) == len(named):
        raise DataError(f"{first}, and nor is any other. With a corpus, the splits name documents by their ids there.")
    counts = f"{len({own for _, own in missing}):,} missing, named by {len({row.text for row, _ in missing}):,} queries"
    fate = "They are not trained on" if trains else "A relevant one counts as not found, as in trec_eval"
    _warn(f"{first} ({counts}). {fate}.")
