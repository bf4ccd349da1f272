"""One tag for each word."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from torch import nn

from nlpmt.batch import Batch, HeadOutput, Outputs
from nlpmt.data.example import Example, Features
from nlpmt.data.tokenizer import Tokenizer, Tokens
from nlpmt.kinds.labelled import CrossEntropy, LabelledTask
from nlpmt.kinds.texts import longest_text, with_labels
from nlpmt.metrics import Metric
from nlpmt.metrics.classes import class_metrics
from nlpmt.metrics.entities import ENTITY_METRICS, are_bio, entities
from nlpmt.model.backbone import Backbone
from nlpmt.model.classifiers import token_scorer
from nlpmt.model.encoded import Encoded
from nlpmt.model.head import Head
from nlpmt.tasks.labels import counts_by_label, distinct_labels


class TaggingHead(Head):
    def __init__(self, scorer: nn.Module, loss: nn.Module) -> None:
        super().__init__()
        self.scorer, self.loss = scorer, loss

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        words = batch["word_starts"]
        logits = encoded.like(self.scorer(encoded.tokens)).at(words).float()
        loss_sum, count = self.loss(logits, batch["labels"].values if "labels" in batch else None)
        return HeadOutput(loss_sum, count, {"logits": words.like(logits)})


class TaggingTask(LabelledTask):
    """An example's `text` is a list of words, and its label a list of as many tags.

    A word is read at its first sub-word. `out["logits"]` and `batch["labels"]` are `Ragged`, with one entry per word.
    """

    kind = "tagging"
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

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        tags = {"gold": batch["labels"], "predicted": out["logits"].like(out["logits"].values.argmax(-1))}
        columns = {name: ids.values.tolist() for name, ids in tags.items()}
        if are_bio(self.labels):
            for name, ids in tags.items():
                columns[f"{name}_entities"] = [set(entities([self.labels[i] for i in row])) for row in ids.tolist()]
        return columns

    def available_metrics(self) -> Mapping[str, Metric]:
        return class_metrics(len(self.labels)) | (ENTITY_METRICS if are_bio(self.labels) else {})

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
