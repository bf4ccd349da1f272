"""Predicting, scoring and exporting with the heads of one declaration."""

import csv
import json

import pytest
import transformers
from sklearn.metrics import accuracy_score

import nlpmt
from nlpmt.model import Encoder
from nlpmt.runs.dry_run import dry_run
from nlpmt.runs.entry import load_config
from tests import support, tickets

NEW = list(tickets.rows(10, "new"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_model):
    lab = support.Lab(tmp_path_factory.mktemp("heads"), tiny_model())
    tickets.write(lab.data / "new.csv", ({key: row[key] for key in ("body", "mood", "size")} for row in NEW))
    more = 'target_tasks = tickets, tasks.tickets.test = new.csv, write_preds = "val,test"'
    return lab, lab.run(tickets.in_lab(lab), more)


def test_a_partly_labelled_test_file_is_predicted_whole_and_scored_by_head(trained):
    lab, results = trained
    lines = lab.predictions("tickets.mood", split="test")
    assert [line["text"] for line in lines] == [row["body"] for row in NEW]
    pairs = [(row["mood"], line["prediction"]) for row, line in zip(NEW, lines, strict=True) if row["mood"]]
    assert results["tasks"]["tickets.mood"]["test"]["metrics"]["accuracy"] == accuracy_score(*zip(*pairs, strict=True))
    assert [results["tasks"][name].get("test", {}).get("n") for name in tickets.NAMES] == [8, 6, None]


def test_one_pass_gives_each_head_what_it_predicts_alone(trained, monkeypatch):
    lab, _ = trained
    run, texts, passes = nlpmt.load(lab.run_dir()), [row["body"] for row in NEW], []
    alone = {head: run.predict(f"tickets.{head}", texts) for head in tickets.HEADS}
    forward = Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda *own: passes.append(len(own[2].lengths)) or forward(*own))
    lines = run.predict("tickets", iter(texts))
    assert sum(passes) == len(texts) and lines[0]["label"] is None and lines[0]["text"] == texts[0].split()
    for head, own in alone.items():
        together = [line["prediction"][head] for line in lines]
        support.assert_same_predictions(together, [line["prediction"] for line in own])
        support.assert_same_predictions(
            together, [x["prediction"] for x in lab.predictions(f"tickets.{head}", split="test")]
        )
    assert lines[0]["probabilities"].keys() == {"mood"} and run.tasks == tuple(tickets.NAMES)
    support.assert_same_predictions(run.predict(None, [text.split() for text in texts]), lines)


def test_a_table_gets_columns_for_each_head(trained, command, tmp_path):
    lab, _ = trained
    command("predict", lab.run_dir(), "--input", lab.data / "new.csv", "--output", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8-sig")))
    assert [row["body"] for row in rows] == [row["body"] for row in NEW]
    for name, parse in zip(tickets.NAMES, (str, float, json.loads), strict=True):
        expected = [line["prediction"] for line in lab.predictions(name, split="test")]
        support.assert_same_predictions([parse(row[f"{name}_prediction"]) for row in rows], expected)


def test_evaluate_scores_the_heads_that_have_labels(trained):
    lab, results = trained
    with pytest.warns(UserWarning) as caught:
        scores = nlpmt.load(lab.run_dir()).evaluate("tickets", lab.data / "new.csv")
    assert list(scores) == tickets.NAMES[:2] and "tickets.words is not scored" in str(caught[-1].message)
    for name, own in scores.items():
        assert own["metrics"] == pytest.approx(results["tasks"][name]["test"]["metrics"], abs=1e-5)


def test_each_head_exports_as_a_stock_model(trained, command, tmp_path):
    lab, _ = trained
    command("export", lab.run_dir(), "--task", "tickets.mood", "--to", tmp_path / "mood")
    found = transformers.pipeline("text-classification", str(tmp_path / "mood"))([row["body"] for row in NEW])
    for own, line in zip(found, lab.predictions("tickets.mood", split="test"), strict=True):
        assert own["score"] == pytest.approx(line["probabilities"][own["label"]], abs=1e-5)
    assert nlpmt.cli.main(["export", str(lab.run_dir()), "--task", "tickets", "--to", str(tmp_path / "all")]) == 2


def test_a_head_that_target_training_left_out_predicts_as_it_was_pretrained(lab, predict):
    both = "pretrain_tasks = tickets, allow_reuse_of_pretraining_parameters = 1, max_steps = 2"
    lab.run(tickets.in_lab(lab), both, "target_tasks = [tickets.mood, echo], echo.use_classifier = tickets.mood")
    lines = predict(
        lab.run_dir(), "--task", "all", "--input", lab.data / "tickets.csv", "--overrides", "tasks.echo.text = body"
    )
    assert {line["task"] for line in lines} == {"echo", "tickets", "tickets.size", "tickets.words"}
    assert all(line["prediction"].keys() == {"mood"} for line in lines if line["task"] == "tickets")
    pretrained = nlpmt.load(lab.run_dir() / "checkpoints/pretrain").predict("tickets.size", lab.data / "tickets.csv")
    assert [x["prediction"] for x in lines if x["task"] == "tickets.size"] == [x["prediction"] for x in pretrained]


def test_a_column_called_label_is_no_heads_gold(trained, tmp_path):
    run = nlpmt.load(trained[0].run_dir())
    rows = [{"text": "a good cat", "label": "pos"}]
    for inputs in (rows, tickets.write(tmp_path / "other.csv", rows)):
        assert run.predict("tickets", inputs)[0]["label"] is None
        with pytest.raises(nlpmt.UserError, match="Give the labels in the column 'mood', or"):
            run.evaluate("tickets", inputs)


@pytest.mark.parametrize("key", ["load_eval_checkpoint", "load_target_train_checkpoint"])
def test_weights_from_another_split_get_a_warning_and_those_from_the_same_none(trained, key):
    lab, _ = trained

    def described(*more):
        loading = f'{key} = "{lab.run_dir()}", target_tasks = tickets, run_name = later'
        return dry_run(load_config(lab.config, [tickets.declared(), loading, *more]))

    assert "another split" not in described() + described("target_tasks = tickets.size")
    assert described("tasks.tickets.heads.size = null").count("with another split of this data") == 2
