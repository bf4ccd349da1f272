from itertools import pairwise

import pytest
import torch

from nlpmt.config import InputOptions
from nlpmt.data.example import Example
from nlpmt.data.tokenizer import Tokenizer
from nlpmt.kinds.tagging import TaggingTask
from tests import support
from tests.tasks.bench import Bench, forward


def sentencepiece_tokenizer():
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    pieces = ["<unk>", "<s>", "</s>", "▁", "▁the", "▁cat", "▁s", *"abcdefghijklmnopqrstuvwxyz'(.)"]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    core.normalizer, core.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    core.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    return PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>")


TOKENIZERS = {
    "wordpiece": support.wordpiece_tokenizer,
    "roberta": lambda: support.byte_tokenizer(True),
    "gpt2": lambda: support.byte_tokenizer(False, eos_token="</s>"),
    "sentencepiece": sentencepiece_tokenizer,
}


def pieces_of_words(words, stock, max_length):
    [item] = TaggingTask().encode([Example(text=words)], Tokenizer(stock, InputOptions(max_length), 512))
    ids = [token for sequence in item.sequences for token in sequence.ids]
    return [ids[start:end] for start, end in pairwise([*item.tensors["word_starts"], len(ids)])], item


@pytest.mark.parametrize("max_length", [9, 256])
@pytest.mark.parametrize("name", TOKENIZERS)
def test_each_word_is_read_at_its_own_first_piece(name, max_length):
    stock, words = TOKENIZERS[name](), ["the", "zq", "cat", "n't", "(", "six", "u.s.", "a b", "the"]
    pieces, item = pieces_of_words(words, stock, max_length)
    ordinary = [[token for token in ids if token not in (*stock.all_special_ids, 1, 2)] for ids in pieces]
    spelt = ["".join(stock.convert_ids_to_tokens(ids)).translate(dict.fromkeys(map(ord, "#Ġ▁"))) for ids in ordinary]
    assert spelt == [word.replace(" ", "") for word in words]
    assert all(stock.convert_ids_to_tokens(ids[0]) not in "Ġ▁" for ids in pieces)
    assert not item.truncated


@pytest.mark.parametrize("name", TOKENIZERS)
def test_words_without_tokens_and_in_other_scripts_keep_their_places(name):
    stock, words = TOKENIZERS[name](), ["\u200b", "cat", "", "\ufeff", "東京", "😀", "cat", "\u0301"]
    pieces, _ = pieces_of_words(words, stock, 256)
    assert len(pieces) == len(words) and all(pieces)
    assert ["cat" in stock.convert_ids_to_tokens(ids[0]) for ids in pieces] == [word == "cat" for word in words]


def test_every_word_of_an_overlong_sentence_is_scored(tiny_model, tmp_path):
    long = Example(text=["the"] * 40 + ["cat", "x" * 30, "sat"], label=["O"] * 40 + ["B-PET", "O", "O"])
    bench = Bench(TaggingTask, [long], tiny_model(), tmp_path, [long, Example(text=[], label=[])], max_length=16)
    batch = bench.batch()
    result = forward(bench.model(), batch)
    assert batch["sequence_lengths"].values.max() == 16 and result.loss_count == 43
    assert batch["input_ids"].values[batch["word_starts"].values[40]] == bench.backbone.tokenizer.vocab["cat"]
    assert [len(line["prediction"]) for line in bench.task.predict(result.outputs, batch)] == [43, 0]
    assert bench.data["val"].summary.truncated == 1


@pytest.mark.parametrize("batches", [[[0, 1, 2]], [[0], [1], [2]], [[2, 0], [1]]])
def test_entities_end_with_their_sentence(tiny_model, tmp_path, batches):
    gold = ["O B-A", "I-A O B-B", "B-A I-A"]
    predicted = ["O B-A", "B-A O O", "B-A B-A"]
    examples = [Example(text="cat " * len(tags.split()), label=tags) for tags in gold]
    bench = Bench(TaggingTask, examples, tiny_model(), tmp_path)
    for rows in batches:
        batch = bench.batch(rows)
        ids = torch.tensor([bench.task.labels.index(tag) for row in rows for tag in predicted[row].split()])
        bench.task.update_metrics({"logits": batch["labels"].like(torch.eye(4)[ids])}, batch)
    assert bench.task.get_metrics() == {"f1": 2 / 4, "precision": 2 / 4, "recall": 2 / 4, "accuracy": 4 / 7}
    assert bench.task.main_metric == "f1"


def test_letter_case_tells_tags_apart_unless_they_are_bio(tiny_model, tmp_path):
    plain = Bench(TaggingTask, [Example(text="a b c", label="Np NP NP")], tiny_model(), tmp_path).task
    assert (plain.labels, plain.reported_metrics(), plain.main_metric) == (("NP", "Np"), ["accuracy"], "accuracy")
    bio = Bench(TaggingTask, [Example(text="a b c d", label="B-X b-x B-X O")], tiny_model(), tmp_path).task
    assert (bio.labels, bio.label_counts) == (("B-X", "O"), (3, 1))
