"""Checks and encodings that several kinds share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from nlpmt.data import Example, Features, Tokenizer
from nlpmt.data.long_texts import is_longer, leading_ids


def texts_of(example: Example) -> tuple[str, ...]:
    """Its one text, or its two."""
    return (example.text,) if example.text_b is None else (example.text, example.text_b)


def check_texts(example: Example, split: str) -> None:
    """An empty text is malformed in training. Elsewhere it is predicted, so that no row goes missing."""
    for text in texts_of(example):
        if not isinstance(text, str):
            example.fail(f"a text must be a string, not {type(text).__name__}")
        if split == "train" and not text.strip():
            example.fail("a text is empty")


def answers_of(example: Example) -> list[str]:
    """A label that lists answers, or is one."""
    answers = [example.label] if isinstance(example.label, str) else example.label
    if not isinstance(answers, list | tuple) or not all(isinstance(answer, str) for answer in answers):
        example.fail(f"the label must be a list of answer strings, not {example.label!r}")
    return list(answers)


def longest_text(tokenizer: Tokenizer) -> int:
    """How many tokens a text may keep when it is alone in its sequence."""
    return tokenizer.fit(tokenizer.max_length)[0]


def encode_texts(examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
    """One sequence for each example."""
    limit = tokenizer.max_length
    ids = iter(leading_ids(tokenizer, [text for example in examples for text in texts_of(example)], limit))
    features = []
    for texts in map(texts_of, examples):
        parts = [next(ids) for _ in texts]
        # Of two texts that are both cut, the longer gets the odd token.
        if parts[1:] and min(map(len, parts)) > limit and is_longer(tokenizer, *texts):
            parts[1].pop()
        sequence, truncated = tokenizer.fit_and_join(*parts)
        features.append(Features([sequence], truncated=truncated))
    return features


def with_labels(
    features: Iterable[Features], examples: Sequence[Example], labels: Callable[[Example], Any]
) -> list[Features]:
    """The features, with the tensor `labels` added for each example that has gold."""
    return [
        item if example.label is None else replace(item, tensors={**item.tensors, "labels": labels(example)})
        for item, example in zip(features, examples, strict=True)
    ]
