from itertools import combinations_with_replacement

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nlpmt.data.example import Example
from nlpmt.errors import DataError
from nlpmt.kinds.extractive_qa import ExtractiveQATask
from nlpmt.kinds.shared import passages
from tests.tasks.bench import Bench, forward


def question(passage, *answers, text_b="it ?", **fields):
    return Example(text=passage, text_b=text_b, label=list(answers), **fields)


def oracle(batch):
    """The outputs of a model that is sure of every window's gold positions."""
    lengths, gold = batch["sequence_lengths"].values.tolist(), batch["labels"].values.view(-1, 2)
    windows = [(20 * torch.eye(length)[:, places]).log_softmax(0) for length, places in zip(lengths, gold, strict=True)]
    return {"logits": batch["input_ids"].like(torch.cat(windows))}


def answers(bench):
    return [line["prediction"] for line in bench.task.predict(oracle(bench.batch()), bench.batch())]


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 200), st.integers(1, 60))
def test_windows_hold_every_span_of_half_their_width(length, width):
    starts, span = passages.window_starts(length, width), min(length, (width + 1) // 2)
    assert all(any(s <= at and at + span <= s + width for s in starts) for at in range(length - span + 1))


def test_an_answer_just_past_the_first_window_is_whole_in_another(tiny_model, tmp_path):
    example = question(
        " ".join(["the"] * 118 + ["good", "cat", "sat"] + ["on"] * 36), "good cat sat", text_b="it " * 11
    )
    bench = Bench(ExtractiveQATask, [example], tiny_model(), tmp_path, max_length=128)
    batch = bench.batch()
    assert batch["sequence_lengths"].tolist() == [[128, 128]]
    none, (start, end) = batch["labels"].values.view(-1, 2).tolist()
    assert none == [0, 0]
    assert bench.backbone.tokenizer.decode(batch["input_ids"].values[128:][start : end + 1]) == "good cat sat"
    assert answers(bench) == ["good cat sat"] and not bench.data["val"].summary.truncated


@pytest.mark.parametrize("architecture", ["bert", "roberta", "gpt2"])
@pytest.mark.parametrize("question_first", [True, False])
def test_gold_positions_give_back_the_gold_text(tiny_model, tmp_path, architecture, question_first):
    text = "Cat  sat in 東京, not 😀 Cafe\u0301 or Москва.\nThe mat"
    wanted = ["Cat", "東京", "京", "😀", "Cafe\u0301", "Москва", "The mat"]
    examples = [*(question(text, answer) for answer in wanted), question(text)]
    members = {"question_first": question_first}
    bench = Bench(ExtractiveQATask, examples, tiny_model(architecture), tmp_path, members=members, max_length=36)
    assert answers(bench) == [*wanted, ""]


def test_no_validation_question_leaves_the_denominator(tiny_model, tmp_path, caplog):
    val = [
        question("cat sat", "cat", text_b="it " * 40),
        question("the " * 5 + "cat " * 30, "cat " * 30),
        question("cat sat", "dog"),
        question("", "dog", text_b=""),
        question("cat sat", "dog", "sat"),
    ]
    bench = Bench(ExtractiveQATask, val[:1], tiny_model(), tmp_path, val, max_length=16)
    assert forward(bench.model(), bench.batch()).loss_sum.isfinite()
    assert bench.data["val"].summary.truncated == 4 and "whole gold answer for 3 of 5 questions" in caplog.text
    for rows in ([4, 0], [1], [2, 3]):
        bench.task.update_metrics(oracle(bench.batch(rows)), bench.batch(rows))
    f1 = (1 + 2 * 11 / (11 + 30) + 0 + 0 + 1) / 5
    assert bench.task.get_metrics() == pytest.approx({"f1": f1, "em": 2 / 5, "avg": (f1 + 2 / 5) / 2})


def test_the_empty_answer_needs_unanswerable_training_questions(tiny_model, tmp_path):
    answerable, unanswerable = question("cat sat", "cat"), question("cat sat")
    assert answers(Bench(ExtractiveQATask, [answerable], tiny_model(), tmp_path, [unanswerable])) == ["cat"]
    assert answers(Bench(ExtractiveQATask, [answerable, unanswerable], tiny_model(), tmp_path)) == ["cat", ""]


def test_an_answer_is_looked_for_near_its_offset_and_as_a_word(tiny_model, tmp_path):
    text = "scatter cat and cat"
    examples = [question(text, "cat"), question(text, "cat", spans=[[15, 18]]), question(text, "cat", spans=[[1, 4]])]
    found = Bench(ExtractiveQATask, examples, tiny_model(), tmp_path).batch()["examples"]
    assert [example.spans for example in found] == [[[8, 11]], [[16, 19]], [[1, 4]]]
    with pytest.raises(DataError, match="the answer 'dog' is not in the passage"):
        Bench(ExtractiveQATask, [question(text, "dog")], tiny_model(), tmp_path)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("whole_words", [False, True])
def test_the_best_span_is_that_of_a_full_search(seed, whole_words):
    text, offsets = "ab c de f", [(0, 1), (1, 2), (3, 4), (5, 6), (6, 7), (8, 9)]
    windows = [passages.Window(0, 4, 3), passages.Window(2, 6, 3)]
    scores = list(np.random.default_rng(seed).normal(size=(2, 8, 2)))
    spans = [
        (own[3 + start - first, 0] + own[3 + end - first, 1], offsets[start][0], offsets[end][1])
        for (first, stop, _), own in zip(windows, scores, strict=True)
        for start, end in combinations_with_replacement(range(first, stop), 2)
        if not whole_words or (start not in (1, 4) and end not in (0, 3))
    ]
    assert passages.best_answer(text, offsets, windows, scores, whole_words)[:2] == max(spans)[1:]


def test_the_loss_is_that_of_transformers_on_unpadded_windows(tiny_model, tmp_path):
    examples = [question("the cat sat on the mat and we saw it", "saw it"), question("dog", "dog")]
    bench = Bench(ExtractiveQATask, examples, tiny_model(), tmp_path, max_length=12)
    model, batch = bench.model(), bench.batch()
    stock = bench.backbone.load("AutoModelForQuestionAnswering")[0]
    stock.qa_outputs = model.branch("toy").head.scorer.output
    lengths = batch["sequence_lengths"].values.tolist()
    ids, types = (batch[name].values.split(lengths) for name in ("input_ids", "token_type_ids"))
    losses = [
        stock(window[None], token_type_ids=kinds[None], start_positions=gold[:1], end_positions=gold[1:]).loss
        for window, kinds, gold in zip(ids, types, batch["labels"].values.view(-1, 2), strict=True)
    ]
    result = forward(model, batch)
    assert result.loss_count == len(losses) == 3
    torch.testing.assert_close(result.loss_sum, sum(losses))


@pytest.mark.parametrize("lender_abstains", [False, True])
def test_a_borrowed_head_abstains_only_if_it_learnt_to(lender_abstains):
    lender = ExtractiveQATask()
    lender.may_abstain = lender_abstains
    assert ExtractiveQATask().borrow_from(lender) == {"may_abstain": lender_abstains}
