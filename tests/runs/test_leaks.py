import json
import shutil

import pytest

from nlpmt.runs.entry import load_config
from nlpmt.runs.run_plan import RunPlan
from nlpmt.sweep.cells import Cells
from tests import support

TASKS = """tasks {
  one { kind = classification, train = all.tsv, val = 0.25 }
  two { kind = classification, train = copy.tsv, val = 0.25, label = other }
  lm { kind = masked_lm, train = all.tsv, val = mood/val.tsv }
}"""


@pytest.fixture
def shared(lab):
    rows = [(f"{text} {n}", mood, "xyz"[n % 3]) for n, (text, mood) in enumerate(support.sentences(40, "leaks"))]
    shutil.copy(support.write_tsv(lab.data / "all.tsv", ("text", "label", "other"), rows), lab.data / "copy.tsv")
    lab.config.write_text(lab.config.read_text() + TASKS)
    return lab


def ids(lab, *overrides):
    plan = RunPlan(load_config(lab.config, overrides))
    return {
        name: {split: set(own.batch(range(len(own)))["idx"]) for split, own in data.splits.items()}
        for name, data in plan.data.items()
    }


@pytest.mark.parametrize(
    "lists",
    [
        "pretrain_tasks = [one, two, lm]",
        "pretrain_tasks = [lm, one], target_tasks = two",
        "target_tasks = [one, two, lm]",
    ],
)
@pytest.mark.parametrize("how", ["", "tasks.two { val = none, folds = 3, fold = 1 }"])
def test_no_task_trains_on_a_row_that_another_holds_out(shared, lists, how):
    alone = {name: ids(shared, how, f"target_tasks = {name}")[name]["val"] for name in ("one", "two")}
    together = ids(shared, how, lists)
    assert alone["one"] != alone["two"] and {name: together[name]["val"] for name in alone} == alone
    assert [own["train"] for own in together.values()] == [set(range(40)) - alone["one"] - alone["two"]] * 3


def test_the_log_and_the_results_count_those_rows(shared):
    results = shared.run("pretrain_tasks = [one, two], max_steps = 1")
    held = {name: {line["idx"] for line in shared.predictions(name)} for name in ("one", "two")}
    count = len(held["two"] - held["one"])
    assert results["data"]["one"]["splits"]["train"]["withheld"] == count > 0
    assert f"{count} training examples are left out" in shared.log()


def test_a_label_whose_examples_are_all_held_out_keeps_its_place(lab):
    rows = [(f"row {n}", "rare" if n == 0 else "xy"[n % 2]) for n in range(9)]
    support.write_tsv(lab.data / "few.tsv", ("text", "label"), rows)
    task = "target_tasks = t, tasks.t { kind = classification, train = few.tsv, folds = 3, class_weights = balanced }"
    found = [RunPlan(load_config(lab.config, [task, f"tasks.t.fold = {n}"])).tasks["t"] for n in range(3)]
    assert {task.labels for task in found} == {("rare", "x", "y")}
    assert sorted(task.label_counts[0] for task in found) == [0, 1, 1]


def test_a_run_from_before_the_rule_resumes_with_its_own_split(shared, monkeypatch):
    with monkeypatch.context() as patch, support.stopped_at_step(2):
        patch.setattr(RunPlan, "_held_out_by_others", lambda *_: {})
        shared.run("pretrain_tasks = [one, two]")
    record = json.loads((path := shared.run_dir() / "run.json").read_text())
    del record["data_rules"]
    path.write_text(json.dumps(record))
    for _ in range(2):
        assert shared.run("pretrain_tasks = [one, two]")["data"]["one"]["splits"]["train"]["examples"] == 30
    assert "Resuming pretrain at step 2" in shared.log() and "rows that other tasks hold out" in shared.log()


def test_a_sweep_does_not_pretrain_apart_on_a_targets_rows(shared):
    def intermediate(target):
        return (
            Cells([shared.config], [f"run_name = null, pretrain_tasks = one, target_tasks = {target}"])
            .at({})
            .intermediate
        )

    assert intermediate("two") is None and intermediate("mood") is not None


def test_a_loaded_run_that_split_the_file_otherwise_gets_a_warning(shared):
    shared.run("pretrain_tasks = one, max_steps = 1")
    for target in ("one", "two"):
        shared.run(
            f'run_name = {target}, target_tasks = {target}, load_target_train_checkpoint = "{shared.run_dir()}"',
            "max_steps = 1",
        )
    assert ["may have seen these validation rows" in shared.log(run) for run in ("one", "two")] == [False, True]


def test_duplicates_are_counted(lab):
    header = ("text", "label")
    support.write_tsv(lab.data / "a.tsv", header, [("a good film", "pos"), ("a bad film", "neg")])
    support.write_tsv(lab.data / "b.tsv", header, [("new", "pos"), ("A good  film", "neg"), ("a bad film", "neg")])
    support.write_tsv(lab.data / "c.tsv", header, [("new", "pos"), ("a bad film", "neg")])
    results = lab.run(
        "tasks.t { kind = classification, train = a.tsv, val = b.tsv, test = c.tsv }, target_tasks = t",
        "tasks.lm { kind = classification, train = c.tsv, val = mood/val.tsv }, pretrain_tasks = lm",
        "max_steps = 1, write_preds = [val, test]",
    )
    assert [results["data"]["t"]["splits"][split]["also_in_training"] for split in ("val", "test")] == [2, 1]
    assert "t: 2 of 3 validation examples are also in training" in lab.log()
    assert "t: 2 of 2 test examples are also in the training data of lm" in lab.log()
