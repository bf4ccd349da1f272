"""How rows become sources with references, and what is said of them."""

import json

import pytest
import torch

import nlpmt
from nlpmt import Example, Seq2SeqTask
from nlpmt.config import read_layers
from nlpmt.errors import DataError
from nlpmt.tasks.base import overview_of
from nlpmt.tasks.preparation import TaskData
from tests import support
from tests.kinds.seq2seq import models
from tests.tasks.bench import Bench, declared, forward, options


@pytest.fixture
def read(tmp_path, generator):
    def data(files, task_options=None, **keys):
        task = declared(tmp_path, files, task_options, kind="seq2seq", **keys)
        return TaskData(task, support.backbone(generator()), tmp_path / "cache")

    return data


def pairs(dataset):
    return [(own.text, own.label) for own in dataset.batch(range(len(dataset)))["examples"]]


def json_lines(*rows):
    return "".join(json.dumps(dict(zip(("source", "target"), row, strict=True))) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"a.csv": "source,target\ncat,a\ndog,007\ncat ,b\n"}, {}),
        ({"a.csv": "mr,one,two\ncat,a,b\ndog,,007\n"}, {"text": "mr", "label": ("one", "two")}),
        ({"a.jsonl": json_lines(("cat", ["a", "", "b"]), ("dog", "007"))}, {}),
    ],
)
def test_every_reference_trains_and_a_source_is_scored_once(files, keys, read):
    data = read(files, **keys)
    assert sorted(label for _, label in pairs(data["train"])) == [["007"], ["a"], ["b"]]
    assert pairs(data["val"]) == pairs(data.evaluated("train")) == [("cat", ["a", "b"]), ("dog", ["007"])]


def test_a_table_that_lacks_one_column_of_references_is_refused(lab):
    (lab.data / "both.csv").write_text("source,one,two\ncat,a,b\n")
    (lab.data / "renamed.csv").write_text("source,one,second\ncat,a,b\n")
    task = "tasks.refs { kind = seq2seq, train = both.csv, val = both.csv, test = renamed.csv, label = [one, two] }"
    with pytest.raises(DataError, match=r"renamed\.csv.*there is no column 'two'"):
        lab.run(task, "target_tasks = refs, write_preds = test")


def test_a_json_record_may_have_fewer_references_than_others(read):
    lines = '{"source": "cat", "one": "a", "two": "b"}\n{"source": "dog", "one": "c"}\n'
    assert pairs(read({"a.jsonl": lines}, label=("one", "two"))["val"]) == [("cat", ["a", "b"]), ("dog", ["c"])]


@pytest.mark.parametrize("split", [{"val": 0.3}, {"val": None, "folds": 3}])
def test_a_source_is_held_out_with_all_its_rows(split, read):
    rows = [(f"source {number % 12}", f"target {number}") for number in range(36)]
    data = read({"a.jsonl": json_lines(*rows)}, **split)
    held_out = dict(pairs(data["val"]))
    assert held_out == {source: own for source, own in models.references(rows).items() if source in held_out}
    assert pairs(data["train"]) == [(source, [target]) for source, target in rows if source not in held_out]
    assert len(held_out) == 4


def test_no_unlabelled_test_row_goes_missing(lab):
    (lab.data / "test.jsonl").write_text(json_lines(("cat", None), ("cat", "a"), ("cat", None), ("cat", "b")))
    score = lab.run("tasks.say.test = test.jsonl, write_preds = test")["tasks"]["say"]["test"]
    lines = lab.predictions("say", split="test")
    assert [(line["idx"], line["label"]) for line in lines] == [(0, None), (1, ["a", "b"]), (2, None)]
    assert (score["n"], score["references"]) == (1, 2)


@pytest.mark.parametrize(
    ("target", "problem"), [("", "the label is missing"), ([1], "a text or a list of texts"), ({"de": "a"}, "text")]
)
def test_a_malformed_target_is_named_by_its_line(target, problem, read):
    with pytest.raises(DataError, match=f"a.jsonl:2: .*{problem}"):
        read({"a.jsonl": json_lines(("cat", "a"), ("dog", target))})["val"]


def test_a_long_target_is_cut_as_the_tokenizer_cuts_and_is_counted(read, generator):
    targets = ["a", "the cat sat on the mat but the dog saw it"]
    data = read({"a.jsonl": json_lines(*(("cat", own) for own in targets))}, options(max_length=5), max_new_tokens=4)
    expected = models.Stock(generator()).tokenizer(text_target=targets, truncation=True, max_length=5)["input_ids"]
    assert data["val"].batch([0])["labels"].tolist() == [expected[0] + expected[1]]
    overview = overview_of(data.task)
    assert "val: 2 references of 1 sources; 1 cut at max_length for the loss." in overview.facts(data.splits)
    assert "1 of 2 val targets are longer than max_new_tokens = 4. Raise it." in overview.scoring_warnings(data.splits)


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_a_text_counts_as_cut_only_if_it_did_not_end_by_itself(name, generator, tmp_path):
    """BART forces its end token into the last place."""
    bench = Bench(Seq2SeqTask, [Example(text=text, label="a") for text in "xyz"], generator(name), tmp_path)
    bench.task.max_new_tokens, model, a = 3, bench.model(), bench.backbone.tokenizer.convert_tokens_to_ids("a")
    generated = torch.tensor([[a, 2, 1], [a, a, 2], [a, a, a if name == "t5" else 2]])
    model.branch("toy").head.decoder.generate = lambda *_: generated
    with torch.no_grad():
        lines = bench.task.predict(forward(model, bench.batch()).outputs, {})
    assert [line["cut"] for line in lines] == [False, name == "bart", True]
    assert [line["prediction"] for line in lines[:2]] == ["a", "aa"]


def test_only_the_users_special_tokens_stay_in_a_text(generator):
    backbone = support.backbone(generator(), special_tokens=("[E1]",))
    head = Seq2SeqTask().build_head(backbone)
    assert head.text_of(backbone.tokenizer, backbone.tokenizer("<s>a[E1]<unk>")["input_ids"]) == "a[E1]"


@pytest.mark.parametrize(
    ("target", "keys", "advice"),
    [
        ("yes", {}, "Set val_metric = chrf"),
        ("猫が好きです", {}, "Set bleu_tokenizer = zh"),
        ('["a cat sat here", "a dog"]', {}, "is read as one text"),
        ("猫が好きです", {"bleu_tokenizer": "char"}, None),
        ("the cafe\u0301 is here", {}, "NFC"),
        ("the cat sat on it", {}, None),
    ],
)
def test_targets_that_do_not_suit_the_scores_get_a_warning(target, keys, advice, tmp_path):
    task = declared(tmp_path, {"a.jsonl": json_lines(("cat", target))}, kind="seq2seq", **keys)
    assert [advice in found for found in task.cautions(task.checked_examples("train"))] == [True] * bool(advice)


def test_it_cannot_be_one_of_several_heads(lab):
    heads = "heads { a { kind = seq2seq, label = other }, b { kind = classification, label = label } }"
    with pytest.raises(nlpmt.UserError, match=r"both\.a cannot share a text with other heads"):
        lab.run(f"tasks.both {{ train = mood/train.tsv, val = 0.2, text = text, {heads} }}, pretrain_tasks = both")


def test_another_kind_may_still_have_a_variable_called_prefix():
    layers = read_layers([], ["tasks.t { kind = classification, prefix = mine, train = ${tasks.t.prefix}/a.tsv }"])
    assert layers.declarations["t"].train == "mine/a.tsv"
