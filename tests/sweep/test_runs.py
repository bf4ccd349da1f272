import shutil

import pytest
from filelock import FileLock

from nlpmt import cli, storage
from nlpmt.errors import UserError
from nlpmt.sweep import scheduler
from tests.runs.test_folder import PLUGIN
from tests.support import assert_same_tensors


def test_a_larger_grid_reuses_finished_cells(sweep):
    (first,) = sweep("sweep.grid.lr = [1e-3]")
    runs = sweep("sweep.grid { batch_size = [4, 2], lr = [0.001], packing = [auto] }")
    assert runs[0].name == first.name and [run.state for run in runs] == ["finished"] * 2
    assert [run.config.task_options["mood"].batch_size for run in sweep.started] == [2]


def test_each_intermediate_model_is_trained_once_and_gives_the_same_run_as_a_plain_transfer(sweep, lab):
    grid = "sweep { grid { pretrain_tasks = [none, echo], target_tasks = [mood, size] }, seeds = 5 }"
    runs = {run.name.split("__")[0]: run for run in sweep(grid)}
    assert [run.name.split("__")[0] for run in sweep.started] == [
        "echo",
        "mood",
        "size",
        "echo_to_mood",
        "echo_to_size",
    ]
    for name in ("echo_to_mood", "echo_to_size"):
        results = runs[name].results()
        assert results["parent"] == str(runs["echo"].config.run_dir) and len(results["phases"]) == 1
        assert 'pretrain_tasks = "echo"' in (runs[name].config.run_dir / "params.conf").read_text()
    assert runs["mood"].results()["parent"] is None

    lab.run("run_name = plain, pretrain_tasks = echo, random_seed = 5")
    assert_same_tensors(lab.tensors("plain", "target-mood"), lab.tensors(runs["echo_to_mood"].name, "target-mood"))
    sweep(grid)
    assert not sweep.started

    def intermediates(more):
        return len({run.parent for run in sweep(grid, more, dry_run=True) if run.parent})

    assert intermediates("sweep.grid.mood.lr = [0.1, 0.2]") == 1
    assert intermediates("sweep.grid.lr = [0.1, 0.2]") == intermediates("sweep.seeds = [6, 7]") == 2


def test_an_intermediate_model_outlives_the_deletion_of_checkpoints(sweep):
    grid = "delete_checkpoints_when_done = 1, pretrain_tasks = echo, sweep.grid.target_tasks = "
    parent, child = sweep(grid + "[none, mood]")
    assert (parent.config.run_dir / "checkpoints").exists() and not (child.config.run_dir / "checkpoints").exists()
    shutil.rmtree(parent.config.run_dir / "checkpoints")
    with pytest.raises(UserError, match="Delete that folder"):
        sweep(grid + "[mood, size]")
    shutil.rmtree(parent.config.run_dir)
    assert [run.name for run in sweep(grid + "[mood]")] == [child.name] and not sweep.started


def test_a_failure_blocks_only_what_needs_it_and_is_tried_again(sweep, lab, capsys):
    broken = "lr = 1e30, max_steps = 4, mood { lr = 1e-3, max_steps = 1 }, sweep.grid.pretrain_tasks = [size, none]"
    assert cli.main(["sweep", *lab.arguments(broken)]) == 1
    failed, finished = sweep.started
    shown = capsys.readouterr()
    assert (failed.state, finished.state) == ("failed", "finished") and "2 of 3 runs did not finish" in shown.err
    assert f"Log: {failed.log}" in shown.out and "A lower lr" in failed.problem and "1 blocked" in shown.out
    assert cli.main(["sweep", *lab.arguments(broken)]) == 1
    assert [run.name for run in sweep.started[2:]] == [failed.name]


def test_a_finished_run_counts_only_if_it_answers_the_config_and_the_data(sweep, lab):
    (run,) = sweep("sweep.seeds = 1")
    assert sweep("sweep.seeds = 1, write_strict_glue_format = 1", dry_run=True)[0].state == "unfinished"
    sweep("sweep.seeds = 1, write_preds = train")
    assert len(lab.predictions("mood", run.name, "train")) == 22
    with (lab.data / "mood/val.tsv").open("a") as file:
        file.write("good\tpos\tpos\t1\n")
    with pytest.raises(UserError, match="the val examples of mood have changed"):
        sweep("sweep.seeds = 1")


@pytest.mark.parametrize("lock", [lambda run: run.job_dir / "claim.lock", lambda run: run.config.run_dir / ".lock"])
def test_a_run_that_another_process_holds_is_left_to_it(lock, sweep, lab, monkeypatch):
    taken, free = sweep("sweep.seeds = [1, 2]", dry_run=True)
    other = FileLock(lock(taken), thread_local=False)
    other.acquire()

    def the_other_finishes(_):
        assert [run.name for run in sweep.started] == [free.name]
        other.release()
        lab.run(f"run_name = {taken.name}, random_seed = 1")

    monkeypatch.setattr(scheduler, "sleep", the_other_finishes)
    assert [run.state for run in sweep("sweep.seeds = [1, 2]")] == ["finished"] * 2
    assert [run.name for run in sweep.started] == [free.name]


def test_no_seed_is_added_under_edited_plugin_code(sweep, lab):
    sweep(lab.plugin(PLUGIN), "target_tasks = own, sweep.seeds = [1]")
    with pytest.raises(UserError, match="the code of own"):
        sweep(lab.plugin(PLUGIN + "\nEDITED = True"), "target_tasks = own, sweep.seeds = [1, 2]")


def test_a_poll_reads_no_manifest(sweep, monkeypatch):
    (run,) = sweep("sweep.seeds = 1")
    read, read_json = [], storage.read_json
    monkeypatch.setattr(storage, "read_json", lambda path, newest: read.append(path.name) or read_json(path, newest))
    assert run.refresh() == "finished" and read == ["results.json"]
