import weakref

import pytest
import torch

from nlpmt.batch import Ragged
from nlpmt.kinds.shared import token_loss
from nlpmt.kinds.shared.token_loss import nll_by_example, token_nll


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(token_loss, "BLOCK_TOKENS", 4)


def tied(tokens):
    generator = torch.Generator().manual_seed(tokens)
    table = torch.randn(11, 6, generator=generator, requires_grad=True)
    inputs, targets = torch.randint(11, (2, tokens), generator=generator)
    return table, inputs, targets


@pytest.mark.parametrize("tokens", [0, 1, 4, 5, 14])
def test_losses_and_gradients_equal_those_of_one_softmax(tokens):
    table, inputs, targets = tied(tokens)
    found = token_nll(table[inputs].tanh(), lambda rows: rows @ table.T, targets)
    expected = -(table[inputs].tanh() @ table.T).log_softmax(1)[torch.arange(tokens), targets]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(losses.square().sum(), table) for losses in (found, expected)))


def test_the_softmax_is_in_fp32_under_autocast():
    table, inputs, targets = tied(9)
    with torch.autocast("cpu", torch.bfloat16):
        found = token_nll(table[inputs], lambda rows: rows @ table.T, targets)
        logits = table[inputs] @ table.T
    assert logits.dtype == torch.bfloat16
    torch.testing.assert_close(found, -logits.float().log_softmax(1)[torch.arange(9), targets])
    found.sum().backward()
    assert table.grad.any()


def test_only_one_block_of_logits_is_held_in_either_pass():
    table, inputs, targets = tied(14)
    made, alive, saved = [], [], []

    def output_layer(rows):
        logits = rows @ table.T
        made.append(weakref.ref(logits.untyped_storage()))
        alive.append(sum(storage() is not None for storage in made))
        return logits

    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.shape) or tensor, lambda t: t):
        losses = token_nll(table[inputs], output_layer, targets)
    losses.sum().backward()
    assert alive == [1] * 7  # four blocks, and three of them again
    assert {shape[0] for shape in saved if shape[1:] == (11,)} == {2, 6}  # the last block, and the transposed table


def test_sums_by_example():
    found = nll_by_example(Ragged(torch.tensor([1.0, 2.0, 4.0], requires_grad=True), torch.tensor([2, 0, 1])))
    assert {name: column.tolist() for name, column in found.items()} == {"nll": [3, 0, 4], "tokens": [2, 0, 1]}
    assert not found["nll"].requires_grad
