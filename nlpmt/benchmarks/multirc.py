"""MultiRC (Khashabi et al. 2018): each answer to a question on a passage is true or false."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nlpmt.batch import Batch, Outputs
from nlpmt.benchmarks.layouts import Relabelled, both_jiants, check_version
from nlpmt.benchmarks.names import BINARY, TRUTH
from nlpmt.benchmarks.prediction_files import Line, SuperGlueFiles, numeric_id
from nlpmt.data import Example, Features, Record, Tokenizer
from nlpmt.kinds.classification import ClassificationTask
from nlpmt.kinds.multiple_choice import Options, encode_options
from nlpmt.metrics import Metric
from nlpmt.metrics.groups import QUESTION_METRICS
from nlpmt.tasks import gold, identifier, register_task
from nlpmt.tasks.texts import with_labels


def _answers(record: Record) -> Iterator[Example]:
    check_version(record)
    for question in record.children("passage.questions"):
        ids = {"passage": identifier(record, "idx"), "question": identifier(question, "idx")}
        for answer in question.children("answers"):
            yield Example(
                idx=identifier(answer, "idx"),
                text=record.text("passage.text"),
                text_b=question.text("question"),
                label=gold(answer, "label"),
                choices=[answer.text("text")],
                group=f"{ids['passage']}-{ids['question']}",
                meta=ids,
            )


@register_task("multirc")
class MultiRc(SuperGlueFiles, ClassificationTask):
    """An example is one answer, which is its only choice and may be empty. Its group is its question."""

    stem, labels, metrics, val_metric = "MultiRC", BINARY, tuple(QUESTION_METRICS), "avg"
    input_names = {"text": ("passage", "paragraph"), "text_b": ("question",), "choices": ("answer",)}
    file_sets = both_jiants("MultiRC", Relabelled(_answers, dict(zip(TRUTH, BINARY, strict=True))))

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        options = [Options.of(replace(example, choices=example.choices or [""])) for example in examples]
        return with_labels(encode_options(options, tokenizer), examples, self._label_id)

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        groups = [example.group or (example.text, example.text_b) for example in batch["examples"]]
        return {**super().tally(out, batch), "group": groups}

    def available_metrics(self) -> Mapping[str, Metric]:
        return {**super().available_metrics(), **QUESTION_METRICS}

    def submission(self, lines: Sequence[Line]) -> Iterable[Line]:
        passages: dict[int | str, dict[int | str, list[Line]]] = {}
        for line in lines:
            questions = passages.setdefault(numeric_id(line["meta"]["passage"]), {})
            answers = questions.setdefault(numeric_id(line["meta"]["question"]), [])
            answers.append({"idx": numeric_id(line["idx"]), "label": int(line["prediction"])})
        for passage, questions in passages.items():
            listed = [{"idx": question, "answers": answers} for question, answers in questions.items()]
            yield {"idx": passage, "passage": {"questions": listed}}

    def jiant_rows(self, line: Line, split: str) -> list[dict[str, Any]]:
        ids = {"psg_idx": line["meta"]["passage"], "qst_idx": line["meta"]["question"], "ans_idx": line["idx"]}
        return [row | ids | {"ans_str": line["choices"][0]} for row in super().jiant_rows(line, split)]
