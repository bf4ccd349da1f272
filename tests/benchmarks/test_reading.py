import gzip
import json

import pytest

from nlpmt.benchmarks.reading import Qamr, Qasrl, detokenise
from nlpmt.errors import DataError
from tests.benchmarks.reading_samples import write_samples
from tests.support import write_tsv


@pytest.fixture
def data(tmp_path):
    write_samples(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("tokens", "text", "last"),
    [
        ("Ann 's cat -LRB- `` Tom '' -RRB- cost $ 5 , Ann said .", 'Ann\'s cat ("Tom") cost $5, Ann said.', "said"),
        ("R &amp; D a @-@ b c", "R &amp; D a @-@ b c", "b"),
    ],
)
def test_detokenising_keeps_track_of_each_token(tokens, text, last):
    sentence = detokenise(tuple(tokens.split()))
    assert sentence.text == text and text[slice(*sentence.offsets[-2])] == last


def test_a_qamr_answer_spans_its_gaps_and_quotes_are_text(tmp_path):
    write_tsv(tmp_path / "qamr/wiki-sentences.tsv", None, [("s", "Ann , we think , left"), ("t", '" Go')])
    rows = [("s", 0, 0, 0, 0, '"Who did what?', "5 0", "", ""), ("t", 0, 0, 0, 0, "What?", "1", "", "")]
    write_tsv(tmp_path / "qamr/val.tsv", None, rows)
    found = [(example.text_b, example.label) for example in Qamr(data_dir=tmp_path).checked_examples("val")]
    assert found == [('"Who did what?', ["Ann, we think, left"]), ("What?", ["Go"])]
    for row, message in ((("u", *rows[1][1:]), "'u' is not in"), (("t", *rows[0][1:]), "outside the sentence")):
        write_tsv(tmp_path / "qamr/val.tsv", None, [row])
        with pytest.raises(DataError, match=f"val.tsv:1: .*{message}"):
            list(Qamr(data_dir=tmp_path).checked_examples("val"))


def test_qasrl_has_an_example_for_each_valid_span_with_an_exclusive_end(tmp_path):
    valid = {"isValid": True, "spans": [[0, 1], [2, 4]]}
    questions = {"Who?": {"answerJudgments": [valid, {"isValid": False}, valid]}}
    line = {"sentenceTokens": ["Ann", "met", "the", "cat"], "verbEntries": {"1": {"questionLabels": questions}}}
    (tmp_path / "qasrl").mkdir()
    (tmp_path / "qasrl/val.jsonl.gz").write_bytes(gzip.compress(json.dumps(line).encode()))
    task = Qasrl(data_dir=tmp_path)
    assert [example.label for example in task.checked_examples("val")] == [["Ann"], ["the cat"]] * 2
    assert task.benchmark_files([{"span": [0, 3], "prediction": "Ann"}], "val", False) == {
        "qasrl_val.tsv": "\tpreds_span_start\tpreds_span_end\tpreds_span_str\n0\t0\t3\tAnn\n"
    }


def test_a_run_reports_jiants_metrics(lab, data):
    names = "pretrain_tasks = [qamr, qasrl, ccg, wikipedia_corpus_mlm]"
    results = lab.run(names, f'data_dir = "{data}", max_steps = 2, write_preds = "val,test"')["tasks"]
    assert {task: list(scores["test"]["metrics"]) for task, scores in results.items()} == {
        "ccg": ["accuracy", "loss"],
        "qamr": ["f1", "em", "avg", "loss"],
        "qasrl": ["f1", "em", "avg", "loss"],
        "wikipedia_corpus_mlm": ["perplexity", "loss"],
    }
    assert (Qamr().main_metric, Qasrl().main_metric) == ("avg", "avg")


@pytest.mark.real_data
def test_real_questions(real_data):
    assert sum(1 for _ in Qamr(data_dir=real_data).checked_examples("val")) == 4087
    spans = 0
    for line in gzip.decompress((real_data / "QASRL/orig/dev.jsonl.gz").read_bytes()).splitlines():
        for verb in json.loads(line)["verbEntries"].values():
            judgments = [one for about in verb["questionLabels"].values() for one in about["answerJudgments"]]
            spans += sum(len(one.get("spans", ())) for one in judgments)
    assert sum(1 for _ in Qasrl(data_dir=real_data).checked_examples("val")) == spans == 9254
