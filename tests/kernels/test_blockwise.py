"""The torch back end gives what the reference gives, in memory that is linear in the length."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nlpmt.hashing import child_keys, stable_key
from nlpmt.kernels import block_attention, length_groups
from nlpmt.kernels.blockwise import Blockwise
from nlpmt.kernels.masks import KeyedMask, keep_mask
from nlpmt.kernels.reference import Backend
from nlpmt.kernels.sequences import AttentionForm, Sequences

FORMS = [AttentionForm(0.3, causal, window) for causal in (False, True) for window in (None, 1, 6, 200)]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def row_keys(*shape):
    return torch.from_numpy(child_keys(5, np.arange(np.prod(shape))).view(np.int64)).view(shape)


def attended(backend, lengths, form, rate, dtype=torch.float64, device="cpu", key_heads=4):
    """The output and the three gradients."""
    tokens = sum(lengths)
    states = [normal(tokens, heads, 8, seed=seed).to(device, dtype) for seed, heads in enumerate((4, *[key_heads] * 2))]
    mask = KeyedMask(row_keys(tokens, 4).to(device), "here", rate) if rate else None
    within = Sequences(np.array(lengths), torch.device(device))
    output = backend.attention(*(own.requires_grad_() for own in states), within, form, mask)
    gradients = torch.autograd.grad(output, states, normal(tokens, 4, 8, seed=9).to(output))
    return [own.detach().double().cpu() for own in (output, *gradients)]


@pytest.mark.parametrize("form", FORMS[::2])
def test_the_reference_is_torchs_attention_on_each_sequence(form):
    query, key, value = normal(3, 14, 2, 8)
    found = Backend().attention(query, key, value, Sequences(np.array([3, 11]), torch.device("cpu")), form, None)
    reach = (form.window or 11) - 1
    visible = torch.ones(11, 11, dtype=torch.bool).triu(-reach).tril(0 if form.causal else reach)
    second = (states[3:].transpose(0, 1) for states in (query, key, value))
    expected = torch.nn.functional.scaled_dot_product_attention(*second, visible, scale=form.scale)
    torch.testing.assert_close(found[3:], expected.transpose(0, 1))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rate", [0, 0.3])
@pytest.mark.parametrize("form", FORMS)
def test_any_blocks_and_groups_give_the_reference(form, rate, device, monkeypatch):
    chance = np.random.default_rng(FORMS.index(form))
    for scores, queries, group_cost in ((1 << 19, 64, 6000), (700, 64, 50), (90, 5, 10**6), (1, 1, 0)):
        for name in ("BLOCK_SCORES", "GPU_BLOCK_SCORES"):
            monkeypatch.setattr(block_attention, name, scores)
        for name in ("GROUP_COST", "GPU_GROUP_COST"):
            monkeypatch.setattr(length_groups, name, group_cost)
        monkeypatch.setattr(block_attention, "MIN_QUERIES", queries)
        case = [1, *chance.integers(1, 24, 4).tolist()], form, rate
        key_heads = int(chance.choice([1, 2, 4]))
        found = attended(Blockwise(), *case, torch.float32, device, key_heads)
        torch.testing.assert_close(found, attended(Backend(), *case, key_heads=key_heads), atol=2e-5, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.01), (torch.float16, 0.002)])
def test_16_bits_lose_only_their_rounding(dtype, tolerance, device, monkeypatch):
    monkeypatch.setattr(block_attention, "BLOCK_SCORES", 1)
    monkeypatch.setattr(block_attention, "MIN_QUERIES", 4)
    case = [120, 7], FORMS[0], 0.1
    for found, expected in zip(attended(Blockwise(), *case, dtype, device), attended(Backend(), *case), strict=True):
        assert (found - expected).norm() / expected.norm() < tolerance


@pytest.mark.parametrize("rate", [0, 0.1])
@pytest.mark.parametrize("form", FORMS[::2])
def test_no_tensor_grows_with_the_square_of_the_length(form, rate, monkeypatch):
    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes = [own.numel() for own in tree_leaves(result) if isinstance(own, torch.Tensor)]
            self.elements = max([self.elements, *sizes])
            return result

    monkeypatch.setattr(block_attention, "BLOCK_SCORES", 1 << 15)
    with Largest() as largest:
        attended(Blockwise(), [512, 500], form, rate, torch.float32)
    assert largest.elements <= 2 * 512 * 4 * 8, "the size of the queries"


def test_the_backward_pass_keeps_only_queries_keys_and_values():
    states, saved = normal(3, 320, 4, 8).requires_grad_(), []
    within, mask = Sequences(np.array([320]), torch.device("cpu")), KeyedMask(row_keys(320, 4), "here", 0.1)
    with torch.autograd.graph.saved_tensors_hooks(lambda own: saved.append(own.numel()) or own, lambda own: own):
        Blockwise().attention(*states, within, FORMS[0], mask)
    assert sum(saved) == states.numel()


@pytest.mark.parametrize("rate", [0, 0.2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_add_norm_gives_the_reference(dtype, rate):
    def run(backend, as_type):
        norm = torch.nn.LayerNorm(30)
        x, residual = normal(40, 30).to(dtype).to(as_type).requires_grad_(), normal(40, 30, seed=1).requires_grad_()
        output = backend.dropout_add_norm(x, residual, norm, KeyedMask(row_keys(40), "here", rate) if rate else None)
        for_x, *rest = torch.autograd.grad(output, [x, residual, *norm.parameters()], normal(40, 30, seed=2))
        return output, for_x.to(dtype), rest

    torch.testing.assert_close(run(Blockwise(), dtype), run(Backend(), torch.float32))


@pytest.mark.parametrize("first", [0, 1, 4, 7])
def test_the_mask_is_the_pinned_hash_from_any_column(first):
    """In Python's own integers. Stored runs resume with these bits."""

    def kept(row, column):
        bits = row * (int(child_keys(stable_key("here"), column // 4)[0]) | 1) % 2**64
        signed = bits - (bits >> 63 << 64)
        lane = ((signed ^ signed >> 32) * 0x2545F4914F6CDD1D >> 16 * (column % 4)) % 2**16
        return int(lane ^ 2**15 >= round(0.3 * 2**16))

    rows = row_keys(20)
    expected = [[kept(row, column) for column in range(first, 18)] for row in rows.tolist()]
    assert keep_mask(rows, "here", 18, 0.3, first).tolist() == expected
