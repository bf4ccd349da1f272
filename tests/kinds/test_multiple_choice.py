import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nlpmt.batch import Ragged
from nlpmt.config import InputOptions
from nlpmt.data.example import Example
from nlpmt.data.tokenizer import Tokenizer
from nlpmt.errors import DataError
from nlpmt.kinds.multiple_choice import MultipleChoiceTask
from nlpmt.model.head import Encoded
from nlpmt.model.layout import Layout
from tests import support

WORDPIECE = support.wordpiece_tokenizer()

PLUGIN = """
from nlpmt import Example, register_task
from nlpmt.kinds.multiple_choice import MultipleChoiceTask
from tests.support import sentences

@register_task("pick")
class Pick(MultipleChoiceTask):
    def examples(self, split):
        for row, (text, _) in enumerate(sentences(13, split)):
            choices = [choice for choice, _ in sentences(1 + row % 4, f"{split}{row}")]
            yield Example(text=text, text_b="is it" * (row % 2), choices=choices, label=row % 3 % len(choices))
"""


def encode(example, stock=WORDPIECE, **limits):
    return MultipleChoiceTask().encode([example], Tokenizer(stock, InputOptions(**limits), 512))[0]


def halves(features):
    """The tokens of each sequence's two texts."""
    return [
        [WORDPIECE.convert_ids_to_tokens(ids[start:stop]) for start, stop in ((first, second - 1), (second, -1))]
        for ids, _, (first, second) in features.sequences
    ]


@pytest.mark.parametrize("stock", [WORDPIECE, support.byte_tokenizer(True), support.byte_tokenizer(False)])
@pytest.mark.parametrize("question", [None, "is it", "is it "])
def test_ids_are_the_tokenizers_own(stock, question):
    features = encode(Example(text="the cat", text_b=question, choices=["good", "not bad"], label=1), stock)
    lead = "is it " if question else ""
    assert [s.ids for s in features.sequences] == [stock("the cat", lead + c)["input_ids"] for c in ("good", "not bad")]
    assert features.tensors == {"labels": 1} and not features.truncated


def test_a_short_and_a_long_option_see_the_same_context():
    features = encode(Example(text="cat " * 40, choices=["good", "bad " * 8]), max_length=24)
    assert halves(features) == [[["cat"] * 13, ["good"]], [["cat"] * 13, ["bad"] * 8]]
    assert features.truncated


def test_max_seq_len_takes_question_and_choice_as_separate_fields():
    example = Example(text="cat " * 9, text_b="dog " * 9, choices=["good", "bad " * 9])
    assert halves(encode(example, max_seq_len=5)) == [
        [["cat"] * 3, ["dog"] * 3 + ["good"]],
        [["cat"] * 3, ["dog"] * 3 + ["bad"] * 3],
    ]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, 30), st.integers(0, 30), st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(5, 70))
def test_truncation_is_even_and_wastes_no_room(context, question, sizes, limit):
    example = Example(text="cat " * context, text_b="dog " * question, choices=["good " * size for size in sizes])
    features, whole = encode(example, max_length=limit), 3 + context + question + max(sizes)
    assert len({(len(first), second.count("dog")) for first, second in halves(features)}) == 1
    assert all("good" in second for _, second in halves(features))
    assert max(len(sequence.ids) for sequence in features.sequences) == min(limit, whole)
    assert features.truncated == (whole > limit)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": 2}, "from 0 to 1"),
        ({"label": -1}, "from 0 to 1"),
        ({"label": True}, "from 0 to 1"),
        ({"choices": []}, "a list of strings"),
        ({"choices": "ab"}, "a list of strings"),
        ({"choices": ["a", 1]}, "a list of strings"),
        ({"choices": ["a", " "]}, "a choice is empty"),
    ],
)
def test_malformed_examples(fields, message):
    example = Example(**{"text": "t", "choices": ["a", "b"], "label": 0, "where": "file:3"} | fields)
    with pytest.raises(DataError, match=f"file:3: .*{message}"):
        MultipleChoiceTask().check(example, "train")


def test_the_loss_and_the_probabilities_span_an_examples_own_choices(tiny_model):
    task = MultipleChoiceTask()
    head = task.build_head(support.backbone(tiny_model())).eval()
    layout = Layout(Ragged(torch.tensor([2, 3, 1, 2, 2]), torch.tensor([2, 3])), torch.device("cpu"), True)
    tokens = torch.randn(10, 32, generator=torch.Generator().manual_seed(0))
    batch = {"labels": torch.tensor([1, 2]), "examples": [Example(choices="ab"), Example(choices="cde")]}
    with torch.no_grad():
        loss_sum, count, out = head(Encoded(tokens, layout), batch)
    shares = [[math.exp(x) / sum(map(math.exp, row)) for x in row] for row in out["logits"].tolist()]
    assert (float(loss_sum), count) == (pytest.approx(-math.log(shares[0][1] * shares[1][2])), 2)
    for line, row, choices in zip(task.predict(out, batch), shares, ("ab", "cde"), strict=True):
        assert line.pop("probabilities") == pytest.approx(dict(zip("012", row, strict=False)))
        assert line == {"prediction": row.index(max(row)), "choice": choices[row.index(max(row))]}


def test_neither_padding_nor_replicas_change_a_run_with_dropout(lab):
    common = (lab.plugin(PLUGIN), "pretrain_tasks = pick, batch_size = 6, max_epochs = 1")
    others = {"padded": "packing = off", "shared": "strategy = dp, replicas = 3"}
    assert lab.run(*common)["setup"]["packed"]
    for name, change in others.items():
        lab.run(*common, f"run_name = {name}, {change}")
        heads = [{key: x for key, x in lab.tensors(run).items() if key.startswith("heads.")} for run in ("run", name)]
        support.assert_same_tensors(*heads, tolerance=1e-4)
        for alone, other in zip(lab.predictions("pick"), lab.predictions("pick", name), strict=True):
            assert other["probabilities"] == pytest.approx(alone["probabilities"], abs=1e-5)
