"""ReCoRD (Zhang et al. 2018): which of a passage's entities fills the gap in a query."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from nlpmt.batch import Batch, HeadOutput, Outputs
from nlpmt.benchmarks.layouts import both_jiants
from nlpmt.benchmarks.names import BINARY
from nlpmt.benchmarks.prediction_files import Line, SuperGlueFiles
from nlpmt.data import Example, Features, Record, Tokenizer
from nlpmt.kinds.multiple_choice import Options, encode_options
from nlpmt.kinds.shared.labelled import CrossEntropy, LabelledTask
from nlpmt.kinds.shared.sections import Answers
from nlpmt.metrics import Metric
from nlpmt.metrics.answers import ANSWER_METRICS, answer_columns
from nlpmt.model import Backbone, Encoded, Head, ScorerHead, SequenceScorer
from nlpmt.tasks import identifier, register_task
from nlpmt.tasks.texts import answers_of, check_texts, with_labels

GAP = "@placeholder"


def _queries(record: Record) -> Iterator[Example]:
    text, candidates = record.text("passage.text"), set()
    for entity in record.children("passage.entities"):
        first, last = entity.integer("start"), entity.integer("end")
        if not 0 <= first <= last < len(text):
            record.fail(f"the entity from {first} to {last} lies outside the passage of {len(text)} characters.")
        candidates.add(text[first : last + 1])
    for query in record.children("qas"):
        answers = [answer.text("text") for answer in query.children("answers")] if query.has("answers") else []
        yield Example(
            idx=identifier(query, "idx"),
            text=text,
            text_b=query.text("query"),
            label=list(dict.fromkeys(answers)) or None,
            choices=sorted(candidates),
            meta={"passage": identifier(record, "idx")},
        )


class CandidateHead(ScorerHead):
    """Judges each sequence of an example right or wrong."""

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        logits = self.scorer(encoded)
        loss_sum, count = self.loss(logits, batch["labels"].values if "labels" in batch else None)
        return HeadOutput(loss_sum, count, {"logits": encoded.by_example(logits)})


@register_task("record")
class ReCoRD(SuperGlueFiles, LabelledTask):
    """An example is a query. Its choices are the distinct entities, and its label lists the right answers.

    `out["logits"]` and `batch["labels"]` are `Ragged`, with two logits and a 0 or 1 for each choice.
    """

    kind, report_section = "candidate_ranking", Answers()
    stem, labels, metrics, val_metric = "ReCoRD", BINARY, tuple(ANSWER_METRICS), "avg"
    input_names = {"text": ("passage",), "text_b": ("query",), "choices": ("entities",), "label": ("answers",)}
    file_sets = both_jiants("ReCoRD", _queries)

    def labels_of(self, example: Example) -> Iterable[object]:
        return [int(candidate in example.label) for candidate in example.choices]

    def has_gold(self, example: Example) -> bool:
        """Every query has an answer, so an empty list says that it is withheld."""
        return example.label not in (None, [], ())

    def check(self, example: Example, split: str) -> None:
        check_texts(example, split)
        if GAP not in (example.text_b or ""):
            example.fail(f"the query has no {GAP}")
        if not example.choices:
            example.fail("the passage has no entities")
        example.label = answers_of(example) if self.has_gold(example) else None

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        features = encode_options([_filled(example) for example in examples], tokenizer)
        return with_labels(features, examples, self.label_ids)

    def build_head(self, backbone: Backbone) -> Head:
        return CandidateHead(SequenceScorer(backbone, self.options.head, 2), CrossEntropy(self.class_weights()))

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        rows = zip(batch["examples"], out["logits"], strict=True)
        return answer_columns([(_best(example, logits), example.label) for example, logits in rows], may_abstain=False)

    def available_metrics(self) -> Mapping[str, Metric]:
        return ANSWER_METRICS

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        return [
            {
                "prediction": _best(example, logits),
                "probabilities": dict(zip(example.choices, logits.softmax(-1)[:, 1].tolist(), strict=True)),
                "logits": logits.tolist(),
            }
            for example, logits in zip(batch["examples"], out["logits"], strict=True)
        ]

    def jiant_rows(self, line: Line, split: str) -> list[dict[str, Any]]:
        ids = {"idx": line["idx"], "psg_idx": f"{split}-{line['meta']['passage']}", "qst_idx": line["idx"]}
        return [
            ids | {"ans_idx": number, "ans_str": candidate, "preds": logits}
            for number, (candidate, logits) in enumerate(zip(line["choices"], line["logits"], strict=True))
        ]


def _filled(example: Example) -> Options:
    """What precedes the gap is the lead, so that truncation spares the candidate."""
    query = example.text_b or ""
    return Options(example.text, query.partition(GAP)[0].rstrip(), [query.replace(GAP, c) for c in example.choices])


def _best(example: Example, logits: Tensor) -> str:
    """By the margin, which ranks as the probability does but never rounds to 1. A tie goes by the alphabet."""
    return min(zip((logits[:, 0] - logits[:, 1]).tolist(), example.choices, strict=True))[1]
