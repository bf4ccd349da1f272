import re
import subprocess
import sys

import pytest

from nlpmt import cli
from nlpmt.runs.entry import load_config
from nlpmt.runs.run_plan import RunPlan
from nlpmt.sweep.cells import Cells
from nlpmt.sweep.driver import Sweep
from tests.support import ROOT


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("seed = [1]", "unknown key 'seed' in sweep. Did you mean 'seeds'?"),
        ("lr = [1, 2]", "To vary it, write grid.lr."),
        ("grid = 3", "sweep.grid must be a block"),
        ("grid.batchsize = [2, 3]", "unknown key 'batchsize'. Did you mean 'batch_size'?"),
        ("grid.mood.lrr = [2, 3]", "unknown key 'lrr' in the block of mood. Did you mean 'lr'?"),
        ("grid.lr = [1e-3, fast]", "lr must be a number (above 0), not 'fast'"),
        ("grid.lr = []", "sweep.grid.lr lists no value"),
        ("grid.target_tasks = [mood, ecco]", "Did you mean 'echo'?"),
        ("grid.run_name = [a, b]", "run_name cannot vary"),
        ("grid.echo.lr = [1, 2]", "every value of sweep.grid.echo.lr gives the same run. echo.lr has no effect"),
        ("grid.random_seed = [1], seeds = [2]", "both set random_seed"),
        ("seeds = [1, -1]", "each of sweep.seeds must be a whole number (at least 0)"),
        ("jobs = 2", "varies nothing"),
        ("seeds = 1, slurm.partiton = a", "Did you mean 'partition'?"),
        ('seeds = 1, slurm.account = "a\\necho b"', "sweep.slurm.account must be one line"),
        ('seeds = 1, slurm.sbatch."a; b" = 1', "is not a flag of sbatch"),
        ("search { trails = 3, lr = [1, 2] }", "Did you mean 'trials'?"),
        ("search.lr { low = 1, hihg = 2 }", "unknown key 'hihg' in sweep.search.lr. Did you mean 'high'?"),
        ("search.lr { low = 2, high = 1 }", "needs a low and a greater high"),
        ("search.lr { low = 0, high = 1, log = 1 }", "needs a low above 0"),
        ("search.lr { low = 1, high = 2, step = 0.3 }", "step does not lead from low to high"),
        ("search.dropout { low = 0, high = 1 }", "dropout must be a number (at least 0 and below 1), not '1'"),
        ("search.echo.lr { low = 1, high = 2 }", "gives the same run"),
    ],
)
def test_a_mistake_in_the_block_names_its_file_and_line(block, message, sweep, lab, capsys):
    (file := lab.folder / "second.conf").write_text(f"\n\nsweep {{ {block} }}\n")
    assert cli.main(["sweep", "--config", str(lab.config), str(file)]) == 2
    error = capsys.readouterr().err
    assert f"{file}, line 3: " in error and message in error
    assert not sweep.started


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("lr = 1", "has no sweep block"),
        ("sweep.grid.tasks.mood.train = [mood/train.tsv, gone.tsv]", "gone.tsv"),
        ("sweep.grid.pretrain_tasks = [none, mrpc]", "The cell is: pretrain_tasks = mrpc."),
        ("sweep.grid.target_train_data_fraction = [1, 0.001]", "keeps none of the 22 examples"),
        ("sweep.grid.strategy = [single, fast]", "there is no strategy 'fast'"),
        ("sweep.grid.lr = [1, 2], random_seed = -1", "Set sweep.seeds"),
        ("sweep.seeds = 1, run_dir = here", "Unset run_dir"),
        ("sweep.seeds = 1, exp_name = 10%just", "without '%'"),
    ],
)
def test_a_mistake_in_the_last_cell_stops_the_first(overrides, message, sweep, lab, capsys):
    assert cli.main(["sweep", *lab.arguments(overrides)]) == 2
    assert message in capsys.readouterr().err
    assert not sweep.started


def test_an_override_that_the_grid_would_replace_is_refused(sweep, lab, capsys):
    lab.config.write_text(lab.config.read_text() + "sweep.grid.lr = [1, 2]")
    assert cli.main(["sweep", *lab.arguments("lr = 3")]) == 2
    assert "Override sweep.grid.lr" in capsys.readouterr().err


def test_a_dry_run_gives_each_cells_steps_and_warm_up(sweep, capsys):
    sweep("warmup_ratio = 0.25, sweep.grid.max_steps = [3, 5]", dry_run=True)
    printed = capsys.readouterr().out
    assert "target-mood: 3 steps, 1 of warm-up" in printed and "target-mood: 5 steps, 2 of warm-up" in printed


def test_a_grid_sets_any_key_and_substitutions_see_it(sweep, lab):
    runs = sweep(
        "rate = 1, head_lr = ${rate}, a { batch_size = 2 }, b { batch_size = 3, dropout = 0 }",
        "sweep { grid { rate = [0.1, 0.2], mood = [${a}, ${b}] }, seeds = [7, 8] }",
        dry_run=True,
    )
    options = [(run.config.task_options["mood"], run.config.random_seed) for run in runs]
    assert [(o.target_training.head_lr, o.batch_size, o.head.dropout, seed) for o, seed in options] == [
        (rate, *block, seed) for rate in (0.1, 0.2) for block in ((2, 0.1), (3, 0)) for seed in (7, 8)
    ]
    assert not lab.run_dir().parent.exists() and not sweep.started


def test_names_are_readable_and_safe(sweep):
    (run,) = sweep("sweep { grid { pretrain_tasks = [[echo, size]], mood.lr = 1e-5 }, seeds = 3 }", dry_run=True)[1:]
    assert re.fullmatch(r"echo\+size_to_mood__mood\.lr-1e-5__seed-3__[0-9a-f]{10}", run.name)
    (run,) = sweep('word = a, head_lr = ${?word.x}, sweep.grid.word = ["../$(x) y"]', dry_run=True)
    assert re.fullmatch(r"[\w.+-]+", run.name)


@pytest.mark.parametrize(
    "overrides",
    [
        "sweep.grid.tasks.mood.train = [mood/train.tsv, echo/train.tsv]",
        'name = mood, tasks.mood.train = ${name}"/train.tsv", sweep.grid.name = [mood, echo]',
        "sweep.grid.precision = [fp32, bf16]",
        "sweep.grid.packing = [auto, off]",
    ],
)
def test_keys_that_may_change_within_a_run_still_tell_cells_apart(overrides, sweep):
    assert len({run.cell.key for run in sweep(overrides, dry_run=True)}) == 2


def test_a_square_grid_leaves_out_its_diagonal(sweep, capsys):
    runs = sweep("sweep.grid { pretrain_tasks = [mood, echo], target_tasks = [mood, echo] }", dry_run=True)
    assert sorted(run.name.split("__")[0] for run in runs) == ["echo", "echo_to_mood", "mood", "mood_to_echo"]
    assert "to itself are left out" in capsys.readouterr().out


def test_a_target_that_needs_a_pretrained_head_stays_one_run(sweep):
    (run,) = sweep("pretrain_tasks = mood, allow_reuse_of_pretraining_parameters = 1, sweep.seeds = 1", dry_run=True)
    assert run.config.do_pretrain and run.config.do_target_task_training


def test_only_a_plain_run_notes_that_the_block_is_not_applied(sweep, lab):
    (note,) = load_config(lab.config, "sweep.seeds = [1, 2]").notes
    assert note.startswith("The sweep block is not applied")
    assert sweep("sweep.seeds = 1", dry_run=True)[0].config.notes == ()


@pytest.mark.parametrize(
    ("file", "cells", "intermediates"),
    [
        ("benchmark/glue_table.conf", 27, 0),
        ("benchmark/transfer_grid.conf", 18, 6),
        ("benchmark/multitask.conf", 54, 0),
        ("config/examples/sweep.conf", 6, 4),
        ("config/examples/search.conf", 8, 0),  # the ends of its ranges
    ],
)
def test_the_shipped_sweeps_expand(file, cells, intermediates):
    planned = Sweep(Cells([ROOT / file], []), dry_run=True).planned
    assert len({cell.key for cell in planned}) == cells
    assert len({cell.intermediate.key for cell in planned if cell.intermediate}) == intermediates


def test_help_and_mistakes_in_the_block_do_not_load_torch():
    script = """
import contextlib, sys
from nlpmt.cli import main
with contextlib.suppress(SystemExit):
    main(["sweep", "--help"])
assert main(["sweep", "-o", "sweep.seed = 1"]) == 2
import nlpmt.sweep.job
from nlpmt.config import read_layers
from nlpmt.sweep.early import check_early
for block in ("grid.batchsize = [2]", "search.lr = [1, x]"):
    assert main(["sweep", "-o", "sweep." + block]) == 2
check_early(read_layers([], ["lr = ${rate}, rate = x, own.lr = 1, sweep.grid { rate = [1, 2], own.dropout = 0 }"]))
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_cells_that_read_the_same_data_read_it_once(sweep, monkeypatch):
    plans, plan = [], RunPlan.__init__
    monkeypatch.setattr(RunPlan, "__init__", lambda self, own, *more: plans.append(own) or plan(self, own, *more))
    grid = "sweep.grid { batch_size = [2, 11], dropout = [0, 0.1], max_epochs = [1, 3], max_length = [8, 9] }"
    runs = sweep("max_steps = null, warmup_ratio = 0", grid, dry_run=True)
    assert [config.task_options["mood"].inputs.max_length for config in plans] == [8, 9]
    steps = [22 // size * epochs for size in (2, 11) for _ in range(2) for epochs in (1, 3) for _ in range(2)]
    assert [run.expected.phases["target-mood"] for run in runs] == [f"{n} steps, 0 of warm-up" for n in steps]


def test_where_a_run_starts_and_whether_it_trains_tell_cells_apart(sweep, lab):
    def cell(overrides):
        return Cells([lab.config], [overrides]).at({})

    assert cell("keep_heads = 1").key != cell("keep_heads = 1, do_target_task_training = 0").key
    first, second = (cell(f"pretrain_tasks = echo, load_pretrain_checkpoint = {name}") for name in "ab")
    assert first.key != second.key and first.intermediate.key != second.intermediate.key
    assert cell("pretrain_tasks = echo, mood.keep_heads = 1").intermediate is None
