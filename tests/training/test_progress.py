"""The stopping rules, on made-up validation scores."""

from types import SimpleNamespace

import numpy as np
import pytest

from nlpmt.config import TrainOptions
from nlpmt.data.plan import BatchPlan, Stream
from nlpmt.training.evaluation import Score
from nlpmt.training.phase import Phase
from nlpmt.training.progress import Progress, averages


def phase(directions=(True,), stop_task=None, **options):
    tasks = {
        name: SimpleNamespace(task=SimpleNamespace(main_metric="m", higher_is_better=higher))
        for name, higher in zip("ab", directions, strict=False)
    }
    settings = TrainOptions(**{"optimizer": "adam", "max_epochs": None, "val_interval": 10, "lr": 1.0} | options)
    plan = BatchPlan(1, "p", [Stream(name, np.arange(50), 2) for name in tasks], [1] * len(tasks), settings.max_epochs)
    return Phase("p", tasks, settings, plan, {}, stop_task)


def scores(*values):
    return {name: Score(n, 0, {"m": value}) for name, n, value in zip("ab", (10, 30), values, strict=False)}


def follow(phase, *history):
    progress, factors = Progress(), []
    for values in history:
        progress.step += 10
        progress.record(phase, scores(*np.atleast_1d(values)))
        factors.append(progress.rate_factor)
        if progress.stopped_by:
            break
    return progress, factors


def test_patience_ends_after_one_more_validation_and_a_tie_is_no_improvement():
    progress, _ = follow(phase(patience=1), 0.5, 0.7, 0.7, 0.6, 0.9)
    assert (progress.step, progress.stopped_by, progress.selected_step) == (40, "patience", 20)


def test_a_lower_is_better_metric_is_followed_downwards():
    assert follow(phase([False]), 5.0, 3.0, 4.0)[0].selected_step == 20


def test_select_last():
    assert follow(phase(select="last"), 0.9, 0.1)[0].selected_step == 20


def test_patience_watches_the_named_task_while_the_average_picks_the_checkpoint():
    progress, _ = follow(phase([True, True], "a", patience=1), (0.6, 0.1), (0.5, 0.3), (0.4, 0.9), (0.9, 0.9))
    assert (progress.step, progress.stopped_by, progress.selected_step) == (30, "patience", 30)


def test_plateau_decay_equals_torchs_and_min_lr_is_strict():
    import torch

    history = [0.5, 0.50005, 0.4, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6]
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    stock = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, 1, 1e-4, "abs")
    expected = [stock.step(value) or optimizer.param_groups[0]["lr"] for value in history]
    assert follow(phase(), *history)[1] == expected
    progress, factors = follow(phase(min_lr=0.25), *history)
    assert (progress.stopped_by, factors[-2:]) == ("min_lr", [0.25, 0.125])
    assert set(follow(phase(optimizer="adamw", max_steps=1000), *history)[1]) == {1.0}


@pytest.mark.parametrize(
    ("limits", "last", "reason"),
    [
        ({"max_vals": 2}, 20, "max_vals"),
        ({"max_epochs": 1, "max_steps": 99}, 25, "max_epochs"),
        ({"max_steps": 13}, 13, "max_steps"),
    ],
)
def test_a_limit_ends_the_phase_exactly_there(limits, last, reason):
    limited = phase(**limits)
    assert [step for step in range(last + 1) if limited.validates_at(step)] == sorted({*range(10, last, 10), last})
    progress = Progress(step=last)
    progress.record(limited, scores(0.5))
    assert progress.stopped_by == reason


def test_averages():
    turned = 1 - 50 / 250
    assert averages(phase([True, False]), scores(0.6, 50.0)) == pytest.approx(
        {"macro_avg": (0.6 + turned) / 2, "micro_avg": (0.6 * 10 + turned * 30) / 40}
    )
    assert averages(phase([False]), scores(50.0)) == {"macro_avg": 50.0, "micro_avg": 50.0}
