"""Questions on one sentence: QAMR (Michael et al. 2018) and QA-SRL Bank 2.0 (FitzGerald et al. 2018)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from nlpmt.benchmarks.layouts import layout
from nlpmt.benchmarks.prediction_files import Line, tsv
from nlpmt.data import Dialect, Example, Record, read_table
from nlpmt.errors import BadRow, DataError
from nlpmt.kinds.extractive_qa import ExtractiveQATask
from nlpmt.storage import escape_formula
from nlpmt.tasks import DataFile, FileSet, register_task

_BARE_TSV = Dialect(header=False, separator="\t", quoting=False, extra_fields=True)
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "``": '"', "''": '"'}


class Sentence(NamedTuple):
    """Running text, and the characters of each token that it was made from."""

    text: str
    offsets: Sequence[tuple[int, int]]

    def example(self, record: Record, question: str, span: tuple[int, int] | None) -> Example:
        """The question whose answer is the tokens of `span`, end exclusive."""
        if span is None:
            return Example(text=self.text, text_b=question)
        if not 0 <= span[0] < span[1] <= len(self.offsets):
            record.fail(f"the answer to {question!r} lies outside the sentence's {len(self.offsets)} tokens.")
        start, end = self.offsets[span[0]][0], self.offsets[span[1] - 1][1]
        return Example(text=self.text, text_b=question, label=[self.text[start:end]], spans=[[start, end]])


@cache
def _moses() -> Any:
    from sacremoses import MosesDetokenizer

    return MosesDetokenizer(lang="en")


@lru_cache(maxsize=256)
def detokenise(tokens: tuple[str, ...]) -> Sentence:
    """Join treebank tokens by Moses' rules."""
    words = [_ESCAPES.get(token, token).replace("``", '"').replace("''", '"') for token in tokens]
    letters = ["".join(word.split()) for word in words]
    text = _moses().detokenize(words, unescape=False)
    if "".join(text.split()) != "".join(letters):  # Moses took a token for its own markup
        text = " ".join(words)
    places = [*(place for place, character in enumerate(text) if not character.isspace()), len(text)]
    bounds = pairwise(accumulate(map(len, letters), initial=0))
    return Sentence(text, [(places[a], places[b - 1] + 1 if b > a else places[a]) for a, b in bounds])


class SentenceQuestions(ExtractiveQATask):
    may_abstain, question_first, whole_words = False, False, True
    val_metric, val_is_ordered = "avg", True


@dataclass(frozen=True)
class _QamrRow:
    """A row names its sentence, which lies in another file."""

    path: Path

    @cached_property
    def sentences(self) -> dict[str, str]:
        try:
            return {record.text(0): record.text(1) for record in read_table(self.path, _BARE_TSV)}
        except BadRow as error:  # not a row of the split, so not one to skip
            raise DataError(str(error)) from None

    def __call__(self, record: Record) -> Iterator[Example]:
        if (tokens := self.sentences.get(record.text(0))) is None:
            record.fail(f"the sentence {record.text(0)!r} is not in {self.path}.")
        numbers = record.text(6).split() if record.has(6) else []
        if not all(number.isdecimal() and len(number) < 9 for number in numbers):
            record.fail(f"the answer {record.text(6)!r} should be token numbers, with spaces between them.")
        span = (min(map(int, numbers)), max(map(int, numbers)) + 1) if numbers else None
        yield detokenise(tuple(filter(None, tokens.split(" ")))).example(record, record.text(5), span)


def _qamr_files(folder: str, questions: str, val: str) -> FileSet:
    sentences = DataFile(f"{folder}/wiki-sentences.tsv", lambda record: (), _BARE_TSV)
    parse = _QamrRow(Path(sentences.path))
    splits = layout(f"{questions}/{{}}.tsv", parse, _BARE_TSV, val=val)
    return {split: [*files, sentences] for split, files in splits.items()}


@register_task("qamr")
class Qamr(SentenceQuestions):
    file_sets = [_qamr_files("QAMR/qamr/data", "QAMR/qamr/data/filtered", "dev"), _qamr_files("qamr", "qamr", "val")]

    def files(self, split: str) -> Sequence[DataFile]:
        return [
            replace(file, parse=_QamrRow(self.data_dir / file.parse.path)) if isinstance(file.parse, _QamrRow) else file
            for file in super().files(split)
        ]


def _qasrl(record: Record) -> Iterator[Example]:
    """One example for each span of each valid judgment."""
    sentence = detokenise(tuple(map(str, record.items("sentenceTokens"))))
    try:
        asked = [
            (question, (int(start), int(end)))
            for verb in record.value("verbEntries").values()
            for question, about in verb["questionLabels"].items()
            for judgment in about["answerJudgments"]
            if judgment["isValid"]
            for start, end in judgment["spans"]
        ]
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        record.fail("verbEntries should hold questionLabels, whose answerJudgments have isValid and spans.")
    for question, span in asked:
        yield sentence.example(record, question, span)


@register_task("qasrl")
class Qasrl(SentenceQuestions):
    file_sets = [layout("QASRL/orig/{}.jsonl.gz", _qasrl, val="dev"), layout("qasrl/{}.jsonl.gz", _qasrl)]

    def benchmark_files(self, lines: Sequence[Line], split: str, strict: bool) -> Mapping[str, str]:
        rows = [(i, *(line["span"] or ("", "")), escape_formula(line["prediction"])) for i, line in enumerate(lines)]
        return {f"{self.name}_{split}.tsv": tsv(("", "preds_span_start", "preds_span_end", "preds_span_str"), rows)}
