"""Sweeps over heads, tasks in an update and balancers, and the report on their real runs."""

import pytest

import nlpmt
from nlpmt.report.balancing import over_training
from nlpmt.report.study import Study
from tests import support, tickets

TWO = {head: tickets.HEADS[head] for head in ("mood", "size")}


def test_heads_together_and_alone_over_folds_and_balancers(lab, sweep):
    tickets.write(lab.data / "tickets.csv", tickets.rows(48))
    table = tickets.declared(TWO, "train = tickets.csv, folds = 2")
    grid = "target_tasks = [tickets, tickets.mood, tickets.size], balancer = [uncertainty, none]"
    arguments = table, f"sweep.grid {{ {grid}, tasks.tickets.fold = [0, 1] }}"
    runs = sweep(*arguments)
    assert [run.config.balancer for run in runs] == ["uncertainty"] * 2 + [None] * 6
    assert ["uncertainty" in run.name for run in runs] == [True] * 2 + [False] * 6

    study, joint = Study(runs[0].cell.sweep_dir), "jointly on mood + size"
    assert [row.label for row in study.rows] == ["single task", joint, f"{joint}, balancer=uncertainty"]
    assert not study.left_out and {group.size() for group in study.all_groups} == {"2 folds"}
    assert len(study.joint) == 4 and all(found.interval for found in study.joint.values())
    assert not [note for note in study.notes() if "differs" in note]
    [record] = study.balancings
    logged = [support.read_lines(run.config.run_dir / "metrics.jsonl")[-1]["balancer"]["weights"] for run in runs[:2]]
    assert list(map(over_training, record.weights["tickets.size",])) == [own["tickets.size"] for own in logged]
    assert len(sweep(*arguments)) == 8 and not sweep.started


def test_a_grid_of_mixes_runs_each_distinct_one_once(sweep):
    axes = "pretrain_tasks = [echo, [echo, size]], tasks_per_step = [1, all], balancer = [none, dwa]"
    runs = sweep(f"target_tasks = none, sweep.grid {{ {axes} }}", dry_run=True)
    found = [(len(run.config.pretrain_tasks), run.config.tasks_per_step, run.config.balancer) for run in runs]
    assert found == [(1, 1, None), (2, 1, None), (2, "all", None), (2, "all", "dwa")]


@pytest.mark.parametrize(
    "overrides, message",
    [
        ("pretrain_tasks = [echo, size], balancer = dwa, sweep.seeds = [1, 2]", "nothing to balance.*tasks_per_step"),
        ("pretrain_tasks = [echo, size], tasks_per_step = all, sweep.grid.balancer = [dwa, pcgrda]", "'pcgrad'"),
    ],
)
def test_a_balancer_that_no_cell_can_use_is_refused(sweep, overrides, message):
    with pytest.raises(nlpmt.UserError, match=message):
        sweep(overrides, dry_run=True)


def test_balancers_of_heads_share_their_intermediate_run(lab, sweep):
    table = f"{tickets.in_lab(lab, TWO)}, target_tasks = tickets"
    first, *rest = sweep(table, "sweep.grid { balancer = [dwa, none], pretrain_tasks = [echo, none] }")
    assert [run.parent for run in rest] == [first, None, first, None] and "dwa" not in first.name
    transfer = Study(first.cell.sweep_dir).transfer
    assert len(transfer) == 4
    assert all(found.baseline.settings["balancer"] == group.settings["balancer"] for group, found in transfer.items())


@pytest.mark.parametrize(
    "axis",
    [
        "tasks.tickets.train = [tickets.csv, other.csv]",
        "tasks.tickets.heads.size.loss_weight = [1, 2]",
        "tickets.size.loss_weight = [1, 2]",
        "tickets.lr = [0.1, 0.2]",
    ],
)
def test_a_key_of_a_declaration_or_a_head_is_an_axis(lab, sweep, axis):
    tickets.write(lab.data / "other.csv", tickets.rows(seed="other"))
    both = f"{tickets.in_lab(lab, TWO)}, pretrain_tasks = echo, target_tasks = tickets"
    first, *rest = sweep(both, f"sweep.grid.{axis}", dry_run=True)
    assert [run.parent for run in rest] == [first, first] and "tickets" not in first.name
    assert all(axis.partition(" ")[0] in run.name for run in rest)
