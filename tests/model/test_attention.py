"""Every way of running packed attention gives what the padded model gives."""

from itertools import pairwise

import pytest
import torch

from nlpmt.batch import model_inputs
from nlpmt.kernels import block_attention, sdpa, varlen
from nlpmt.model.multitask import ForwardSpec
from tests import support
from tests.model.test_encoder import build, step

KERNEL = "torch.nn.attention.varlen.varlen_attn"


def documented_kernel(query, key, value, query_bounds, key_bounds, longest, _, *, scale, window_size):
    """`varlen_attn` as its manual defines it, one sequence at a time."""
    assert query_bounds.dtype == torch.int32 and query_bounds.diff().max() == longest
    left, right = (size if size >= 0 else longest for size in window_size)
    parts = []
    for start, end in pairwise(key_bounds.tolist()):
        q, k, v = (states[start:end].transpose(0, 1) for states in (query, key, value))
        hidden = ~torch.ones(end - start, end - start, dtype=torch.bool).triu(-left).tril(right)
        parts.append(((q @ k.mT * scale).masked_fill(hidden, -torch.inf).softmax(-1) @ v).transpose(0, 1))
    return torch.cat(parts)


def forbid_the_fallbacks(monkeypatch):
    """Packed attention then raises unless it takes the variable-length kernel."""
    monkeypatch.setattr(sdpa, "attend", None)
    monkeypatch.setattr(block_attention, "attend", None)


def emulate_the_kernel(monkeypatch):
    monkeypatch.setattr(KERNEL, documented_kernel)
    monkeypatch.setattr(varlen, "applies", lambda *_: True)


@pytest.mark.parametrize("way", ["runs", "varlen"])
@pytest.mark.parametrize("architecture", ["bert", "modernbert", "gpt2"])
def test_without_dropout(architecture, way, tiny_model, tmp_path, monkeypatch):
    padded, batch = build(tiny_model(architecture), tmp_path, packing="off")
    model, _ = build(tiny_model(architecture), tmp_path)
    assert model.encoder.packed
    expected = step(padded.eval(), batch)
    if way == "runs":
        monkeypatch.setattr(sdpa, "Regrouping", None)
        monkeypatch.setattr(sdpa, "TOKENS_PER_RUN", 1)
    else:
        emulate_the_kernel(monkeypatch)
        forbid_the_fallbacks(monkeypatch)
    support.assert_same_tensors(step(model.eval(), batch), expected, 2e-5)


@pytest.mark.parametrize(("causal", "window"), [(False, None), (True, None), (False, 4), (True, 4)])
def test_a_kernel_is_used_only_if_it_passes_the_probe(causal, window, monkeypatch):
    def works():
        return varlen.works.__wrapped__(torch.device("cpu"), torch.bfloat16, 16, causal, window)

    assert not works()  # torch has no such kernel for the CPU
    monkeypatch.setattr(KERNEL, documented_kernel)
    assert works()
    monkeypatch.setattr(KERNEL, lambda *given, **options: documented_kernel(*given, **options).flip(0))
    assert not works()


def test_a_full_gpu_is_no_verdict_on_the_kernel(monkeypatch):
    def full(*given, **options):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(KERNEL, full)
    with pytest.raises(RuntimeError, match="out of memory"):
        varlen.works.__wrapped__(torch.device("cpu"), torch.bfloat16, 16, False, None)


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.parametrize("architecture", ["bert", "roberta", "modernbert"])
def test_the_passes_read_nothing_back_from_the_device(architecture, keyed, tiny_model, tmp_path):
    """A meta tensor has no values, so any read that would make the host wait for a GPU fails here."""
    model, batch = build(tiny_model(architecture), tmp_path, split_invariant=keyed)
    model.train().to("meta")(model_inputs(batch, torch.device("meta")), ForwardSpec("toy")).loss_sum.backward()
    assert all(weight.grad.is_meta for weight in model.parameters())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("architecture", ["bert", "modernbert", "gpt2"])
def test_16_bits_run_the_varlen_kernel(architecture, device, tiny_model, tmp_path, monkeypatch):
    if device == "cuda" and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("flash attention needs a GPU of compute capability 8 or more")
    monkeypatch.setenv("NLPMT_KERNELS", "torch")
    full, batch = build(tiny_model(architecture), tmp_path)
    half, _ = build(tiny_model(architecture), tmp_path, precision="bf16")
    assert half.encoder.packed
    expected = step(full.eval(), batch)["logits"]
    if device == "cpu":
        emulate_the_kernel(monkeypatch)
    forbid_the_fallbacks(monkeypatch)
    found = step(half.eval().to(device), model_inputs(batch, torch.device(device)))["logits"]
    torch.testing.assert_close(found, expected, atol=0.05, rtol=0)
