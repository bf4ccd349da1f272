"""The `extractive_qa` kind: an answer cut from a passage."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpmt.batch import Batch, HeadOutput, Outputs
from nlpmt.config.schema import run_key
from nlpmt.console import log
from nlpmt.data import Column, Example, Features, Record, Tokenizer, Tokens
from nlpmt.data.readers import literals
from nlpmt.data.readers.views import Nested
from nlpmt.errors import BadRow, ConfigError
from nlpmt.kinds.shared import passages, sections
from nlpmt.kinds.shared.overviews import about_blanks
from nlpmt.kinds.shared.passages import Span, Window
from nlpmt.metrics import Metric
from nlpmt.metrics.answers import ANSWER_METRICS, answer_columns
from nlpmt.model import Backbone, Encoded, Head, ScorerHead, token_scorer
from nlpmt.model.stock import fine_tuned_for
from nlpmt.tasks import Declaration, Task, as_tuple, gold, is_list, list_or_text, register_kind
from nlpmt.tasks.hf_export import ExportForm, label_config, probe_pairs, require_head
from nlpmt.tasks.labels import label_key
from nlpmt.tasks.overview import EMPTY, Overview, Splits
from nlpmt.tasks.texts import answers_of, check_texts

_NO_ANSWER = (0, 0)  # a window's first token, which is never one of the passage


class ExtractiveQAHead(ScorerHead):
    """In each window, one softmax for the answer's first token and one for its last."""

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        scores = encoded.like(self.scorer(encoded.tokens).float()).padded(-math.inf)[0].log_softmax(1)
        outputs = {"logits": batch["input_ids"].like(encoded.layout.unpad(scores))}
        if "labels" not in batch:
            return HeadOutput(0.0, 0.0, outputs)
        return HeadOutput(-scores.gather(1, batch["labels"].values.view(-1, 1, 2)).sum() / 2, len(scores), outputs)


@dataclass(frozen=True)
class AnswerDeclaration(Declaration):
    """Answers as in SQuAD's files, as in their Hugging Face copies, as a list of strings or as one string."""

    spans: Column | tuple[Column, ...] | None = run_key(None, "The column of the answers' start offsets.", low=0)

    usual_columns = {
        "text": ("context", "passage", "text"),
        "text_b": ("question",),
        "label": ("answers", "answer"),
        "spans": (),
    }

    def check(self, task: str) -> None:
        super().check(task)
        if len(as_tuple(self.spans)) > 1:
            raise ConfigError(f"tasks.{task}.spans must be the one column that says where the answers start.")

    def _regrouped(self, records: Iterator[Record]) -> Iterator[Record]:
        """A passage with its questions under `qas` gives a record for each of them."""
        for record in records:
            try:
                nested = record.has("qas") and not record.has(self.column(record, "text_b"))
                yield from [Nested(question, record) for question in record.children("qas")] if nested else [record]
            except BadRow:
                yield record

    def complete(self, example: Example, record: Record) -> None:
        if record.has("is_impossible") and label_key(record.value("is_impossible")) == "true":
            example.label = []
        elif record.has(column := self.column(record, "label")):
            example.label, starts = _answers(record, column)
            if self.spans is not None:
                record.value(place := self.column(record, "spans"))  # a declared column must be there
                starts = _starts(record, place)
            if len(starts) == len(example.label):
                example.spans = [[start, start] for start in starts]  # the task finds the ends


def _answers(record: Record, column: Column) -> tuple[list[Any], list[int]]:
    """The answers' texts, and their starts where these are given."""
    value = literals.decoded(record.value(column))
    if not (isinstance(value, dict) and ("text" in value or isinstance(record.value(column), dict))):
        value = list_or_text(record, column)
        if isinstance(cell := record.value(column), str) and value and not isinstance(value[0], str | dict):
            value = cell  # an answer such as "[1]"
        if isinstance(value, str) or not any(isinstance(item, dict) for item in value):
            return [value] if isinstance(value, str) else value, []
    texts: list[Any] = []
    starts: list[int] = []
    for answer in record.children(column):
        texts += answer.items("text") if isinstance(answer.value("text"), list) else [answer.text("text")]
        starts += _starts(answer, "answer_start")
    return texts, starts


def _starts(record: Record, column: Column) -> list[int]:
    if (value := gold(record, column)) is None:
        return []
    starts = record.items(column) if is_list(value) else [record.integer(column)]
    if not all(type(start) is int for start in starts):
        record.fail(f"column {column!r} should hold the places, in characters, at which the answers start.")
    return starts


class AnswerOverview(Overview):
    def counted(self, example: Example) -> Iterable[tuple[str, str]]:
        return [("answered" if example.label else EMPTY, example.where)]

    def scoring_warnings(self, splits: Splits) -> Iterable[str]:
        return about_blanks(splits, "no answer") if self.task.declaration and self.task.may_abstain is False else ()

    def facts(self, splits: Splits) -> Iterable[str]:
        if (val := splits.get("val")) and val.summary.labelled:
            share = val.summary.label_counts.get(EMPTY, 0) / len(val)
            yield f"A constant prediction of no answer would score on val: f1 {share:.4f}, em {share:.4f}."


@register_kind("extractive_qa")
class ExtractiveQATask(Task):
    """An example's `text` is the passage, `text_b` the question, and its label a list of answer strings.

    An empty list says that the passage has no answer. `spans` may give each answer's characters, as `[start, end]`;
    otherwise the answer is looked for. A passage that does not fit is read through overlapping windows.

    `out["logits"]` is `Ragged`: for each token of each window, the log-probabilities of a start and of an end.
    `batch["labels"]` holds the gold start and end of each window in turn.
    """

    declared_with = AnswerDeclaration
    report_section = sections.Answers()
    exportable = True
    _overview = AnswerOverview
    _yields_name = False
    _reads_whole_texts = True
    metrics: Sequence[str] = ("f1", "em", "avg")
    may_abstain: bool | None = None
    """Whether the empty answer may be given; by default, if some training question has no answer."""
    question_first = True
    """Always so for a model without a class token in front, whose passage could not otherwise see the question."""
    whole_words = False
    """An answer never starts or ends between two letters or digits. Not for scripts that are written without spaces."""

    def check(self, example: Example, split: str) -> None:
        if example.text_b is None:
            example.fail("the question, text_b, is missing")
        check_texts(example, split)
        if example.label is None:
            return
        answers = answers_of(example)
        hints = [span[0] for span in example.spans] if len(example.spans) == len(answers) else [-1] * len(answers)
        given = [(answer.strip(), hint) for answer, hint in zip(answers, hints, strict=True) if answer.strip()]
        found = (passages.find_answer(example.text, answer, hint) for answer, hint in given)
        example.label = [answer for answer, _ in given]
        example.spans = [list(span) for span in found if span]
        if given and not example.spans and split == "train":  # elsewhere the string can still be scored
            example.fail(f"the answer {example.label[0]!r} is not in the passage")

    def holdout_group(self, example: Example) -> tuple[Any, ...]:
        return (example.text,)

    def wants_survey(self) -> bool:
        return self.may_abstain is None and not self.diagnostic

    def survey(self, examples: Iterable[Example]) -> dict[str, Any]:
        return {"may_abstain": any(not example.label for example in examples)}

    def borrow_from(self, lender: Task) -> dict[str, Any]:
        """A head that was never trained to abstain has no meaningful score for doing so."""
        lent = {"may_abstain": getattr(lender, "may_abstain", None)} if self.may_abstain is None else {}
        return super().borrow_from(lender) | lent

    def asks_first(self, tokenizer: Tokenizer) -> bool:
        """Whether, with this model, the question comes before the passage."""
        return self.question_first or tokenizer.join([-1], [-1]).ids[0] != tokenizer.stock.cls_token_id

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        texts = list(dict.fromkeys(example.text for example in examples))
        tokens = {
            text: Tokens(found.ids, passages.visible_offsets(text, found.offsets))
            for text, found in zip(texts, tokenizer.tokens(texts), strict=True)
        }
        questions = tokenizer.ids([example.text_b or "" for example in examples])
        question_first = self.asks_first(tokenizer)
        features, unreachable = [], []
        for example, question in zip(examples, questions, strict=True):
            passage = tokens[example.text]
            item = _windowed(passage, question or [tokenizer.filler], tokenizer, question_first)
            if example.label is not None:
                targets, whole = _targets(example, passage.offsets, item.info["windows"])
                item.tensors = {"labels": [place for target in targets for place in target]}
                if not whole:
                    item.truncated = True
                    unreachable.append(example.where)
            features.append(item)
        if unreachable:
            log.warning(
                "%s: no window holds a whole gold answer for %d of %d questions, first at %s. They are kept, and "
                "counted as truncated. Raise max_length, or check that the answer is in the passage.",
                *(self.name, len(unreachable), len(examples), unreachable[0]),
            )
        return features

    def build_head(self, backbone: Backbone) -> Head:
        scorer = token_scorer(backbone, self.options.head, 2)
        # A softmax cannot see this bias, so its gradient would be rounding noise for the optimizer to follow.
        scorer.get_parameter("output.bias").requires_grad_(False)
        return ExtractiveQAHead(scorer)

    @classmethod
    def head_keys(cls) -> Collection[str]:
        return ("dropout",)

    def _fits_stock_head(self, config: Any) -> bool:
        return fine_tuned_for(config) == "QuestionAnswering"

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        require_head(head, ExtractiveQAHead)
        question_first = self.asks_first(tokenizer)

        def ask(model: Any, stock: Any, example: Example) -> Tensor:
            texts = (example.text_b, example.text) if question_first else (example.text, example.text_b)
            found = model(**stock(*texts, return_tensors="pt"))
            return torch.stack([found.start_logits[0], found.end_logits[0]], dim=1).log_softmax(0)

        order = "question, passage" if question_first else "passage, question"
        notes = [f"Tokenise the pair as ({order}). The run reads a passage that does not fit through windows."]
        probes, limit, config = probe_pairs(tokenizer), tokenizer.max_length, label_config(["start", "end"])
        pipeline = "question-answering" if question_first else None
        return ExportForm("AutoModelForQuestionAnswering", pipeline, probes, ask, limit, config, notes=notes)

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        rows = zip(self.predict(out, batch), batch["examples"], strict=True)
        questions = [(line["prediction"], example.label) for line, example in rows]
        return answer_columns(questions, may_abstain=self.may_abstain is not False)

    def available_metrics(self) -> Mapping[str, Metric]:
        return ANSWER_METRICS

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        rows = zip(batch["examples"], batch["info"], out["logits"], batch["sequence_lengths"], strict=True)
        return [
            self._answer(example.text, info, np.split(logits.double().numpy(), lengths.cumsum(0)[:-1].tolist()))
            for example, info, logits, lengths in rows
        ]

    def _answer(self, text: str, info: Mapping[str, Any], scores: Sequence[np.ndarray]) -> dict[str, Any]:
        best = passages.best_answer(text, info["offsets"], info["windows"], scores, self.whole_words)
        # Most windows of a long passage rightly see no answer, so the one that doubts this most speaks for all.
        nothing = min(float(window[0].sum()) for window in scores)
        if best is None or (self.may_abstain is not False and nothing > best.score):
            return {"prediction": "", "span": None, "confidence": math.exp(nothing)}
        start, end, score = best
        return {"prediction": text[start:end], "span": [start, end], "confidence": math.exp(score)}


def _windowed(passage: Tokens, question: list[int], tokenizer: Tokenizer, question_first: bool) -> Features:
    """Windows depend on the lengths alone: were they placed by the gold answer, they would give it away."""
    kept, width = tokenizer.fit(len(question), len(passage.ids))
    sequences, windows = [], []
    for first in passages.window_starts(len(passage.ids), width):
        texts = (question[:kept], passage.ids[first : first + width])
        sequences.append(tokenizer.join(*(texts if question_first else texts[::-1])))
        windows.append(Window(first, first + width, sequences[-1].starts[1 if question_first else 0]))
    return Features(sequences, info={"offsets": passage.offsets, "windows": windows}, truncated=kept < len(question))


def _targets(example: Example, offsets: Sequence[Span], windows: Sequence[Window]) -> tuple[list[Span], bool]:
    """Each window's first whole answer, as places in its sequence; and false if the gold is whole in no window."""
    answers = [found for span in example.spans if (found := passages.covering_tokens(offsets, *span))]
    targets = []
    for first, stop, place in windows:
        held = [(start, end) for start, end in answers if first <= start and end < stop]
        targets.append((held[0][0] - first + place, held[0][1] - first + place) if held else _NO_ANSWER)
    if not example.label or any(target != _NO_ANSWER for target in targets):
        return targets, True
    if answers:  # the window that shows most of it learns that much
        start, end = answers[0]
        number = max(number for number, window in enumerate(windows) if window.first <= start)
        first, stop, place = windows[number]
        targets[number] = (start - first + place, min(end, stop - 1) - first + place)
    return targets, False
