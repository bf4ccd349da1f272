import random

import pytest

from nlpmt import ClassificationTask, Example, MultipleChoiceTask, SpanClassificationTask, Tokenizer
from nlpmt.config import InputOptions
from nlpmt.data import long_texts
from tests import support


def text(words, seed):
    chance = random.Random(seed)
    return "".join(chance.choice([*support.PLAIN, "zq"]) + " " * chance.choice([1, 1, 40]) for _ in range(words))


def examples(kind):
    for seed, sizes in enumerate([(3000, 5), (5, 3000), (900, 901), (901, 900), (3000, 200), (13, 14)]):
        first, second = (text(size, f"{seed} {size}") for size in sizes)
        at = first.index(next(word for word in first[len(first) // 2 :].split()[1:] or ["the"]), len(first) // 2)
        if kind is not SpanClassificationTask or sizes[0] > 100:
            yield Example(text=first, text_b=second, choices=["cat", "the dog"], spans=[[at, at + 1]])


@pytest.mark.parametrize(
    "stock", [support.wordpiece_tokenizer, lambda: support.byte_tokenizer(False, eos_token="</s>")]
)
@pytest.mark.parametrize("kind", [ClassificationTask, MultipleChoiceTask, SpanClassificationTask])
def test_a_part_gives_what_the_whole_text_gives(kind, stock, monkeypatch):
    tokenizer = Tokenizer(stock(), InputOptions(max_length=16), 512)
    found = kind().encode(list(examples(kind)), tokenizer)
    monkeypatch.setattr(long_texts, "_MARGIN", 10**9)
    assert found == kind().encode(list(examples(kind)), tokenizer)


@pytest.mark.parametrize("sizes", [(900, 901), (901, 900), (900, 900), (3000, 5)])
def test_a_pair_is_cut_as_by_transformers(sizes):
    stock, texts = (
        support.wordpiece_tokenizer(),
        [" ".join([word] * size) for word, size in zip("ab", sizes, strict=True)],
    )
    [found] = ClassificationTask().encode([Example(None, *texts)], Tokenizer(stock, InputOptions(max_length=16), 512))
    assert found.sequences[0].ids == stock(*texts, truncation=True, max_length=16)["input_ids"]


@pytest.mark.parametrize("kind", [ClassificationTask, MultipleChoiceTask, SpanClassificationTask])
def test_little_of_a_huge_text_is_tokenised(kind, monkeypatch):
    tokenizer, read = Tokenizer(support.wordpiece_tokenizer(), InputOptions(), 512), []
    call = tokenizer._call
    monkeypatch.setattr(tokenizer, "_call", lambda texts, **more: read.extend(map(len, texts)) or call(texts, **more))
    huge = Example(text="the cat " * 1_250_000, choices=["a", "b"], spans=[[5_000_000, 5_000_003]])
    [found] = kind().encode([huge], tokenizer)
    assert found.truncated and len(found.sequences[0].ids) == 256 and sum(read) < 10_000
