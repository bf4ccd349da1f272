"""MNLI (Williams et al. 2018) with its variants, SNLI (Bowman et al. 2015) and SciTail (Khot et al. 2018)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nlpmt.batch import Batch, Outputs
from nlpmt.benchmarks.layouts import BARE_TSV, TSV, Pair, jiant2, layout, own_id, without_placeholders
from nlpmt.benchmarks.names import NLI_NAMES, THREE_WAY
from nlpmt.benchmarks.prediction_files import GlueFiles, Line, register_variant
from nlpmt.data import Example, Record
from nlpmt.kinds.classification import ClassificationTask
from nlpmt.metrics import Metric, Tally
from nlpmt.metrics.classes import class_metrics, correct
from nlpmt.metrics.sufficient_stats import Statistics, mean
from nlpmt.tasks import Columns, DataFile, FileSet, Parse, register_task, spelling

HALVES = {"matched": "m", "mismatched": "mm"}
GENRES = ("fiction", "slate", "government", "telephone", "travel")
_HYPOTHESIS_NAMES = {"text": NLI_NAMES["text_b"], "label": NLI_NAMES["label"]}


@dataclass(frozen=True)
class _MnliRow:
    """Marks examples as matched or mismatched ones, and keeps to a genre if one is given."""

    parse: Parse
    half: str | None = None
    genre: str | None = None

    def __call__(self, record: Record) -> Iterator[Example]:
        if self.genre is None or record.text(3) == self.genre:
            for example in self.parse(record):
                example.meta = {"half": self.half} if self.half else {}
                yield example


def _mnli_files(genre: str | None = None, hypothesis_only: bool = False) -> list[FileSet]:
    def tsv(name: str, label: int | None, half: str | None = None) -> DataFile:
        columns = Columns(9, label=label) if hypothesis_only else Columns(8, 9, label)
        return DataFile(f"MNLI/{name}.tsv", _MnliRow(columns, half, genre), TSV)

    def jsonl(split: str, half: str | None = None) -> DataFile:
        columns = Columns("hypothesis", label="label") if hypothesis_only else Columns("premise", "hypothesis", "label")
        folder = "mnli_mismatched" if half == "mismatched" else "mnli"
        return DataFile(f"{folder}/{split}.jsonl", _MnliRow(without_placeholders(columns), half))

    def second_layout(*halves: str) -> FileSet:
        return {"train": [jsonl("train")]} | {s: [jsonl(s, half) for half in halves] for s in ("val", "test")}

    own = {
        "train": [tsv("train", 11)],
        "val": [tsv(f"dev_{half}", 15, half) for half in HALVES],
        "test": [tsv(f"test_{half}", None, half) for half in HALVES],
    }
    return [own] if genre else [own, second_layout(*HALVES), second_layout("matched")]  # jiant 2 drops the genre


def _accuracy_of(half: str) -> Metric:
    """It gives no score where the tally has no row of that half, as in training."""

    def statistics(tally: Tally) -> Statistics:
        counted = [found == half for found in tally["half"]]
        return mean([right and own for right, own in zip(correct(tally), counted, strict=True)], counted)

    return Metric(lambda tally: statistics(tally).value() if half in tally["half"] else {}, statistics=statistics)


_BY_HALF = {f"accuracy_{half}": _accuracy_of(half) for half in HALVES}


@register_task("mnli")
class Mnli(GlueFiles, ClassificationTask):
    stem, labels, metrics, val_is_ordered = "MNLI", THREE_WAY, ("accuracy", *_BY_HALF), True
    input_names = NLI_NAMES
    file_sets = _mnli_files()

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        return {**super().tally(out, batch), "half": [example.meta.get("half") for example in batch["examples"]]}

    def available_metrics(self) -> Mapping[str, Metric]:
        return {**super().available_metrics(), **_BY_HALF}

    def file_parts(self, lines: Sequence[Line], split: str) -> list[tuple[str, str, Sequence[Line]]]:
        if split != "test":  # jiant's file for these holds label ids
            ids = [{**line, "prediction": self.labels.index(line["prediction"])} for line in lines]
            return [(self.name, self.name, ids)]
        parts = {short: [line for line in lines if line["meta"]["half"] == half] for half, short in HALVES.items()}
        return [(f"{self.name}-{short}", f"{self.stem}-{short}", part) for short, part in parts.items() if part]


@register_task("mnli-two")
class MnliTwo(Mnli):
    """Trained on three classes, and scored on entailment against the other two."""

    stem = ""

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        tally, entailment = super().tally(out, batch), self.labels.index("entailment")
        return {**tally, **{name: [int(i == entailment) for i in tally[name]] for name in ("gold", "predicted")}}

    def available_metrics(self) -> Mapping[str, Metric]:
        return {**class_metrics(2), **_BY_HALF}


def _register_hypothesis_only(name: str, base: type[Mnli], genre: str | None = None, **changes: object) -> None:
    file_sets = _mnli_files(genre, hypothesis_only=True)
    register_variant(name, base, file_sets=file_sets, input_names=_HYPOTHESIS_NAMES, **changes)


register_variant("mnli-alt", Mnli)
_register_hypothesis_only("mnli-ho", Mnli)
_register_hypothesis_only("mnli-two-ho", MnliTwo)
for _genre in GENRES:
    register_variant(f"mnli-{_genre}", Mnli, file_sets=_mnli_files(_genre), metrics=("accuracy",))
    _register_hypothesis_only(f"mnli-{_genre}-ho", Mnli, _genre, metrics=("accuracy",))


def _snli(record: Record) -> Iterator[Example]:
    """A pair on which the annotators found no majority is no example."""
    parse: Parse = Pair() if record.has("premise") else Columns("sentence1", "sentence2", "gold_label")
    for example in parse(record):
        example.idx = own_id(record, "pairID")
        if spelling(example.label) not in ("-", "-1"):
            yield example


@register_task("snli")
class Snli(ClassificationTask):
    labels = THREE_WAY
    input_names = NLI_NAMES
    file_sets = [layout("SNLI/{}.jsonl", _snli, val="dev"), layout("snli/{}.jsonl", _snli)]


@register_task("scitail")
class SciTail(ClassificationTask):
    labels = ("neutral", "entails")
    input_names = NLI_NAMES
    file_sets = [
        layout("SciTailV1.1/tsv_format/scitail_1.0_{}.tsv", Columns(0, 1, label=2), BARE_TSV, val="dev"),
        jiant2("scitail", Pair()),
    ]
