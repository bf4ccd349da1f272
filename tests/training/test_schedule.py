import pytest
import torch
import transformers

import nlpmt
from nlpmt.config import TrainOptions
from nlpmt.model import Encoder, MultiTaskModel
from nlpmt.training.optimizers import build_optimizer
from nlpmt.training.schedule import Schedule
from tests import support


@pytest.mark.parametrize("name", ["linear", "cosine", "constant", "inverse_sqrt"])
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize(("ratio", "warmup"), [(0, 0), (0.1, 4), (1, 37)])
def test_schedules_are_those_of_transformers(name, optimizer, ratio, warmup):
    ours = Schedule(TrainOptions(optimizer=optimizer, lr_schedule=name, warmup_ratio=ratio), 37, 10)
    stock = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    theirs = transformers.get_scheduler(name.replace("constant", "constant_with_warmup"), stock, warmup, 37)
    assert [ours(step) for step in range(37)] == pytest.approx([theirs.lr_lambdas[0](step) for step in range(37)])


def test_a_run_follows_its_schedule(lab):
    lab.run("target_tasks = mood, mood { lr_schedule = cosine, val_interval = 1 }, max_steps = 3, warmup_ratio = 0")
    rates = [line["lr"] for line in support.read_lines(lab.run_dir() / "metrics.jsonl")]
    assert rates == pytest.approx([1e-3, 0.75e-3, 0.25e-3])


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ("optimizer = sgd, lr_schedule = cosine, patience = 1", "cosine decays its rate"),
        ("lr_schedule = constant, patience = 1", "Set warmup_ratio = 0"),
        ("lr_schedule = constant, warmup_ratio = 0, min_lr = 1e-6", "would never stop"),
    ],
)
def test_a_phase_without_an_end(lab, settings, problem):
    with pytest.raises(nlpmt.UserError, match=problem):
        lab.run("pretrain_tasks = mood, max_epochs = -1", settings)


@pytest.mark.parametrize(
    ("architecture", "options", "expected"),
    [
        ("bert", {}, {"embeddings.": 0.25, "layer.0.": 0.5, "layer.1.": 1}),
        ("gpt2", {}, {"wte": 0.25, "wpe": 0.25, "h.0.": 0.5, "h.1.": 1, "ln_f": 1}),
        ("bert", {"transformers_max_layer": 1}, {"embeddings.": 0.5, "layer.": 1}),
    ],
)
def test_each_layer_gets_a_share_of_the_rate_above(tiny_model, architecture, options, expected):
    encoder = Encoder(support.backbone(tiny_model(architecture), **options), 16)
    model = MultiTaskModel(encoder, {}, 0, "fp32")
    model.heads["own"] = torch.nn.Linear(2, 2)
    for group in build_optimizer(model, TrainOptions(lr=1, head_lr=3, layer_lr_decay=0.5)).param_groups:
        for name in group["param_names"]:
            assert [group["peak_lr"]] == [rate for part, rate in (expected | {"heads.": 3}).items() if part in name]
