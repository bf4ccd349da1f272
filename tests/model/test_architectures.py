"""Models that run padded: their keyed randomness, their heads and their exports."""

from functools import partial

import pytest
import torch
import transformers

import nlpmt
from nlpmt.batch import cut
from nlpmt.inference.export import export
from nlpmt.model import ForwardSpec, classifiers
from tests import support
from tests.model import architectures
from tests.model.test_encoder import build, step


def test_the_table_in_the_manual_is_current(tiny_model, tmp_path):
    page = architectures.PAGE.read_text(encoding="utf-8")
    assert page[page.index(architectures.MARKER) :] == architectures.table(tiny_model, tmp_path), architectures.MARKER


@pytest.mark.parametrize("architecture", ["deberta", "deberta-v2", "mpnet", "t5", "mt5", "bart"])
def test_any_cut_and_checkpointing_agree_with_dropout_on(architecture, tiny_model, tmp_path):
    model, batch = build(tiny_model(architecture), tmp_path)
    assert not model.encoder.uses_global_rng
    assert model.encoder.keys_functions == (architecture in ("t5", "mt5", "bart"))
    expected = step(model.train(), batch)
    assert not torch.allclose(expected["logits"], step(model, batch, key=8)["logits"], atol=1e-3)
    support.assert_same_tensors(step(model, batch, parts=3), expected, 1e-4)
    checkpointed, _ = build(tiny_model(architecture), tmp_path, gradient_checkpointing=True)
    support.assert_same_tensors(step(checkpointed.train(), batch), expected, 1e-6)


def test_functional_dropout_has_its_rate_and_a_new_mask_in_each_layer(tiny_model, tmp_path):
    model, batch = build(tiny_model("t5"), tmp_path)
    weights = []
    for block in model.encoder.model.block:
        block.layer[0].SelfAttention.register_forward_hook(lambda *call: weights.append(call[2][2]))
    step(model.train(), batch)
    real = batch["input_ids"].lengths[:, None, None, None] > torch.arange(weights[0].shape[-1])
    first, second = (layer[real.expand_as(layer)] == 0 for layer in weights)
    assert float(first.float().mean()) == pytest.approx(0.1, abs=0.02)
    assert float((first & second).float().mean()) == pytest.approx(0.01, abs=0.01)


def test_the_table_of_relative_positions_has_one_mask_even_with_as_many_rows_as_examples(tiny_model, tmp_path):
    model, batch = build(tiny_model("deberta-v2"), tmp_path)
    masks = []
    for layer in model.encoder.model.encoder.layer:
        layer.attention.self.pos_dropout.register_forward_hook(lambda *call: masks.append(call[2] == 0))
    for shard, key in [(batch, 7), (cut(batch, 3)[1], 7), (batch, 8)]:
        model.train()(shard, ForwardSpec("toy", key))
    whole, next_layer, part, _, next_step, _ = masks
    assert len(whole) == len(batch["position"]) and len(whole.unique(dim=0)) > 4
    assert torch.equal(whole, part) and not torch.equal(whole, next_layer) and not torch.equal(whole, next_step)


def test_layerdrop_skips_the_same_layers_in_every_shard(tmp_path):
    model, batch = build(support.build_model(tmp_path / "bart", "bart", encoder_layerdrop=0.5), tmp_path)
    trained = set()
    for key in range(4):
        whole = step(model.train(), batch, key=key)
        support.assert_same_tensors(step(model, batch, parts=3, key=key), whole, 1e-4)
        trained.add(frozenset(whole))
    assert len(trained) > 1


def test_functional_dropout_stays_keyed_in_compiled_layers(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    folder = support.build_model(tmp_path / "t5", "t5", num_hidden_layers=1)
    plain, batch = build(folder, tmp_path)
    compiled, _ = build(folder, tmp_path, compile=True)
    support.assert_same_tensors(step(compiled.train(), batch), step(plain.train(), batch), 2e-5)


@pytest.mark.parametrize(("architecture", "changes"), [("deberta", {"max_relative_positions": 512}), ("t5", {})])
def test_shards_give_the_same_bits(architecture, changes, tmp_path):
    """DeBERTa's table is then large enough to count as an embedding with sparse gradients, though it is read whole."""
    lab = support.Lab(tmp_path, support.build_model(tmp_path / "model", architecture, **changes))
    recipe = "pretrain_tasks = mood, shards = 3, max_steps = 3"
    lab.run(recipe, "strategy = single")
    lab.run(recipe, "run_name = two, strategy = dp, replicas = 2, gradient_checkpointing = 1")
    support.assert_same_tensors(lab.tensors(), lab.tensors("two"))


@pytest.mark.parametrize("architecture", ["deberta", "deberta-v2", "mpnet"])
def test_an_export_is_the_stock_classifier_with_the_runs_outputs(architecture, tiny_model, tmp_path):
    lab = support.Lab(tmp_path, tiny_model(architecture))
    lab.run("pretrain_tasks = mood, max_steps = 2")
    export(lab.run_dir(), "mood", tmp_path / "out")
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "out"), device="cpu")
    for line in lab.predictions("mood"):
        found = {own["label"]: own["score"] for own in pipeline(line["text"], top_k=None)}
        assert found == pytest.approx(line["probabilities"], abs=1e-5)


@pytest.mark.parametrize("head", ["SequenceClassification", "MultipleChoice"])
def test_a_fine_tuned_deberta_lends_its_pooler(head, tiny_model, tmp_path):
    stock = getattr(transformers, f"AutoModelFor{head}").from_pretrained(tiny_model("deberta-v2"))
    stock.save_pretrained(tmp_path / "tuned")
    support.wordpiece_tokenizer().save_pretrained(tmp_path / "tuned")
    model, _ = build(tmp_path / "tuned", tmp_path)
    assert torch.equal(model.branch("toy").head.scorer.layers.context_pooler.weight, stock.pooler.dense.weight)


def test_t5_exports_no_classifier_but_an_encoder_that_trains_again(tiny_model, tmp_path):
    lab = support.Lab(tmp_path, tiny_model("t5"))
    lab.run("pretrain_tasks = mood, max_steps = 1")
    with pytest.raises(nlpmt.UserError, match="T5ForSequenceClassification runs the decoder too"):
        export(lab.run_dir(), "mood", tmp_path / "out")
    export(lab.run_dir(), "mood", tmp_path / "out", encoder_only=True)
    again, _ = build(tmp_path / "out", tmp_path)
    trained = {name: tensor for name, tensor in lab.tensors().items() if name.startswith("encoder.")}
    support.assert_same_tensors({name: t for name, t in again.weights().items() if name in trained}, trained)


def test_a_stored_deberta_head_of_one_layer_resumes_predicts_and_is_scored(tiny_model, tmp_path, monkeypatch):
    lab, recipe = support.Lab(tmp_path, tiny_model("deberta-v2")), "pretrain_tasks = mood, max_steps = 4"
    with monkeypatch.context() as earlier:
        earlier.delitem(classifiers._FAMILIES, "deberta-v2")
        lab.run(recipe, "run_name = whole")
        with support.stopped_at_step(2):
            lab.run(recipe)
    lab.run(recipe)
    assert sum(name.startswith("heads.") for name in lab.tensors()) == 2
    support.assert_same_tensors(lab.tensors(), lab.tensors("whole"))
    lines = lab.predictions("mood", "whole")
    support.assert_same_predictions(nlpmt.load(lab.run_dir()).predict("mood", lab.data / "mood/val.tsv"), lines)
    lab.run(recipe, f'run_name = scored, do_pretrain = 0, load_eval_checkpoint = "{lab.run_dir()}"')
    assert lab.predictions("mood", "scored") == lines
    lab.run(f'run_name = new, target_tasks = mood, max_steps = 1, load_target_train_checkpoint = "{lab.run_dir()}"')
    assert sum(name.startswith("heads.") for name in lab.tensors("new", "target-mood")) == 4
