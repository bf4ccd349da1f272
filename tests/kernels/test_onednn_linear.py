import pytest
import torch
from torch import nn

from nlpmt.config import LoraOptions
from nlpmt.kernels import onednn_linear
from tests import support
from tests.model.test_encoder import build, step

pytestmark = pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="needs oneDNN")


@pytest.fixture
def calls(monkeypatch):
    """Forces oneDNN on any CPU, and lists the input shapes of its matmuls."""
    seen, forward = [], onednn_linear.linear_forward
    monkeypatch.setattr(onednn_linear, "onednn_is_faster", lambda: True)
    monkeypatch.setattr(onednn_linear, "linear_forward", lambda x, *rest: seen.append(x.shape) or forward(x, *rest))
    return seen


def layer(bias=True, width=10):
    torch.manual_seed(0)
    linear = nn.Linear(24, width, bias=bias)
    onednn_linear.speed_up(linear)
    return linear


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("shape", [(70,), (1, 65), (9, 8)])
@pytest.mark.parametrize("width", [1, 10, 40])
def test_the_output_and_every_gradient_are_those_of_arithmetic(width, shape, strided, bias, calls):
    linear = layer(bias, width)
    rows = (torch.randn(24, *shape).movedim(0, -1) if strided else torch.randn(*shape, 24)).requires_grad_()
    upstream = torch.rand(width).expand(*shape, width) if strided else torch.randn(*shape, width)
    output = linear(rows)
    output.backward(upstream)
    assert len(calls) == 3
    x, g, w = rows.double().reshape(-1, 24), upstream.double().reshape(-1, width), linear.weight.double()
    pairs = [(output, x @ w.T + (linear.bias if bias else 0)), (rows.grad, g @ w), (linear.weight.grad, g.T @ x)]
    for found, expected in pairs + ([(linear.bias.grad, g.sum(0))] if bias else []):
        torch.testing.assert_close(found.double().reshape(expected.shape), expected, atol=2e-5, rtol=0)


def test_switching_onednn_off_in_torch_is_honoured(calls, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert type(layer()) is nn.Linear


def test_few_rows_and_16_bits_are_left_to_torch(calls):
    linear = layer()
    linear(torch.randn(onednn_linear.MIN_ROWS - 1, 24))
    with torch.autocast("cpu", torch.bfloat16):
        assert linear(torch.randn(100, 24)).dtype == torch.bfloat16
    assert not calls


@pytest.mark.parametrize("options", [{}, {"gradient_checkpointing": True}, {"lora": LoraOptions(rank=2)}])
def test_a_step_is_the_same_by_either_library(options, tiny_model, tmp_path, calls, monkeypatch):
    model, batch = build(tiny_model(), tmp_path, **options)
    monkeypatch.setattr(onednn_linear, "MIN_ROWS", 10**9)
    calls.clear()
    expected = step(model.train(), batch)
    assert not calls
    monkeypatch.setattr(onednn_linear, "MIN_ROWS", 1)
    support.assert_same_tensors(step(model, batch), expected, 2e-5)
    assert calls
