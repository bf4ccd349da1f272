"""Whole runs: the same bits everywhere, scoring without training, prediction, export and the report."""

import shutil
import sys

import pytest
import sacrebleu
import torch

import nlpmt
from nlpmt.cli import main
from nlpmt.inference.export import export
from nlpmt.model.backbone import Backbone
from nlpmt.testing import check_task
from tests import support
from tests.kinds.seq2seq import models
from tests.report.folders import report
from tests.runs.test_same_bits import left_by

VAL = models.rows(4, "val")
REFERENCES = models.references(VAL)
UNTRAINED = "pretrain_tasks = none, target_tasks = say, do_target_task_training = 0, tasks.say.train = none"


def texts(lines):
    return [line["prediction"] for line in lines]


@pytest.mark.usefixtures("forked_workers")
def test_with_shards_a_joint_run_has_the_same_bits_everywhere(lab):
    recipe = 'pretrain_tasks = "say, mood", shards = 3, batch_size = 8, precision = bf16, tasks.say.beams = 2'

    def run(name, overrides=""):
        return left_by(lab, name, lab.run(recipe, f"run_name = {name}", overrides))

    expected = run("single")
    assert expected["scores"].keys() == {"say", "mood"} and len(expected) > 6
    assert run("dp", "strategy = dp, replicas = 2, batch_size = 4, accumulation_steps = 2") == expected
    assert run("ddp", "strategy = ddp, replicas = 3") == expected
    with support.stopped_at_step(3):
        run("resumed")
    assert run("resumed") == expected


def test_without_shards_replicas_change_only_the_rounding(lab, generator):
    recipe = f'input_module = "{generator("bart")}", optimizer = sgd, lr = 0.01'
    lab.run(recipe), lab.run(recipe, "run_name = dp, strategy = dp, replicas = 3")
    support.assert_same_tensors(lab.tensors("dp"), lab.tensors(), 1e-5)
    assert lab.predictions("say", "dp") == lab.predictions("say")


def test_a_model_is_scored_as_it_stands_and_its_run_folder_is_enough_to_predict(lab, generator, tmp_path):
    model = shutil.copytree(generator("bart"), tmp_path / "model")
    stock = models.Stock(model)
    models.edit(model / "generation_config.json", forced_bos_token_id=0, do_sample=True, no_repeat_ngram_size=1)
    score = lab.run(UNTRAINED, f'input_module = "{model}"')["tasks"]["say"]["val"]
    assert "not these generation settings" in lab.log() and "no_repeat_ngram_size = 1" in lab.log()
    expected = stock.texts(REFERENCES, "say: ", max_new_tokens=6, forced_bos_token_id=0)
    lines = lab.predictions("say")
    assert texts(lines) == expected and [line["label"] for line in lines] == list(REFERENCES.values())
    assert (score["n"], score["references"], score["cut_outputs"]) == (4, 6, 4)
    assert score["metrics"]["perplexity"] == pytest.approx(stock.loss(VAL, "say: ").exp().item(), rel=1e-4)
    scorer, streams = sacrebleu.CHRF(), [[own[0] for own in REFERENCES.values()]]
    streams.append([own[1] if own[1:] else None for own in REFERENCES.values()])
    assert 0 < score["metrics"]["chrf"] == pytest.approx(scorer.corpus_score(expected, streams).score / 100)
    assert score["signatures"]["chrf"] == str(scorer.get_signature())

    shutil.rmtree(model)
    run, sources = nlpmt.load(lab.run_dir()), [source for source, _ in VAL]
    assert texts(run.predict("say", sources)) == [*expected, *expected[::3]]
    with pytest.warns(UserWarning, match="6 of 6 test targets are longer than max_new_tokens = 6"):
        again = run.evaluate("say", lab.data / "say/val.tsv")
    assert all(again[key] == score[key] for key in ("n", "metrics", "signatures"))
    wider = nlpmt.load(lab.run_dir(), "tasks.say { beams = 3, max_new_tokens = 4 }").predict("say", list(REFERENCES))
    assert texts(wider) == stock.texts(REFERENCES, "say: ", max_new_tokens=4, num_beams=3, forced_bos_token_id=0)
    with pytest.raises(nlpmt.UserError, match=r"was trained with say\.prefix"):
        nlpmt.load(lab.run_dir(), "tasks.say.prefix = other")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("t5", "gradient_checkpointing = 1"),
        ("flan", 'lora = 1, special_tokens = ["[E1]"]'),
        ("flan", "transfer_paradigm = frozen"),
        ("bart", 'special_tokens = ["[E1]"], tasks.say.beams = 2'),
        ("marian", "lora = 1, shards = 2"),
    ],
)
def test_an_export_gives_the_runs_texts_and_loss(name, settings, lab, generator, tmp_path):
    results = lab.run(f'input_module = "{generator(name)}"', settings)
    record = export(lab.run_dir(), "say", tmp_path / "out")
    stock, before = models.Stock(tmp_path / "out"), models.Stock(generator(name))
    assert record["auto_class"] == "AutoModelForSeq2SeqLM" and stock.model.config.prefix == "say: "
    assert stock.texts(REFERENCES, "say: ") == texts(lab.predictions("say"))
    assert stock.loss(VAL, "say: ").item() == pytest.approx(results["tasks"]["say"]["val"]["metrics"]["loss"], rel=1e-4)
    old, new = before.model.state_dict(), stock.model.state_dict()
    moved = {key for key in old if not torch.equal(old[key], new[key][tuple(map(slice, old[key].shape))])}
    assert any("decoder" in key for key in moved)
    assert any("encoder." in key for key in moved) == ("frozen" not in settings)
    assert any("norm" in key for key in moved) == ("lora" not in settings)
    assert (new["lm_head.weight"][: len(old["lm_head.weight"])] - old["lm_head.weight"]).abs().max() < 0.02


def test_a_task_that_borrows_the_head_generates_in_its_own_way(lab, generator):
    block = "tasks.brief { kind = seq2seq, val = say/val.tsv, max_new_tokens = 2, use_classifier = say }"
    lab.run(UNTRAINED, block, 'target_tasks = "say, brief"')
    assert texts(lab.predictions("brief")) == models.Stock(generator()).texts(REFERENCES, max_new_tokens=2)


def test_the_report_gives_intervals_and_lists_wrong_texts(lab):
    support.write_tsv(lab.data / "say/val.tsv", ("source", "target"), models.rows(24, "val"))
    for name, beams in (("greedy", 1), ("wide", 3)):
        lab.run(UNTRAINED, f"run_name = {name}, say.val_metric = chrf, tasks.say.beams = {beams}")
    root = lab.run_dir().parent
    line = report(root, "--baseline", "greedy")["beams=3", "say", "chrf"]
    assert float(line["low"]) < float(line["difference"]) < float(line["high"])
    assert next(iter(REFERENCES)) in (root / "report.html").read_text(encoding="utf-8")


def test_predict_adds_a_text_to_each_row_of_a_table(lab, tmp_path):
    lab.run(UNTRAINED)
    inputs = ["--input", str(lab.data / "say/val.tsv"), "--output", str(tmp_path / "out.jsonl")]
    assert not main(["predict", str(lab.run_dir()), *inputs])
    expected = texts(lab.predictions("say"))
    assert texts(support.read_lines(tmp_path / "out.jsonl")) == [*expected, *expected[::3]]


def test_it_passes_check_task(lab, generator):
    options = {"config_files": lab.config, "overrides": "tasks.say.max_new_tokens = 24", "examples": 3}
    assert check_task("say", input_module=generator("flan"), lr=1e-2, **options)["em"] == 1


@pytest.mark.parametrize(
    ("model", "settings", "problem"),
    [
        ("bert", "", r"\(bert\) does not have both an encoder and a decoder"),
        ("gpt2", "", r"\(gpt2\) does not have both"),
        ("encoder", "", r"\(t5\) does not have both"),
        ("t5", "transformers_output_mode = mix", "Set transformers_output_mode = none"),
        ("t5", "transformers_max_layer = 1", "Set transformers_max_layer = none"),
    ],
)
def test_an_unfit_model_is_refused_before_its_weights_load(
    model, settings, problem, lab, generator, tiny_model, tmp_path, monkeypatch
):
    folder = shutil.copytree(tiny_model(model) if model in ("bert", "gpt2") else generator(), tmp_path / "model")
    if model == "encoder":
        models.edit(folder / "config.json", architectures=["T5EncoderModel"])
    monkeypatch.delattr(Backbone, "load")
    with pytest.raises(nlpmt.UserError, match=f"say is a seq2seq task, but .*{problem}"):
        lab.run(f'input_module = "{folder}"', settings)


def test_a_missing_library_is_named_before_any_weights_load(lab, monkeypatch):
    monkeypatch.delattr(Backbone, "load")
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    with pytest.raises(nlpmt.UserError, match=r"The metric bleu of say needs sacrebleu.*\[generation\]"):
        lab.run()


def test_training_scores_need_no_generation(lab):
    lab.run()
    [line] = support.read_lines(lab.run_dir() / "metrics.jsonl")
    trained, scored = (line["tasks"]["say"][split] for split in ("train", "val"))
    assert (trained["n"], list(trained["metrics"])) == (12, ["perplexity", "loss"])
    assert (scored["n"], list(scored["metrics"])) == (4, ["bleu", "chrf", "rouge_l", "em", "perplexity", "loss"])
