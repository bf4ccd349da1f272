"""The `tagging` kind: one tag for each word."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from torch import Tensor

from nlpmt.batch import Batch, HeadOutput, Outputs
from nlpmt.data import Dialect, Example, Features, Record, Tokenizer, Tokens, read_tagged
from nlpmt.kinds.shared import sections
from nlpmt.kinds.shared.labelled import CrossEntropy, LabelledDeclaration, LabelledTask
from nlpmt.metrics import Metric
from nlpmt.metrics.tags import are_bio, tag_columns, tag_metrics
from nlpmt.model import Backbone, Encoded, Head, ScorerHead, token_scorer
from nlpmt.tasks import list_or_text, register_kind
from nlpmt.tasks.hf_export import ExportForm, label_config, longest_input, probe_texts, require_head
from nlpmt.tasks.labels import counts_by_label, distinct_labels
from nlpmt.tasks.texts import longest_text, with_labels


class TaggingHead(ScorerHead):
    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        words = batch["word_starts"]
        logits = encoded.like(self.scorer(encoded.tokens)).at(words).float()
        loss_sum, count = self.loss(logits, batch["labels"].values if "labels" in batch else None)
        return HeadOutput(loss_sum, count, {"logits": words.like(logits)})


class TaggingDeclaration(LabelledDeclaration):
    """Words and tags, each as a list or with spaces between them."""

    shared_keys = ("label", "labels")
    usual_columns = {"text": ("words", "tokens", "text"), "label": ("tags", "ner_tags", "labels", "label", "upos")}

    @staticmethod
    def read(path: Path, dialect: Dialect) -> Iterator[Record]:
        return read_tagged(path, dialect)

    def from_list(self, items: list[Any]) -> Mapping[str, Any]:
        return {"text": items}

    def read_text(self, record: Record) -> Any:
        return list_or_text(record, self.column(record, "text"))

    def complete(self, example: Example, record: Record) -> None:
        if record.has(column := self.column(record, "label")):
            example.label = list_or_text(record, column)


@register_kind("tagging")
class TaggingTask(LabelledTask):
    """An example's `text` is a list of words, and its label a list of as many tags.

    A word is read at its first sub-word. `out["logits"]` and `batch["labels"]` are `Ragged`, with one entry per word.
    """

    declared_with = TaggingDeclaration
    report_section = sections.Tags()
    exportable = True
    metrics: Sequence[str] = ()
    """By default `accuracy`; for BIO tags, the entities' `f1`, `precision` and `recall` before it."""
    labels_differ_by_case = True

    def labels_of(self, example: Example) -> Iterable[object]:
        return example.label

    def check(self, example: Example, split: str) -> None:
        example.text = example.text.split() if isinstance(example.text, str) else list(example.text)
        if not all(isinstance(word, str) for word in example.text):
            example.fail("the words must be strings")
        if not example.text and split == "train":
            example.fail("there are no words")
        if example.label is not None:
            example.label = example.label.split() if isinstance(example.label, str) else example.label
            if not isinstance(example.label, list | tuple):
                example.fail(f"the label must be a list of tags, not {example.label!r}")
            if len(example.label) != len(example.text):
                example.fail(f"there are {len(example.text)} words and {len(example.label)} tags")
            example.label = self.label_names(example)

    def survey(self, examples: Iterable[Example]) -> dict[str, Any]:
        found = super().survey(examples)
        if self.labels or not are_bio(found["labels"]):
            return found
        # Some tag sets give letter case a meaning, but B-PER and b-per are one tag.
        spellings = dict(zip(found["labels"], found["label_counts"], strict=True))
        names = distinct_labels(spellings)
        return {"labels": list(names), "label_counts": counts_by_label(names, spellings)}

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        sentences = tokenizer.tokens([" ".join(example.text) for example in examples])
        features = (
            _windows(_pieces(example.text, tokens, tokenizer.filler), tokenizer)
            for example, tokens in zip(examples, sentences, strict=True)
        )
        return with_labels(features, examples, self.label_ids)

    def build_head(self, backbone: Backbone) -> Head:
        scorer = token_scorer(backbone, self.options.head, len(self.labels))
        return TaggingHead(scorer, CrossEntropy(self.class_weights()))

    @classmethod
    def head_keys(cls) -> Collection[str]:
        return ("dropout", "class_weights")

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        require_head(head, TaggingHead)

        def ask(model: Any, stock: Any, example: Example) -> Tensor:
            inputs = stock(" ".join(example.text), return_tensors="pt")
            starts = [sum(len(word) + 1 for word in example.text[:number]) for number in range(len(example.text))]
            return model(**inputs).logits[0, [inputs.char_to_token(start) for start in starts]]

        probes = [Example(text=example.text.split()) for example in probe_texts(tokenizer)]
        limit = longest_input(tokenizer)
        note = f"A word's tag is that of its first sub-word. The run reads sentences over {limit} tokens in pieces."
        auto_class, config = "AutoModelForTokenClassification", label_config(self.labels)
        return ExportForm(auto_class, "token-classification", probes, ask, limit, config, notes=[note])

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        predicted = out["logits"].like(out["logits"].values.argmax(-1))
        return tag_columns(self.labels, batch["labels"].tolist(), predicted.tolist())

    def available_metrics(self) -> Mapping[str, Metric]:
        return tag_metrics(self.labels)

    def reported_metrics(self) -> list[str]:
        usual = ("f1", "precision", "recall", "accuracy") if are_bio(self.labels) else ("accuracy",)
        return list(dict.fromkeys([*(() if self.metrics else usual), *super().reported_metrics()]))

    @property
    def main_metric(self) -> str:
        if self.metrics or self.val_metric or self.options.val_metric:
            return super().main_metric
        return "f1" if are_bio(self.labels) else "accuracy"

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        return [
            {
                "prediction": [self.labels[best] for best in logits.argmax(-1).tolist()],
                "confidence": logits.softmax(-1).amax(-1).tolist(),
            }
            for logits in out["logits"]
        ]


def _pieces(words: Sequence[str], tokens: Tokens, filler: int) -> list[list[int]]:
    """The ids of each word, from one tokenisation of the sentence. A word that gives none gets the filler."""
    starts = list(accumulate((len(word) + 1 for word in words[:-1]), initial=0))
    pieces: list[list[int]] = [[] for _ in words]
    for token, (start, end) in zip(tokens.ids, tokens.offsets, strict=True):
        # By its last character, so that a token for the space in front of a word goes with the word before.
        pieces[max(0, bisect_right(starts, max(start - 1, end - 1)) - 1)].append(token)
    return [ids or [filler] for ids in pieces]


def _windows(pieces: Sequence[list[int]], tokenizer: Tokenizer) -> Features:
    """As many sequences as it takes to hold every word. Only a word that fills a whole sequence is cut."""
    room = longest_text(tokenizer)
    windows: list[list[list[int]]] = [[]]
    used = 0
    for ids in pieces:
        if windows[-1] and used + len(ids) > room:
            windows.append([])
            used = 0
        windows[-1].append(ids[:room])
        used += len(ids)
    sequences = [tokenizer.join([token for ids in window for token in ids]) for window in windows]
    word_starts, before = [], 0
    for window, sequence in zip(windows, sequences, strict=True):
        place = before + sequence.starts[0]
        for ids in window:
            word_starts.append(place)
            place += len(ids)
        before += len(sequence.ids)
    return Features(sequences, {"word_starts": word_starts}, truncated=any(len(ids) > room for ids in pieces))
