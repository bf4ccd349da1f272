"""Converts the rows of each task's copy on the hub to the format that the task's reader expects."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from nlpmt.data import Record
from nlpmt.tasks import spelling

JsonRow = dict[str, Any]
Convert = Callable[[Iterable[Record]], Iterator[JsonRow]]
Extract = Callable[[Record], JsonRow]
"""Makes some fields of an output row from one row of the hub's copy."""

_NO_LABEL = ("", "-1")


def _texts(*kept: str, **renamed: str) -> Extract:
    columns = {name: name for name in kept} | renamed
    return lambda record: {name: record.text(column) for name, column in columns.items()}


def _integers(*columns: str) -> Extract:
    return lambda record: {column: record.integer(column) for column in columns}


@dataclass(frozen=True)
class _LabelMap:
    """Looks a label up by its name. The Parquet reader has put the file's own names in place of class numbers."""

    names: Mapping[str, object]
    column: str = "label"
    key: str = "label"
    unlabelled: object = None  # written for a row without a label; None leaves the key out

    def __call__(self, record: Record) -> JsonRow:
        value = record.value(self.column)
        if value is None or spelling(value) in _NO_LABEL:
            return {} if self.unlabelled is None else {self.key: self.unlabelled}
        if spelling(value) not in self.names:
            found = f"the number {value}, which the file does not name" if type(value) is int else repr(value)
            record.fail(f"the label is {found}, and should be one of {', '.join(self.names)}.")
        return {self.key: self.names[spelling(value)]}


def _named(*names: str, **more: Any) -> _LabelMap:
    return _LabelMap({name: name for name in names}, **more)


def _binary(no: str, yes: str) -> _LabelMap:
    return _LabelMap({no: "0", yes: "1"})


def _similarity(record: Record) -> JsonRow:
    """The hub stores the scores as float32, in which 3.8 is 3.799999952."""
    if record.value("label") is None or (score := record.number("label")) == -1:
        return {}
    return {"label": float(str(np.float32(score))) if float(np.float32(score)) == score else score}


def _rows(*fields: Extract) -> Convert:
    return lambda records: ({key: value for part in fields for key, value in part(r).items()} for r in records)


def _glue(*fields: Extract) -> Convert:
    """GLUE's leaderboard knows an example only by its position, so the order must be the published one."""

    def ordered(records: Iterable[Record]) -> Iterator[Record]:
        last = -1
        for record in records:
            if (idx := record.integer("idx")) <= last:
                record.fail(f"idx {idx} follows idx {last}, so the rows are not in their published order.")
            last = idx
            yield record

    return lambda records: _rows(_integers("idx"), *fields)(ordered(records))


def _superglue(*fields: Extract) -> Convert:
    return _rows(_integers("idx"), *fields)


def _winograd_target(record: Record) -> JsonRow:
    return {"target": _integers("span1_index", "span2_index")(record) | _texts("span1_text", "span2_text")(record)}


def _multirc(records: Iterable[Record]) -> Iterator[JsonRow]:
    """The hub has a row for each answer. Rows are grouped by text as well as id, so that no text is lost."""
    label = _LabelMap({"False": 0, "True": 1})
    for (idx, text), rows in groupby(records, lambda r: (r.integer("idx.paragraph"), r.text("paragraph"))):
        questions = [
            {
                "idx": number,
                "question": question,
                "answers": [{"idx": r.integer("idx.answer"), "text": r.text("answer"), **label(r)} for r in answers],
            }
            for (number, question), answers in groupby(rows, lambda r: (r.integer("idx.question"), r.text("question")))
        ]
        yield {"idx": idx, "passage": {"text": text, "questions": questions}}


def _record_passage(record: Record) -> JsonRow:
    """An entity's end is exclusive on the hub, and inclusive in ReCoRD's own files."""
    text = record.text("passage")
    names, starts, ends = (record.items(f"entity_spans.{key}") for key in ("text", "start", "end"))
    spans = list(zip(starts, ends, strict=False))
    if [text[start:end] for start, end in spans] != names:
        record.fail("entity_spans does not point at its entities in the passage.")
    entities = [{"start": start, "end": end - 1} for start, end in spans]
    return {"idx": record.integer("idx.passage"), "passage": {"text": text, "entities": entities}}


def _record_query(record: Record) -> JsonRow:
    query: JsonRow = {"idx": record.integer("idx.query"), "query": record.text("query")}
    answers = [{"text": answer} for answer in record.items("answers")]
    return query | {"answers": answers} if answers else query


def _record(records: Iterable[Record]) -> Iterator[JsonRow]:
    for passage, rows in groupby(records, _record_passage):
        yield passage | {"qas": [_record_query(row) for row in rows]}


def _lettered_choices(record: Record) -> JsonRow:
    return {"choices": {key: record.items(f"choices.{key}") for key in ("label", "text")}}


_NLI = ("entailment", "neutral", "contradiction")
_TWO_WAY = _named("entailment", "not_entailment")
_BOOL = _LabelMap({"False": False, "True": True})
_CHOICES = {str(position): position for position in range(4)}
_INFERENCE = _texts("premise", "hypothesis")
_SENTENCES = _texts(text_a="sentence1", text_b="sentence2")
_SENTENCES_AS_INFERENCE = _texts(premise="sentence1", hypothesis="sentence2")

CONVERSIONS: dict[str, Convert] = {
    "cola": _glue(_texts(text="sentence"), _binary("unacceptable", "acceptable")),
    "sst": _glue(_texts(text="sentence"), _binary("negative", "positive")),
    "mrpc": _glue(_SENTENCES, _binary("not_equivalent", "equivalent")),
    "qqp": _glue(_texts(text_a="question1", text_b="question2"), _binary("not_duplicate", "duplicate")),
    "sts-b": _glue(_SENTENCES, _similarity),
    "qnli": _glue(_texts(premise="question", hypothesis="sentence"), _TWO_WAY),
    "rte": _glue(_SENTENCES_AS_INFERENCE, _TWO_WAY),
    "wnli": _glue(_SENTENCES_AS_INFERENCE, _binary("not_entailment", "entailment")),
    "mnli": _glue(_INFERENCE, _named(*_NLI)),
    "glue-diagnostic": _glue(_INFERENCE, _named(*_NLI)),
    "boolq": _superglue(_texts("passage", "question"), _BOOL),
    "commitbank": _superglue(_INFERENCE, _named(*_NLI)),
    "copa": _superglue(_texts("premise", "question", "choice1", "choice2"), _LabelMap({"choice1": 0, "choice2": 1})),
    "multirc": _multirc,
    "record": _record,
    "rte-superglue": _superglue(_INFERENCE, _TWO_WAY),
    "wic": _superglue(_texts("word", "sentence1", "sentence2"), _integers("start1", "end1", "start2", "end2"), _BOOL),
    "winograd-coreference": _superglue(_texts("text"), _winograd_target, _BOOL),
    "broadcoverage-diagnostic": _superglue(_SENTENCES_AS_INFERENCE, _TWO_WAY),
    "winogender-diagnostic": _superglue(_INFERENCE, _TWO_WAY),
    "snli": _rows(_INFERENCE, _named(*_NLI, unlabelled="-")),
    "scitail": _rows(
        _SENTENCES_AS_INFERENCE, _LabelMap({"entailment": "entails", "neutral": "neutral"}, column="gold_label")
    ),
    "commonsenseqa": _rows(
        _texts("id", "question"), _lettered_choices, _named(*"ABCDE", column="answerKey", key="answerKey")
    ),
    "cosmosqa": _rows(_texts("id", "context", "question", *(f"answer{n}" for n in _CHOICES)), _LabelMap(_CHOICES)),
    "socialiqa": _rows(_texts("context", "question", "answerA", "answerB", "answerC"), _named(*"123")),
    "hellaswag": _rows(
        _integers("ind"), _texts("ctx_a", "ctx_b"), lambda r: {"endings": r.items("endings")}, _LabelMap(_CHOICES)
    ),
    "swag": _rows(_texts("sent1", "sent2", *(f"ending{n}" for n in _CHOICES)), _LabelMap(_CHOICES, unlabelled="")),
}
