"""The Triton kernels against the reference, in Triton's interpreter and on a GPU."""

import importlib.util
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from nlpmt import process_state
from nlpmt.kernels import backends, probe, triton_launch
from nlpmt.kernels.masks import keep_mask
from nlpmt.kernels.probe import TOLERANCES, Variant, mask_for, noise
from nlpmt.kernels.reference import Backend
from nlpmt.kernels.sequences import AttentionForm, Sequences
from tests.kernels import interpreter
from tests.kernels.interpreter import on_both

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
FP32, FP16, BF16 = torch.float32, torch.float16, torch.bfloat16


@pytest.fixture(scope="module", autouse=True)
def _stop_the_interpreter():
    yield
    interpreter.stop()


def kernels():
    from nlpmt.kernels.triton_backend import Kernels

    return Kernels()


def triton_backend():
    from nlpmt.kernels.triton_backend import TritonBackend

    return TritonBackend()


@contextmanager
def launches():
    counts, launch = Counter(), triton_launch.launch

    def counted(kernel, *args, **options):
        counts[kernel.fn.__name__] += 1
        launch(kernel, *args, **options)

    with mock.patch.object(triton_launch, "launch", counted):
        yield counts


@contextmanager
def saved_bytes():
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t.detach(), lambda t: t):
        yield sizes


def attention_error(device, dtype, width, lengths, heads=(1, 1), drops=True, arrange=lambda states: states, **form):
    def operation(backend, *states):
        query, key, value = map(arrange, states)
        within, mask = Sequences(np.array(lengths), query.device), mask_for(query) if drops else None
        return backend.attention(query, key, value, within, AttentionForm(width**-0.5, **form), mask)

    counts = (*heads, heads[1])
    states = [noise(sum(lengths), count, width, seed=seed).to(dtype) for seed, count in enumerate(counts, 2)]
    return probe.compare(kernels(), device, operation, states)


@on_both
@pytest.mark.parametrize(
    ("dtype", "width", "lengths", "options"),
    [
        (BF16, 64, (1, 65, 64), {}),
        (FP16, 48, (70, 3), {"drops": False, "heads": (4, 2)}),
        (FP16, 8, (130, 2), {"causal": True}),
        (FP16, 16, (200,), {"window": 3}),  # whole tiles are hidden from some queries
        (BF16, 80, (131,), {"window": 1 << 40, "heads": (2, 1)}),
        (BF16, 256, (33,), {"drops": False, "causal": True}),
        (FP32, 26, (33, 5), {"heads": (4, 2)}),
        (FP32, 16, (99,), {"causal": True, "window": 34}),  # the band ends just inside a tile
        (FP32, 16, (70,), {"window": 2, "drops": False}),
        (FP32, 128, (34,), {}),
        (FP32, 160, (18,), {}),
    ],
    ids=str,
)
def test_attention_and_its_gradients_are_the_references(device, dtype, width, lengths, options):
    assert attention_error(device, dtype, width, lengths, **options) < TOLERANCES[dtype]


LAYOUTS = {
    "one product": lambda x: torch.stack([x * 2, x, x * 3], 1)[:, 1],
    "heads first": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "one head for all": lambda x: x[:, :1].expand_as(x),
    "part of a wider head": lambda x: nn.functional.pad(x, (3, 2))[..., 3:-2],
    "features first": lambda x: x.mT.contiguous().mT,
}


@on_both
@pytest.mark.parametrize("layout", LAYOUTS)
def test_attention_takes_any_strides(device, layout):
    assert attention_error(device, FP32, 12, (9,), (2, 2), arrange=LAYOUTS[layout]) < TOLERANCES[FP32]


@on_both
def test_attention_draws_the_bits_of_keep_mask(device):
    """With equal scores and one-hot values, the output is the mask, and so is the values' gradient."""
    zeros = torch.zeros(100, 2, 128, dtype=FP16, device=device)
    value = torch.eye(100, 128).to(zeros)[:, None].repeat(1, 2, 1).requires_grad_()
    mask = mask_for(zeros, 0.4)
    mask = mask._replace(rows=mask.rows.T.contiguous().T)
    output = kernels().attention(zeros, zeros, value, Sequences(np.array([100]), device), AttentionForm(1.0), mask)
    output.backward(value.detach())
    expected = keep_mask(mask.rows.cpu(), mask.place, 100, mask.rate).bool()
    assert torch.equal(output[..., :100].cpu() != 0, expected)
    assert torch.equal(value.grad[..., :100].cpu() != 0, expected.transpose(0, 2))


@on_both
def test_a_sequence_has_the_same_bits_beside_any_others_in_three_launches(device):
    def results(states, lengths, rows):
        states = states.clone().requires_grad_()
        within, own = Sequences(np.array(lengths), device), mask._replace(rows=rows)
        with launches() as counts, saved_bytes() as sizes:
            output = kernels().attention(*states.unbind(1), within, AttentionForm(0.2), own)
            output.backward(output.detach())
        assert counts.total() == 3 and sum(sizes) == states.nbytes + output.nbytes + 4 * rows.numel()
        return torch.cat([output[:, None], states.grad], 1)

    states = noise(80, 3, 1, 16).to(device, FP16)
    mask = mask_for(states[:, 0])
    states[:7] = states[77:] = torch.nan
    alone = results(states[7:77], [70], mask.rows[7:77])
    assert torch.equal(results(states, [7, 70, 3], mask.rows)[7:77], alone)


@on_both
def test_scores_far_below_zero_give_no_nan(device):
    def operation(backend, query, key, value):
        return backend.attention(query, key, value, Sequences(np.array([5]), query.device), AttentionForm(1.0), None)

    query, key, value = noise(3, 5, 1, 16)
    query[..., 0], key[..., 0] = 12, -12
    assert probe.compare(kernels(), device, operation, [query, key, value]) < 1e-3


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "precision", "width", "options"),
    [
        (BF16, "ieee", 64, {}),
        (BF16, "ieee", 64, {"window": 65, "drops": False}),
        (BF16, "ieee", 128, {"causal": True}),
        (FP32, "ieee", 64, {}),
        (FP32, "tf32", 64, {}),
    ],
    ids=str,
)
def test_long_and_uneven_sequences_on_a_gpu_twice_alike(dtype, precision, width, options):
    lengths, tolerance = (
        (1500, *range(1, 130, 7), 512),
        probe.TF32_TOLERANCE if precision == "tf32" else TOLERANCES[dtype],
    )
    with process_state.attribute(torch.backends.cuda.matmul, "fp32_precision", precision):
        first, second = (attention_error("cuda", dtype, width, lengths, (4, 2), **options) for _ in range(2))
    assert first == second < tolerance


@on_both
@pytest.mark.parametrize(
    ("dtype", "shape", "rate"),
    [
        (FP32, (9, 264), 0.1),
        (FP16, (3, 2, 1, 131), 0.5),
        (FP32, (5,), 0.9),
        (FP32, (40, 1), 1e-9),
        (BF16, (2, 64), 0.5),
    ],
    ids=str,
)
def test_dropout_has_the_references_bits_and_saves_nothing(device, dtype, shape, rate):
    x, gradient = noise(*shape[::-1], 2).to(device, dtype).permute(*range(len(shape), -1, -1))
    mask = mask_for(x, rate)
    mask = mask._replace(rows=torch.stack([mask.rows] * 2, -1)[..., 0])
    with launches() as counts, saved_bytes() as sizes:
        found = kernels().dropout(x.requires_grad_(), mask)
        found.backward(gradient)
    assert counts == {"keyed_dropout": 2} and not sizes
    assert torch.equal(found, Backend().dropout(x, mask)) and torch.equal(x.grad, Backend().dropout(gradient, mask))


@on_both
def test_a_number_that_equals_the_threshold_is_kept(device):
    """A row key of 0 hashes to 0, which is the threshold of the rate 1/2. Other keys leave other numbers beside it."""
    x = torch.ones(64, 4096 if device.type == "cuda" else 256, device=device)
    mask = mask_for(x, 0.5)
    mask.rows[0] = 0
    for rate, first_row in ((0.5, True), (0.5 + 2**-16, False), (1 - 1e-9, False)):
        kept = kernels().dropout(x, mask._replace(rate=rate)) != 0
        assert torch.equal(kept, keep_mask(mask.rows, mask.place, x.shape[1], rate).bool())
        assert kept[0].tolist() == [first_row] * x.shape[1]


@on_both
@pytest.mark.parametrize(
    ("dtype", "width", "drops", "bias"),
    [(BF16, 768, True, True), (FP16, 26, True, False), (FP32, 312, False, True), (FP32, 8, True, True)],
    ids=str,
)
def test_dropout_add_norm_and_its_gradients_are_the_references(device, dtype, width, drops, bias):
    variant = Variant("dropout_add_norm", device, dtype, width, drops, bias=bias)
    assert probe.largest_error(kernels(), variant) < variant.tolerance


@on_both
def test_the_norms_gradients_are_summed_over_more_blocks_than_programs(device):
    def operation(backend, x, residual, weight, bias):
        norm = nn.LayerNorm(600, eps=0.5, elementwise_affine=False)
        vars(norm).update(weight=weight, bias=bias)
        return backend.dropout_add_norm(x.T, residual.T, norm, mask_for(x.T))

    from nlpmt.kernels import triton_norm

    tokens, programs = (3001, triton_norm._PARTIAL_SUMS) if device.type == "cuda" else (13, 3)
    with mock.patch.object(triton_norm, "_PARTIAL_SUMS", programs):
        error = probe.compare(kernels(), device, operation, [*noise(2, 600, tokens), *noise(2, 600, seed=2)])
    assert error < TOLERANCES[FP32]


@on_both
def test_a_frozen_norm_passes_gradients_on_and_evaluation_has_the_same_bits(device):
    x, residual, gradient = noise(3, 5, 48).to(device)
    x, norm = x.bfloat16().requires_grad_(), nn.LayerNorm(48, device=device).requires_grad_(False)
    with launches() as counts, saved_bytes() as sizes:
        found = kernels().dropout_add_norm(x, residual, norm, None)
        (d_found,) = torch.autograd.grad(found, x, gradient)
    assert counts.total() == 2 and sum(sizes) == x.nbytes + 4 * len(x) + norm.weight.nbytes
    torch.testing.assert_close(d_found, *torch.autograd.grad(norm(x + residual), x, gradient), atol=1e-3, rtol=1e-2)
    with torch.inference_mode():
        assert torch.equal(kernels().dropout_add_norm(x, residual, norm, None), found)


@on_both
def test_the_probe_leaves_its_caller_alone(device):
    """It is reached inside autocast, in a checkpointed layer, and without gradients."""
    backend, norm, before = triton_backend(), nn.LayerNorm(16, device=device), torch.get_rng_state()
    x, residual, gradient = noise(3, 4, 16).to(device)
    mask = mask_for(x.requires_grad_())
    with torch.autocast(device.type, BF16), launches() as counts:
        found = checkpoint(backend.dropout_add_norm, x, residual, norm, mask, use_reentrant=False)
        expected = Backend().dropout_add_norm(x, residual, norm, mask)
        torch.testing.assert_close(*(torch.autograd.grad(output, x, gradient) for output in (found, expected)))
        with torch.inference_mode():
            backend.dropout(x, mask)
    assert counts == {"dropout_add_norm_forward": 3, "dropout_add_norm_backward": 2, "keyed_dropout": 3}
    assert torch.equal(torch.get_rng_state(), before)


@on_both
def test_attention_passes_its_probe(device):
    assert triton_backend().passes(Variant("attention", device, BF16, 64))


@on_both
@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_a_training_step_is_that_of_the_torch_back_end(device, architecture, tmp_path):
    from nlpmt.batch import cut, model_inputs
    from nlpmt.model.multitask import ForwardSpec
    from tests import support
    from tests.model.test_encoder import build

    def step(model, batch):
        model.zero_grad()
        result = model(batch, ForwardSpec("toy", 7))
        result.loss_sum.backward()
        return result.outputs | {name: own.grad for name, own in model.named_parameters() if own.grad is not None}

    model, batch = build(support.build_model(tmp_path / "model", architecture, num_attention_heads=1), tmp_path)
    model, batch = model.to(device).train(), model_inputs(cut(batch, 4)[0], device)
    torch_forced = mock.patch.dict("os.environ", NLPMT_KERNELS="torch")  # every device then gets `_TORCH`
    with torch_forced:
        expected = step(model, batch)
    backend = triton_backend()
    backend.passes = lambda variant: True
    with torch_forced, mock.patch.object(backends, "_TORCH", backend), launches() as counts:
        found = step(model, batch)
    support.assert_same_tensors(found, expected, 3e-5)
    assert counts["attention_key_value_gradient"] == 2 - model.encoder.has_cls_only_path and counts["keyed_dropout"]
    assert counts["dropout_add_norm_backward"] == (4 if architecture == "bert" else 0)


@pytest.mark.gpu
def test_a_recent_gpu_gets_the_triton_back_end(monkeypatch):
    monkeypatch.delenv("NLPMT_KERNELS", raising=False)
    for index in range(torch.cuda.device_count()):
        recent = torch.cuda.get_device_capability(index) >= (8, 0)
        assert backends.describe(torch.device("cuda", index)).startswith("triton" if recent else "torch")
