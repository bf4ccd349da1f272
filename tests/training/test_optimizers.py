from typing import get_args

import numpy as np
import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from nlpmt.config import Optimizer, TrainOptions
from nlpmt.training import optimizers
from nlpmt.training.optimizers import BertAdam, build_optimizer, optimizer_tensors, restore_optimizer
from nlpmt.training.schedule import Schedule


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encoder, self.heads = torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)


def train(model, optimizer, steps):
    for step in steps:
        model.zero_grad()
        model.heads(model.encoder(torch.tensor([1.0, step, -2.0]))).square().sum().backward()
        optimizer.step()
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def test_bert_adam_follows_its_definition():
    weight = torch.nn.Parameter(torch.tensor([1.0, -2.0], dtype=torch.float64))
    optimizer, expected, first, second = BertAdam([weight], lr=0.1), np.array([1.0, -2.0]), 0, 0
    for given, clipped in (([3.0, 4.0], [0.6, 0.8]), ([0.1, -0.2], [0.1, -0.2])):
        weight.grad = torch.tensor(given, dtype=torch.float64)
        optimizer.step()
        first, second = 0.9 * first + 0.1 * np.array(clipped), 0.999 * second + 0.001 * np.square(clipped)
        expected = expected - 0.1 * (first / (np.sqrt(second) + 1e-6) + 0.01 * expected)
    assert weight.tolist() == pytest.approx(expected.tolist(), rel=1e-6)


def one_tensor_at_a_time(optimizer):
    """The step that stored runs were trained with."""
    for group in optimizer.param_groups:
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            torch.nn.utils.clip_grad_norm_(weight, 1.0)
            state = optimizer.state[weight]
            mean, square = (state.setdefault(name, torch.zeros_like(weight)) for name in ("exp_avg", "exp_avg_sq"))
            mean.lerp_(weight.grad, 1 - 0.9)
            square.mul_(0.999).addcmul_(weight.grad, weight.grad, value=1 - 0.999)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.addcdiv_(mean, square.sqrt().add_(1e-6), value=-group["lr"])


@torch.no_grad()
def after_four_steps(step, device="cpu"):
    """Weights and state. Among tensors of one shape, some are clipped, some are not, and some have no gradient."""
    chance = torch.Generator().manual_seed(0)
    shapes = [(), (), (1,), (37,), (37,), (37,), (19, 23), (19, 23), (19, 23), (300, 301), (300, 301), (2, 3, 5)]
    tensors = [torch.randn(shape, generator=chance) for shape in shapes]
    tensors += [tensors[3].double(), tensors[6].T.contiguous().T, tensors[7].T.contiguous().T]
    weights = [torch.nn.Parameter(tensor.to(device)) for tensor in tensors]
    optimizer = BertAdam(weights, lr=0.01)
    for turn in range(4):
        for number, weight in enumerate(weights, turn):
            gradient = torch.randn(weight.shape, generator=chance) * (0, 1e-3, 1, 50, 1)[number % 5]
            weight.grad = torch.empty_like(weight).copy_(gradient) if number % 7 else None
        step(optimizer)
    return [(weight, optimizer.state[weight]) for weight in weights]


@pytest.mark.parametrize("bucket", [1, 900, optimizers.BUCKET_ON_CPU, optimizers.BUCKET])
@pytest.mark.parametrize("threads", [1, 3])
def test_bert_adam_has_the_same_bits_however_its_tensors_are_grouped(bucket, threads, monkeypatch):
    monkeypatch.setattr(optimizers, "BUCKET_ON_CPU", bucket)
    found = after_four_steps(lambda optimizer: optimizers.step_in_threads(optimizer, threads))
    torch.testing.assert_close(found, after_four_steps(one_tensor_at_a_time), atol=0, rtol=0)


@pytest.mark.gpu
def test_bert_adam_on_a_gpu_needs_no_sync_and_ignores_the_grouping(monkeypatch):
    def without_sync(optimizer):
        torch.cuda.set_sync_debug_mode("error")
        try:
            optimizer.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    together = after_four_steps(without_sync, "cuda")
    torch.testing.assert_close(together, after_four_steps(one_tensor_at_a_time), check_device=False, atol=1e-5, rtol=0)
    monkeypatch.setattr(optimizers, "BUCKET", 1)
    torch.testing.assert_close(together, after_four_steps(without_sync, "cuda"), atol=0, rtol=0)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls.append((str(function), args))
        return function(*args, **kwargs or {})


def test_bert_adam_steps_bert_base_in_a_few_dozen_operations():
    with torch.device("meta"):  # where reading a value, and so any sync, is an error
        weights = list(transformers.BertForSequenceClassification(transformers.BertConfig()).parameters())
    optimizer = BertAdam(weights, lr=0.01)
    for weight in weights:
        weight.grad = torch.empty_like(weight)
        optimizer.state[weight] = {name: torch.empty_like(weight) for name in ("exp_avg", "exp_avg_sq")}
    with Operations() as seen:
        optimizer.step()
    assert len(seen.calls) <= 72
    for name, args in seen.calls:
        if lists := [arg for arg in args if "foreach" in name and isinstance(arg, list)]:
            # CUDA's condition for one kernel over a whole list.
            assert len({tuple((own.shape, own.stride(), own.dtype) for own in tensors) for tensors in lists}) == 1
            assert sum(own.nbytes for own in lists[0]) <= 256 << 20


def stock_adamw(model, lr):
    groups = [[p for name, p in model.named_parameters() if name.endswith(end)] for end in ("weight", "bias")]
    return torch.optim.AdamW([{"params": groups[0], "weight_decay": 0.5}, {"params": groups[1], "weight_decay": 0}], lr)


STOCK = {"sgd": "SGD", "adagrad": "Adagrad", "adadelta": "Adadelta", "rmsprop": "RMSprop", "adamax": "Adamax"}


@pytest.mark.parametrize("name", ["adamw", "adam", "averaged_sgd", "sparse_adam", *STOCK])
def test_the_others_are_torchs_own(name):
    ours, theirs = Pair(), Pair()
    stock = {
        "adamw": lambda: stock_adamw(theirs, 0.01),
        "adam": lambda: torch.optim.Adam(theirs.parameters(), 0.01, amsgrad=True),
        "sparse_adam": lambda: torch.optim.Adam(theirs.parameters(), 0.01),  # the same where no row is idle
    }.get(name, lambda: getattr(torch.optim, STOCK.get(name, "ASGD"))(theirs.parameters(), 0.01))()
    optimizer = build_optimizer(ours, TrainOptions(optimizer=name, lr=0.01, weight_decay=0.5))
    torch.testing.assert_close(
        train(ours, optimizer, range(1, 6)), train(theirs, stock, range(1, 6)), atol=1e-6, rtol=0
    )


def test_adam_epsilon_damps_a_gradient_of_its_own_size():
    model = Pair()
    optimizer, before = build_optimizer(model, TrainOptions(lr=0.1, adam_epsilon=1e-6)), model.heads.bias.item()
    model.heads.bias.grad = torch.tensor([1e-6])
    optimizer.step()
    assert before - model.heads.bias.item() == pytest.approx(0.05)


@pytest.mark.parametrize("name", get_args(Optimizer))
def test_state_survives_as_plain_tensors(name):
    options, unbroken, broken = TrainOptions(optimizer=name, lr=0.01), Pair(), Pair()
    expected = train(unbroken, build_optimizer(unbroken, options), range(6))
    train(broken, before := build_optimizer(broken, options), range(3))
    restore_optimizer(after := build_optimizer(broken, options), optimizer_tensors(before))
    assert torch.equal(train(broken, after, range(3, 6)), expected)


@pytest.mark.parametrize("total", [1, 10, 33, 345])
def test_adamw_has_the_schedule_of_transformers(total):
    optimizer = torch.optim.SGD(Pair().parameters(), 1.0)
    stock = transformers.get_linear_schedule_with_warmup(optimizer, -(-total // 10), total).lr_lambdas[0]
    schedule = Schedule(TrainOptions(), total, 7)
    assert [schedule(step) for step in range(total)] == pytest.approx([stock(step) for step in range(total)])


def test_bert_adam_has_jiants_schedule_and_the_rest_none():
    schedule = Schedule(TrainOptions(optimizer="bert_adam"), 189, 100)  # so T = 200
    assert [schedule(step) for step in (0, 10, 20, 110)] == pytest.approx([0, 0.5, 1, 0.5])
    assert Schedule(TrainOptions(optimizer="adam"), 189, 100)(0) == 1
