import math
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nlpmt.batch import Ragged
from nlpmt.config import HeadOptions, InputOptions
from nlpmt.data.example import Example
from nlpmt.data.tokenizer import Tokenizer
from nlpmt.errors import ConfigError, DataError
from nlpmt.kinds.span_classification import (
    OneAgainstRest,
    SpanClassificationHead,
    SpanClassificationTask,
    SpanPooler,
)
from nlpmt.model.head import Encoded
from nlpmt.model.layout import Layout
from nlpmt.tasks.preparation import TaskData
from tests import support

WORDPIECE = support.wordpiece_tokenizer()

PLUGIN = """
from nlpmt import Example, register_task
from nlpmt.kinds.span_classification import SpanClassificationTask
from tests.support import sentences

@register_task("marks")
class Marks(SpanClassificationTask):
    reads_whole_input = True

    def examples(self, split):
        for (text, mood), (other, _) in zip(sentences(13, split), sentences(13, 0)):
            yield Example(text=text, text_b=other, spans=[[0, len(text) // 2], [1, len(other), 1]], label=mood)
"""


def task_over(*examples, **members):
    return type("Marks", (SpanClassificationTask,), {"name": "marks", "examples": lambda *_: examples, **members})()


def encode(example, stock=WORDPIECE, **limits):
    return SpanClassificationTask().encode([example], Tokenizer(stock, InputOptions(**limits), 512))[0]


def marked(features, stock=WORDPIECE):
    ids = features.sequences[0].ids
    return [stock.convert_ids_to_tokens([ids[place] for place in places]) for places in features.tensors.values()]


def find(word, text):
    return list(re.search(word, text).span())


@pytest.mark.parametrize("stock", [WORDPIECE, support.byte_tokenizer(True), support.byte_tokenizer(False)])
def test_spans_go_through_one_tokenisation(stock):
    text, other = "é 猫 the  cat, a zyx cat", "good dog."
    features = encode(Example(text=text, text_b=other, spans=[find("zyx cat", text), [*find("dog", other), 1]]), stock)
    assert features.sequences[0].ids == stock(text, other)["input_ids"]
    assert [re.sub("##|Ġ", "", "".join(tokens)) for tokens in marked(features, stock)] == ["zyxcat", "dog"]


def test_a_window_moves_to_a_span_past_the_limit():
    text = "cat " * 40 + "good" + " dog" * 40
    features = encode(Example(text=text, spans=[find("good", text)]), max_length=16)
    assert WORDPIECE.convert_ids_to_tokens(features.sequences[0].ids[1:-1]) == ["cat"] * 6 + ["good"] + ["dog"] * 7
    assert marked(features) == [["good"]] and features.truncated


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(0, 20), min_size=5, max_size=5), st.integers(5, 60), st.none() | st.integers(3, 30))
def test_spans_survive_truncation_or_are_reported(gaps, limit, max_seq_len):
    text = "cat " * gaps[0] + "good " + "cat " * gaps[1] + "bad" + " cat" * gaps[2]
    other = "dog " * gaps[3] + "fine" + " dog" * gaps[4]
    spans = [find("bad", text), [*find("fine", other), 1], find("good", text)]
    example = Example(text=text, text_b=other, spans=spans, where="file:7")
    if 3 + gaps[1] + 3 > limit:
        with pytest.raises(DataError, match=r"file:7: the spans .* Raise max_length"):
            encode(example, max_length=limit, max_seq_len=max_seq_len)
        return
    features, field = encode(example, max_length=limit, max_seq_len=max_seq_len), (max_seq_len or 100) - 2
    wanted = max(gaps[1] + 2, min(field, sum(gaps[:3]) + 2)) + min(field, sum(gaps[3:]) + 1)
    assert marked(features) == [["bad"], ["fine"], ["good"]]
    assert len(features.sequences[0].ids) == min(limit, 3 + wanted)
    assert features.truncated == (len(features.sequences[0].ids) < sum(gaps) + 6)


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([], "must be a list"),
        ([0, 3], "a span must be"),
        ([[0, 1.5]], "whole numbers"),
        ([[3, 3]], "is empty or lies outside"),
        ([[-1, 3]], "is empty or lies outside"),
        ([[4, 9]], "is empty or lies outside"),
        ([[3, 4]], "white space"),
        ([[0, 3, 1]], "lies in no text"),
        ([[7, 8]], "makes no token"),
    ],
)
def test_malformed_spans(spans, message):
    example = Example(text="the cat\x08", spans=spans, where="file:3")
    with pytest.raises(DataError, match=f"file:3: .*{message}"):
        SpanClassificationTask().check(example, "val")
        encode(example)


def test_the_number_of_spans_is_surveyed_and_held_to(tiny_model, tmp_path):
    examples = [
        Example(text="a cat", spans=[[0, 1]] * count, label=label)
        for count, label in zip((1, 2, 2), "xyx", strict=True)
    ]
    data = TaskData(task_over(*examples, labels=("y", "x")), support.backbone(tiny_model()), tmp_path)
    assert data.surveyed == {"labels": ["y", "x"], "label_counts": [1, 2], "span_count": 2}
    with pytest.raises(DataError, match="example 0: it has 1 spans, and the examples of marks have 2"):
        data["train"]


def two_examples():
    """Seven tokens, and a span in each example: tokens 1 to 3, and token 6."""
    layout = Layout(Ragged(torch.tensor([4, 3]), torch.tensor([1, 1])), torch.device("cpu"), True)
    tokens = torch.randn(7, 5, generator=torch.Generator().manual_seed(0))
    return Encoded(tokens, layout), Ragged(torch.tensor([1, 2, 3, 2]), torch.tensor([3, 1]))


@torch.no_grad()
def test_pooling():
    encoded, places = two_examples()
    ends = SpanPooler(5, HeadOptions(classifier_hid_dim=4, classifier_span_pooling="y,x*y,y-x,x+y,x/y,x")).eval()
    x, y = ends.projection(encoded.tokens[[1, 6]]), ends.projection(encoded.tokens[[3, 6]])
    torch.testing.assert_close(ends(encoded, places), torch.cat([y, x * y, y - x, x + y, x / y, x], 1))

    attention = SpanPooler(5, HeadOptions(classifier_hid_dim=4)).eval()
    spans = [attention.projection(encoded.tokens[rows]) for rows in ([1, 2, 3], [6])]
    torch.testing.assert_close(attention(encoded, places), torch.stack([span.mean(0) for span in spans]))
    attention.query += torch.tensor([1.0, -2.0, 3.0, 0.5])
    weighed = [(span @ attention.query).softmax(0) @ span for span in spans]
    torch.testing.assert_close(attention(encoded, places), torch.stack(weighed))


def test_the_sigmoid_loss():
    logits, gold = torch.tensor([[0.0, math.log(3)], [0.0, math.log(3)]]), torch.tensor([1, 0])
    right, wrong = -math.log(1 / 2 * 3 / 4) / 2, -math.log(1 / 2 * 1 / 4) / 2
    assert list(map(float, OneAgainstRest()(logits, gold))) == pytest.approx([right + wrong, 2])
    assert list(map(float, OneAgainstRest([1, 3])(logits, gold))) == pytest.approx([3 * right + wrong, 4])


def test_a_borrowed_head_refuses_another_number_of_spans():
    encoded, places = two_examples()
    with pytest.raises(ConfigError, match="for 1 spans cannot read examples with 2"):
        SpanClassificationHead(5, HeadOptions(), 1, 2, OneAgainstRest())(encoded, {"span_0": places, "span_1": places})


@pytest.mark.parametrize(
    "head",
    [
        "classifier = auto",
        'classifier = mlp, classifier_span_pooling = "x,x*y", span_classifier_loss_fn = sigmoid, class_weights = [1,3]',
    ],
)
def test_neither_padding_nor_replicas_change_a_run_with_dropout(lab, head):
    common = (
        lab.plugin(PLUGIN),
        head,
        "pretrain_tasks = marks, classifier_hid_dim = 8, batch_size = 6, max_epochs = 1",
    )
    others = {"padded": "packing = off", "shared": "strategy = dp, replicas = 3"}
    assert lab.run(*common)["setup"]["packed"]
    sums = [sum(line["probabilities"].values()) for line in lab.predictions("marks")]
    assert (sums == pytest.approx([1] * 13)) == ("sigmoid" not in head)
    for name, change in others.items():
        lab.run(*common, f"run_name = {name}, {change}")
        heads = [{key: x for key, x in lab.tensors(run).items() if key.startswith("heads.")} for run in ("run", name)]
        support.assert_same_tensors(*heads, tolerance=1e-4)
        for alone, other in zip(lab.predictions("marks"), lab.predictions("marks", name), strict=True):
            assert other["probabilities"] == pytest.approx(alone["probabilities"], abs=1e-5)
