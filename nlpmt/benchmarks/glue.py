"""GLUE (Wang et al. 2019), in the layout of its own download or in jiant 2's. MNLI is in `nli`."""

from dataclasses import replace

from nlpmt.benchmarks.layouts import BARE_TSV, TSV, jiant2
from nlpmt.benchmarks.names import BINARY, BINARY_METRICS, PAIR_NAMES, SENTENCE_NAMES, TWO_WAY
from nlpmt.benchmarks.prediction_files import GlueFiles, register_variant
from nlpmt.data import Dialect
from nlpmt.kinds.classification import ClassificationTask
from nlpmt.kinds.regression import RegressionTask
from nlpmt.tasks import GROUPS, Columns, DataFile, FileSet, register_task

_TEXT = Columns("text", label="label")
_TEXTS = Columns("text_a", "text_b", "label")
_INFERENCE = Columns("premise", "hypothesis", "label")


def _folder(name: str, columns: Columns, test: Columns | None = None, dialect: Dialect = TSV) -> FileSet:
    return {
        "train": [DataFile(f"{name}/train.tsv", columns, dialect)],
        "val": [DataFile(f"{name}/dev.tsv", columns, dialect)],
        "test": [DataFile(f"{name}/test.tsv", test or replace(columns, label=None), TSV)],
    }


@register_task("cola")
class Cola(GlueFiles, ClassificationTask):
    stem, labels, metrics = "CoLA", BINARY, ("mcc", "accuracy")
    input_names = SENTENCE_NAMES
    file_sets = [_folder("CoLA", Columns(3, label=1), test=Columns(1), dialect=BARE_TSV), jiant2("cola", _TEXT)]


@register_task("sst")
class Sst(GlueFiles, ClassificationTask):
    stem, labels = "SST-2", BINARY
    input_names = SENTENCE_NAMES
    file_sets = [_folder("SST-2", Columns(0, label=1), test=Columns(1)), jiant2("sst", _TEXT)]


@register_task("mrpc")
class Mrpc(GlueFiles, ClassificationTask):
    stem, labels, metrics = "MRPC", BINARY, BINARY_METRICS
    input_names = {"text": ("#1 String", "sentence1"), "text_b": ("#2 String", "sentence2"), "label": ("Quality",)}
    file_sets = [_folder("MRPC", Columns(3, 4, label=0)), jiant2("mrpc", _TEXTS)]


@register_task("qqp")
class Qqp(GlueFiles, ClassificationTask):
    stem, labels, metrics = "QQP", BINARY, BINARY_METRICS
    input_names = {"text": ("question1",), "text_b": ("question2",), "label": ("is_duplicate",)}
    file_sets = [_folder("QQP", Columns(3, 4, label=5), test=Columns(1, 2)), jiant2("qqp", _TEXTS)]


@register_task("sts-b")
class StsB(GlueFiles, RegressionTask):
    stem = "STS-B"
    input_names = {**PAIR_NAMES, "label": ("score",)}
    file_sets = [_folder("STS-B", Columns(7, 8, label=9, numeric=True)), jiant2("stsb", replace(_TEXTS, numeric=True))]

    def submitted(self, prediction: float) -> str:
        return f"{min(max(0.0, prediction), 5.0):.3f}"


@register_task("qnli")
class Qnli(GlueFiles, ClassificationTask):
    stem, labels = "QNLI", TWO_WAY
    input_names = {"text": ("question",), "text_b": ("sentence",)}
    file_sets = [_folder("QNLI", Columns(1, 2, label=3)), jiant2("qnli", _INFERENCE)]


@register_task("rte")
class Rte(GlueFiles, ClassificationTask):
    stem, labels = "RTE", TWO_WAY
    input_names = PAIR_NAMES
    file_sets = [_folder("RTE", Columns(1, 2, label=3)), jiant2("rte", _INFERENCE)]


@register_task("wnli")
class Wnli(GlueFiles, ClassificationTask):
    stem, labels = "WNLI", BINARY
    input_names = PAIR_NAMES
    file_sets = [_folder("WNLI", Columns(1, 2, label=3)), jiant2("wnli", _INFERENCE)]


for _task in (Qnli, Qqp, StsB):
    register_variant(f"{_task.name}-alt", _task)

GROUPS["glue"] = ("cola", "glue-diagnostic", "mnli", "mrpc", "qnli", "qqp", "rte", "sst", "sts-b", "wnli")
