"""Morphological segmentation of Wixarika words."""

from collections.abc import Iterator

from nlpmt.benchmarks.layouts import BARE_TSV, layout
from nlpmt.data import Example, Record
from nlpmt.kinds.seq2seq import Seq2SeqTask
from nlpmt.tasks import Columns, register_task


def _word(record: Record) -> Iterator[Example]:
    if record.text(0).strip():
        yield from Columns(0, label=2)(record)


@register_task("seg-wix")
class WixarikaSegmentation(Seq2SeqTask):
    file_sets = [layout("seg/wix/{}.tsv", _word, BARE_TSV)]
    input_names = {"text": ("word", "source"), "label": ("segmentation", "target")}
    metrics = ("em", "perplexity")
    beams = 10
    max_new_tokens = 200
