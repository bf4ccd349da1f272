"""SuperGLUE (Wang et al. 2019). MultiRC, ReCoRD and the diagnostics have modules of their own."""

import re
from collections.abc import Iterator, Mapping

from nlpmt.benchmarks.layouts import Pair, Relabelled, both_jiants, check_version, own_id
from nlpmt.benchmarks.names import BINARY_METRICS, PAIR_NAMES, THREE_WAY, TRUTH, TWO_WAY
from nlpmt.benchmarks.prediction_files import SuperGlueFiles
from nlpmt.data import Example, Record
from nlpmt.kinds.classification import ClassificationTask
from nlpmt.kinds.multiple_choice import MultipleChoiceTask
from nlpmt.kinds.span_classification import SpanClassificationTask
from nlpmt.metrics import Metric
from nlpmt.tasks import GROUPS, gold, register_task

_CLASS_METRICS = ("accuracy", "f1", "precision", "recall")


@register_task("boolq")
class BoolQ(SuperGlueFiles, ClassificationTask):
    stem, labels, metrics = "BoolQ", TRUTH, BINARY_METRICS
    input_names = {"text": ("passage",), "text_b": ("question",)}
    file_sets = both_jiants("BoolQ", Pair("passage", "question"))


@register_task("commitbank")
class CommitmentBank(SuperGlueFiles, ClassificationTask):
    stem, labels, metrics, val_metric = "CB", THREE_WAY, _CLASS_METRICS, "f1"
    input_names = PAIR_NAMES
    file_sets = both_jiants("CB", Pair())


@register_task("rte-superglue")
class RteSuperGlue(SuperGlueFiles, ClassificationTask):
    stem, labels = "RTE", TWO_WAY
    input_names = PAIR_NAMES
    file_sets = both_jiants("RTE", Relabelled(Pair(), dict(zip(TRUTH, TWO_WAY, strict=True))))


def _copa(record: Record) -> Iterator[Example]:
    prompt = "What was the cause of this?" if record.text("question") == "cause" else "What happened as a result?"
    choices = [record.text("choice1"), record.text("choice2")]
    yield Example(own_id(record), record.text("premise"), prompt, gold(record, "label"), choices)


@register_task("copa")
class Copa(SuperGlueFiles, MultipleChoiceTask):
    stem = "COPA"
    input_names = {"text": (), "text_b": ()}
    file_sets = both_jiants("COPA", _copa)


def _wic(record: Record) -> Iterator[Example]:
    check_version(record)
    for example in Pair("sentence1", "sentence2")(record):
        example.spans = [[record.integer(f"start{n}"), record.integer(f"end{n}"), n - 1] for n in (1, 2)]
        yield example


@register_task("wic")
class Wic(SuperGlueFiles, SpanClassificationTask):
    stem, labels, metrics = "WiC", TRUTH, _CLASS_METRICS
    span_count, reads_whole_input = 2, True
    input_names = PAIR_NAMES
    file_sets = both_jiants("WiC", _wic)


def _winograd(record: Record) -> Iterator[Example]:
    spans = [_winograd_span(record, f"target.span{number}") for number in (1, 2)]
    yield Example(own_id(record), record.text("text"), label=gold(record, "label"), spans=spans)


def _winograd_span(record: Record, name: str) -> list[int]:
    """From word numbers to characters. What clings to the words, such as a comma, is left out."""
    text, first, wanted = record.text("text"), record.integer(f"{name}_index"), record.text(f"{name}_text").split()
    words = list(re.finditer(r"\S+", text))
    if not 0 <= first < first + len(wanted) <= len(words):
        record.fail(f"{name} has {len(wanted)} words from word {first} on, and the text has {len(words)}.")
    start, end = words[first].start(), words[first + len(wanted) - 1].end()
    exact = re.compile(r"\s+".join(map(re.escape, wanted)), re.IGNORECASE).search(text, start, end)
    return list(exact.span()) if exact else [start, end]


@register_task("winograd-coreference")
class Winograd(SuperGlueFiles, SpanClassificationTask):
    stem, labels, metrics, val_metric = "WSC", TRUTH, ("f1", "acc"), "acc"
    span_count, obeys_max_seq_len = 2, False
    file_sets = both_jiants("WSC", _winograd)

    def available_metrics(self) -> Mapping[str, Metric]:
        usual = super().available_metrics()
        return {**usual, "acc": usual["accuracy"]}

    def submitted(self, prediction: str) -> str:
        return prediction.capitalize()


_SCORED = ("boolq", "commitbank", "copa", "multirc", "record", "rte-superglue", "wic", "winograd-coreference")
GROUPS["superglue"] = tuple(sorted([*_SCORED, "broadcoverage-diagnostic", "winogender-diagnostic"]))
