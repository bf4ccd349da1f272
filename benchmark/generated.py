"""Generates text with the token lengths of GLUE's tasks, and a random BERT, so that a benchmark needs no download."""

import string
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from nlpmt import Example
from nlpmt.errors import ConfigError
from nlpmt.model.randomness import seeded

# Tokens in an example of each whole training split, by the tokenizer of bert-base-uncased, with [CLS] and [SEP].
PERCENTILES = (0, 1, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 98, 99, 99.9, 100)
LENGTHS = {
    "cola": (4, 5, 6, 7, 8, 9, 10, 10, 11, 12, 14, 17, 20, 23, 25, 32, 47),
    "sts-b": (10, 13, 15, 16, 18, 19, 21, 23, 25, 28, 35, 51, 60, 70, 75, 93, 125),
    "mrpc": (19, 27, 32, 36, 41, 45, 50, 53, 57, 61, 64, 70, 74, 79, 83, 97, 103),
    "rte": (13, 21, 29, 33, 40, 45, 50, 56, 62, 72, 103, 135, 157, 183, 197, 246, 289),
}
PAIRS = ("sts-b", "mrpc", "rte")
LABELS = ("no", "yes")
SHORTEST = 4


def lengths(name: str, count: int, seed: int = 0) -> list[int]:
    """Lengths spread evenly over a task's percentiles, in random order. A number as the name is every length."""
    if name.isdecimal() and int(name) >= SHORTEST:
        return [int(name)] * count
    if name not in LENGTHS:
        raise ConfigError(f"Cannot generate {name!r}. Choose {', '.join(LENGTHS)}, or a length of {SHORTEST} or more.")
    percentiles = 100 * (np.random.default_rng(seed).permutation(count) + 0.5) / count
    return np.interp(percentiles, PERCENTILES, LENGTHS[name]).round().astype(int).tolist()


def examples(name: str, count: int, tokenizer: Any, seed: int = 0) -> list[Example]:
    """Random labels, and words of one token each, whose frequencies follow Zipf's law."""
    words, rng, pair = _single_tokens(tokenizer), np.random.default_rng(seed), name in PAIRS
    sizes = np.array(lengths(name, count, seed)) - tokenizer.num_special_tokens_to_add(pair)
    frequencies = 1 / np.arange(1, len(words) + 1)
    drawn = rng.choice(np.array(words, object), sizes.sum(), p=frequencies / frequencies.sum())
    made = []
    for text in np.split(drawn, sizes.cumsum()[:-1]):
        first, *second = map(" ".join, np.array_split(text, 1 + pair))
        made.append(Example(text=first, text_b=second[0] if pair else None, label=LABELS[rng.integers(2)]))
    return made


def _single_tokens(tokenizer: Any) -> list[str]:
    """The words that are one token, both at the start of a text and after a space."""
    words = sorted(word for word in tokenizer.get_vocab() if word.isascii() and word.isalpha())
    doubled = tokenizer([f"{word} {word}" for word in words], add_special_tokens=False)["input_ids"]
    return [word for word, ids in zip(words, doubled, strict=True) if len(ids) == 2]


def random_bert(folder: Path, **changes: Any) -> str:
    """Save bert-base with random weights, with `changes` to its config, and with a vocabulary of made-up words."""
    import transformers

    config = transformers.BertConfig(**changes)
    words = map("".join, product(string.ascii_lowercase, repeat=4))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *islice(words, config.vocab_size - 5)]
    transformers.BertTokenizer({token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    with seeded(0):
        transformers.BertModel(config).save_pretrained(folder)
    return str(folder)
