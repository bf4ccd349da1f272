"""Balancers over the heads of one declaration."""

import pytest
import torch
from torchjd.aggregation import UPGrad

from nlpmt import UserError
from nlpmt.model import Encoder
from nlpmt.runs.entry import load_config
from tests import support, tickets
from tests.training.test_heads import FILES, ONE_STEP, PHASE


def test_an_update_combines_the_gradients_that_the_heads_have_alone(lab):
    folder = support.build_model(lab.folder / "model", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    tickets.in_lab(lab)

    def step(name, settings):
        lab.run(tickets.declared(files=FILES), ONE_STEP, f'input_module = "{folder}", run_name = {name}', settings)
        before, after = (lab.tensors(name, PHASE, step=number) for number in (0, 1))
        moves = {key: (before[key] - after[key]).flatten().double() for key in sorted(before)}
        return torch.cat([moves.pop(key) for key in list(moves) if key.startswith("encoder.")]), moves

    encoders, heads = zip(*(step(name, f"target_tasks = {name}") for name in tickets.NAMES), strict=True)
    jacobian = torch.stack(encoders)
    lines = [support.read_lines(lab.run_dir(name) / "metrics.jsonl")[-1]["tasks"][name] for name in tickets.NAMES]
    inverse = 1 / (torch.tensor([line["train"]["metrics"]["loss"] for line in lines]) * torch.tensor([1, 0.25, 1]))
    famo = 3 * inverse.double() / inverse.sum()
    assert not torch.allclose(3 * UPGrad()(jacobian), jacobian.sum(0), atol=1e-3)
    for name, encoder, factors in (("upgrad", 3 * UPGrad()(jacobian), [1] * 3), ("famo", famo @ jacobian, famo)):
        own = {key: factor * move for factor, head in zip(factors, heads, strict=True) for key, move in head.items()}
        torch.testing.assert_close(step(name, f"balancer = {name}"), (encoder, own), atol=2e-5, rtol=0)


@pytest.mark.parametrize(("name", "expected"), [("dwa", "B"), ("famo", "FBF"), ("pcgrad", "BBB")])
def test_the_passes_of_an_update(name, expected, lab, monkeypatch):
    passes, forward = [], Encoder.forward

    def recording(encoder, batch, layout):
        if encoder.training and any(key.startswith("tickets") for key in batch):
            passes.append("B" if torch.is_grad_enabled() else "F")
        return forward(encoder, batch, layout)

    monkeypatch.setattr(Encoder, "forward", recording)
    heads = dict.fromkeys("abc", "kind = regression, label = size")
    lab.run(tickets.in_lab(lab, heads), f"target_tasks = tickets, max_steps = 1, balancer = {name}")
    assert "".join(passes) == expected


def test_heads_are_enough_to_balance_and_count_as_one_task_in_a_step(lab):
    def load(settings):
        return load_config(lab.config, [tickets.declared(), "balancer = dwa", settings])

    assert not load("pretrain_tasks = [mood, tickets], scaling_method = max_epoch_1_2").notes
    assert not load("pretrain_tasks = mood, target_tasks = tickets, dec_val_scale = 2").notes
    assert load("pretrain_tasks = tickets, tasks_per_step = 2").notes[0].startswith("tasks_per_step has no effect")
    with pytest.raises(UserError, match="nothing to balance"):
        load("target_tasks = [tickets.mood, echo]")
