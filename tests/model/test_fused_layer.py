"""The fused layers compute what transformers' own layers compute, with the same dropout masks."""

import pytest
import torch

from nlpmt.config import LoraOptions
from nlpmt.model import fused_layer
from tests import support
from tests.model.test_encoder import build, step


def with_random_biases(model):
    for name, weight in model.named_parameters():
        if name.endswith("bias") or "lora_B" in name:
            weight.data = torch.randn(weight.shape, generator=torch.Generator().manual_seed(len(name))) / 5
    return model.train()


@pytest.mark.parametrize(
    ("architecture", "changes", "options"),
    [
        *((name, {}, {}) for name in fused_layer.ARCHITECTURES),
        ("bert", {"is_decoder": True}, {}),
        ("bert", {"hidden_dropout_prob": 0.0, "hidden_act": "relu"}, {}),
        ("bert", {}, {"lora": LoraOptions(targets=("query", "dense"))}),
    ],
)
def test_a_training_step_is_that_of_the_stock_layers(architecture, changes, options, tmp_path, monkeypatch):
    folder = support.build_model(tmp_path / "model", architecture, **changes)
    model, batch = build(folder, tmp_path, **options)
    calls, project = [], fused_layer._project
    monkeypatch.setattr(fused_layer, "_project", lambda *given: calls.append(1) or project(*given))
    found = step(with_random_biases(model), batch)
    assert len(calls) == 2 - model.encoder.has_cls_only_path
    monkeypatch.setattr(fused_layer, "ARCHITECTURES", {})
    stock, _ = build(folder, tmp_path, **options)
    support.assert_same_tensors(found, step(with_random_biases(stock), batch), 3e-5)


@pytest.mark.parametrize("fault", ["other names", "other values"])
def test_layers_that_fail_the_probe_stay_as_they_were(fault, tiny_model, tmp_path, monkeypatch):
    def parts(layer):
        return layer.absent if fault == "other names" else fused_layer._bert(layer)._replace(heads=1)

    model, batch = build(tiny_model(), tmp_path)
    expected = step(model.train(), batch)
    monkeypatch.setitem(fused_layer.ARCHITECTURES, "bert", parts)
    plain, _ = build(tiny_model(), tmp_path)
    assert not plain.encoder.has_cls_only_path
    support.assert_same_tensors(step(plain.train(), batch), expected, 2e-5)
