"""The head, against the stock model that it is a part of."""

import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from nlpmt import Example, Seq2SeqTask
from nlpmt.batch import gather, on_host
from nlpmt.errors import ConfigError
from nlpmt.model import decoder
from nlpmt.model.randomness import rng_state
from tests import support
from tests.kinds.seq2seq import models
from tests.tasks.bench import Bench, forward

PAIRS = models.rows(5, "decoder")
SOURCES = list(models.references(PAIRS))


def bench_of(folder, cache, pairs=PAIRS, **members):
    examples = [Example(text=source, label=target) for source, target in pairs]
    return Bench(Seq2SeqTask, examples, folder, cache, members={"max_new_tokens": 6, **members})


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}


@pytest.mark.parametrize("name", models.CONFIGS)
def test_loss_gradient_and_texts_are_the_stock_models(name, generator, tmp_path, monkeypatch):
    monkeypatch.setitem(decoder.MOST_PADDING, "cpu", 3)
    beams = 3 if name in ("flan", "bart") else 1
    bench, stock = bench_of(generator(name), tmp_path, prefix="say: ", beams=beams), models.Stock(generator(name))
    model, batch = bench.model(), bench.batch()
    result, expected = forward(model, batch), stock.loss(PAIRS, "say: ")
    assert (result.loss_sum / result.loss_count).item() == pytest.approx(expected.item(), rel=1e-5)
    gradients(model, result.loss_sum / result.loss_count), gradients(stock.model, expected)
    table, wanted = model.encoder.model.get_input_embeddings().weight, stock.model.get_input_embeddings().weight
    torch.testing.assert_close(table.grad, wanted.grad, atol=1e-4 * wanted.grad.abs().max(), rtol=0)
    is_tied = model.branch("toy").head.decoder.model.lm_head.weight is table
    assert is_tied == (name not in ("flan", "mt5"))
    with torch.no_grad():
        found = [line["prediction"] for line in bench.task.predict(forward(model, batch).outputs, batch)]
    assert found == stock.texts(SOURCES, "say: ", num_beams=beams, max_new_tokens=6) and len(set(found)) > 1


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_dropout_goes_by_the_example_whatever_its_shard_group_or_checkpointing(name, generator, tmp_path, monkeypatch):
    bench = bench_of(generator(name), tmp_path)
    model, before = bench.model().train(), rng_state(torch.device("cpu"))
    whole = forward(model, bench.batch(), key=1)
    expected = gradients(model, whole.loss_sum)
    assert rng_state(torch.device("cpu")) == before and whole.outputs.keys() == {"nll", "tokens"}
    parts = [on_host(forward(model, bench.batch(rows), key=1)) for rows in ([0], [1, 2], [3, 4])]
    torch.testing.assert_close(gather(parts).outputs["nll"], whole.outputs["nll"], rtol=1e-5, atol=0)

    monkeypatch.setitem(decoder.MOST_PADDING, "cpu", 0)
    bench.backbone = support.backbone(generator(name), gradient_checkpointing=True)
    other = bench.model().train()
    scale = max(gradient.abs().max() for gradient in expected.values())
    support.assert_same_tensors(gradients(other, forward(other, bench.batch(), key=1).loss_sum), expected, 1e-4 * scale)


@pytest.mark.parametrize(("name", "part"), [("t5", "EncDecAttention"), ("bart", "encoder_attn")])
def test_cross_attention_draws_other_masks_for_each_example_and_step(name, part, generator, tmp_path):
    bench = bench_of(generator(name), tmp_path, [PAIRS[0]] * 2)
    model, batch = bench.model(), bench.data["train"].batch([0, 1])
    assert forward(model, batch).outputs["nll"].diff().abs() < 1e-3
    model.branch("toy").head.decoder.training = True
    for path, module in model.named_modules():
        module.training |= path.endswith(part)
    losses = torch.cat([forward(model, batch, key).outputs["nll"] for key in (1, 2)])
    assert losses.sort().values.diff().min() > 1e-3


def test_groups_hold_each_target_once_with_little_padding():
    chance = np.random.default_rng(0)
    targets, sources = chance.integers(1, 200, 300), chance.integers(1, 500, 300)
    groups = list(decoder.like_lengths(targets, sources, "cpu"))
    assert sorted(np.concatenate(groups)) == list(range(300)) and len(groups) < 75
    for rows in groups:
        assert len(rows) * targets[rows].max() - targets[rows].sum() <= 96
        assert len(rows) * (targets[rows].max() + sources[rows].max()) <= 4096


def test_it_generates_in_a_replica_that_lists_no_parameters(generator, tmp_path):
    """As those of DataParallel on GPUs."""
    bench = bench_of(generator("bart"), tmp_path)
    model = bench.model()
    with torch.no_grad():
        expected = forward(model, bench.batch()).outputs["text"].tolist()
        for module in model.branch("toy").modules():
            vars(module).update(module._parameters, _parameters={})
        assert forward(model, bench.batch()).outputs["text"].tolist() == expected


@pytest.mark.parametrize(("name", "warned"), [("bart", False), ("mvp", True)])
def test_a_decoder_whose_dropout_cannot_be_keyed_gets_a_warning(name, warned, generator):
    """MVP folds the heads of its attention into the batch."""
    with mock.patch.object(decoder, "log") as log:
        Seq2SeqTask().build_head(support.backbone(generator(name)))
    assert log.warning.called == warned


def test_an_older_model_has_its_generation_settings_in_its_config(generator, tmp_path):
    folder = shutil.copytree(generator("bart"), tmp_path / "model")
    (folder / "generation_config.json").unlink()
    models.edit(folder / "config.json", forced_bos_token_id=0, num_beams=4, min_length=5)
    task, backbone = Seq2SeqTask(), support.backbone(folder)
    [warning] = task._about_generation(backbone)
    assert sorted(warning.rpartition(": ")[2].strip(".").split(", ")) == ["min_length = 5", "num_beams = 4"]
    assert task.build_head(backbone).decoder.model.generation_config.forced_bos_token_id == 0


def test_a_model_that_was_saved_without_its_decoder_is_refused(generator, tmp_path):
    folder = shutil.copytree(generator(), tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    save_file({key: own for key, own in tensors.items() if "decoder" not in key}, folder / "model.safetensors")
    with pytest.raises(ConfigError, match=r"lack decoder.*saved with its decoder"):
        Seq2SeqTask().build_head(support.backbone(folder))
