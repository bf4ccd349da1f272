"""What a `seq2seq` task tells of its references and its generated texts, in the log, the results and the report."""

from collections.abc import Hashable, Iterable
from typing import Any

from nlpmt.console import log
from nlpmt.data import Example
from nlpmt.data.dataset import Dataset
from nlpmt.metrics import Line, ReportSection, Tally
from nlpmt.metrics.answers import string_f1
from nlpmt.metrics.generation import is_reference, signatures
from nlpmt.tasks.overview import Overview, Splits

_REFERENCES_SHOWN = 3


class Seq2SeqOverview(Overview):
    has_classes = False

    def shown_label(self, example: Example) -> str:
        return " | ".join(example.label or ())

    def facts(self, splits: Splits) -> Iterable[str]:
        for split, data in _labelled(splits):
            count, cut = _total(data, "references"), _total(data, "cut_targets")
            what = "targets" if split == "train" else f"references of {len(data):,} sources"
            yield f"{split}: {count:,} {what}; {f'{cut:,}' if cut else 'none'} cut at max_length for the loss."
        how = "greedily" if self.task.beams == 1 else f"with {self.task.beams} beams"
        yield f"Texts are generated {how}, up to max_new_tokens = {self.task.max_new_tokens}."

    def scoring_warnings(self, splits: Splits) -> Iterable[str]:
        for split, data in _labelled(splits):
            of_all = f"of {_total(data, 'references'):,} {split} targets"
            if count := _total(data, "unknown_targets"):
                yield (
                    f"{count:,} {of_all} hold characters that the tokenizer does not know, so the model can never "
                    "write them. List these in special_tokens, or choose another model."
                )
            if split != "train" and (count := _total(data, "long_targets")):
                yield f"{count:,} {of_all} are longer than max_new_tokens = {self.task.max_new_tokens}. Raise it."

    def scored_with(self) -> dict[str, Any]:
        return {"generation": {key: getattr(self.task, key) for key in ("prefix", "beams", "max_new_tokens")}}

    def details(self, tally: Tally, scored: Dataset) -> dict[str, Any]:
        if cut := sum(tally["cut"]):
            log.warning(
                "%s: %s of %s generated texts were cut off at max_new_tokens = %d, and are scored as they are.",
                *(self.task.name, f"{cut:,}", f"{len(tally['cut']):,}", self.task.max_new_tokens),
            )
        return {
            "references": sum(tally["references"]),
            "cut_targets": _total(scored, "cut_targets"),
            "cut_outputs": cut,
            "signatures": signatures(tally, self.task.bleu_tokenizer or "none"),
        }


def _labelled(splits: Splits) -> Iterable[tuple[str, Dataset]]:
    return ((split, data) for split, data in splits.items() if data.summary.labelled)


def _total(data: Dataset, column: str) -> int:
    return int(data.column(column).sum())


class GeneratedTexts(ReportSection):
    """A text is the more wrong, the fewer words it shares with its nearest reference."""

    error_is_confidence = False

    def unit(self, line: Line) -> Hashable:
        return super().unit(line) or line["text"]

    def error(self, line: Line) -> float:
        if is_reference(line["prediction"], line["label"]):
            return 0.0
        return max(0.01, 1 - max(string_f1(line["prediction"], reference) for reference in line["label"]))

    def describe(self, line: Line) -> tuple[list[str], Any, Any]:
        nearest = sorted(line["label"], key=lambda reference: -string_f1(line["prediction"], reference))
        return [line["text"]], " | ".join(nearest[:_REFERENCES_SHOWN]), line["prediction"]
