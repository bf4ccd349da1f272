"""The diagnostic sets of GLUE and SuperGLUE, which are scored with another task's head."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from nlpmt.batch import Batch, Outputs
from nlpmt.benchmarks.layouts import TSV, Pair, Relabelled, one_file, own_id, without_placeholders
from nlpmt.benchmarks.names import PAIR_NAMES, THREE_WAY, TRUTH, TWO_WAY
from nlpmt.benchmarks.prediction_files import GlueFiles, Line, SuperGlueFiles, register_variant
from nlpmt.data import Example, Record
from nlpmt.kinds.classification import ClassificationTask
from nlpmt.metrics import Metric
from nlpmt.metrics.classes import category_correlations
from nlpmt.metrics.groups import PAIR_AGREEMENT
from nlpmt.tasks import Columns, FileSet, Parse, register_task

CATEGORIES = ("lex_sem", "pr_ar_str", "logic", "knowledge")


@dataclass(frozen=True)
class Tagged:
    """Adds to each example the tags in the four category columns. A cell may hold several, joined by `;`."""

    parse: Parse
    columns: Sequence[str]

    def __call__(self, record: Record) -> Iterator[Example]:
        cells = {name: record.text(at) for name, at in zip(CATEGORIES, self.columns, strict=True) if record.has(at)}
        tags = {name: sorted({tag.strip() for tag in cell.split(";")} - {""}) for name, cell in cells.items()}
        for example in self.parse(record):
            example.meta = {name: found for name, found in tags.items() if found}
            yield example


class CategoryDiagnostic(ClassificationTask):
    """Each category's metric brings one more for each of its tags, and is left out if no row has the category."""

    diagnostic = True
    metrics = (*CATEGORIES, "all_mcc", "accuracy")
    val_metric = "all_mcc"
    input_names = PAIR_NAMES

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        return {**super().tally(out, batch), "tags": [example.meta for example in batch["examples"]]}

    def available_metrics(self) -> Mapping[str, Metric]:
        usual = super().available_metrics()
        by_category = {name: Metric(partial(category_correlations, categories=[name]), low=-1) for name in CATEGORIES}
        return {**usual, **by_category, "all_mcc": usual["mcc"]}


def _glue_files(folders: Sequence[str], names: Mapping[str, str]) -> list[FileSet]:
    columns = ("Lexical Semantics", "Predicate-Argument Structure", "Logic", "Knowledge")
    row = Relabelled(Tagged(Columns("Premise", "Hypothesis", "Label"), columns), names)
    return [one_file(f"{folder}/diagnostic-full.tsv", row, TSV) for folder in folders]


@register_task("glue-diagnostic")
class GlueDiagnostic(GlueFiles, CategoryDiagnostic):
    stem, labels, use_classifier = "AX", THREE_WAY, "mnli"
    file_sets = [
        *_glue_files(("MNLI", "diagnostic"), {}),
        one_file("glue_diagnostics/test.jsonl", without_placeholders(Columns("premise", "hypothesis", "label"))),
    ]


register_variant(
    "glue-diagnostic-binary",
    GlueDiagnostic,
    labels=TWO_WAY,
    use_classifier=None,
    file_sets=_glue_files(("RTE", "MNLI", "diagnostic"), dict.fromkeys(("neutral", "contradiction"), "not_entailment")),
)


def _superglue_files(stem: str, second_name: str, parse: Parse, second_parse: Parse) -> list[FileSet]:
    """Where jiant 1 looks, where the official archive unpacks, and where jiant 2 keeps it."""
    own = Relabelled(parse, dict(zip(TRUTH, TWO_WAY, strict=True)))
    return [
        *(one_file(f"{folder}/{stem}.jsonl", own) for folder in ("RTE/diagnostics", stem)),
        one_file(f"superglue_{second_name}_diagnostics/test.jsonl", without_placeholders(second_parse)),
    ]


_BROAD_COVERAGE_ROW = Tagged(
    Pair("sentence1", "sentence2"), ("lexical-semantics", "predicate-argument-structure", "logic", "knowledge")
)


@register_task("broadcoverage-diagnostic")
class BroadCoverage(SuperGlueFiles, CategoryDiagnostic):
    stem, labels, use_classifier = "AX-b", TWO_WAY, "rte-superglue"
    file_sets = _superglue_files("AX-b", "broadcoverage", _BROAD_COVERAGE_ROW, Pair())


def _winogender(record: Record) -> Iterator[Example]:
    for example in Pair()(record):
        example.meta = {"pair_id": own_id(record, "pair_id")} if record.has("pair_id") else {}
        yield example


@register_task("winogender-diagnostic")
class Winogender(SuperGlueFiles, ClassificationTask):
    """Neighbouring rows differ only in a pronoun's gender."""

    stem, labels, metrics = "AX-g", TWO_WAY, ("accuracy", "gender_parity")
    diagnostic, use_classifier = True, "rte-superglue"
    input_names = PAIR_NAMES
    file_sets = _superglue_files("AX-g", "winogender", _winogender, _winogender)

    def checked_examples(self, split: str) -> Iterator[Example]:
        hypothesis = None
        for position, example in enumerate(super().checked_examples(split)):
            if position % 2 and self.has_gold(example) and example.text_b != hypothesis:
                example.fail("its hypothesis is not that of the row before. Rows must come in pairs that share one.")
            hypothesis, example.group = example.text_b, position // 2
            yield example

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        return {**super().tally(out, batch), "position": batch["position"].tolist()}

    def available_metrics(self) -> Mapping[str, Metric]:
        return {**super().available_metrics(), "gender_parity": PAIR_AGREEMENT}

    def jiant_rows(self, line: Line, split: str) -> list[dict[str, Any]]:
        return [row | line.get("meta", {}) for row in super().jiant_rows(line, split)]
