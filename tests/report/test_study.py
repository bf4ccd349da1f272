"""Which runs are averaged, how they are named, and what they are compared with."""

import json
import shutil

import numpy as np
import pytest

from nlpmt.errors import UserError
from nlpmt.report import averages, tables
from nlpmt.report.study import Study
from tests.report.folders import answers, report, write_grid, write_run

SCORE = {"accuracy": 0.5}
GAINS = {("after mnli", "rte"): 0.2, ("after mnli", "wic"): 0, ("after qqp", "rte"): -0.25, ("after qqp", "wic"): -0.25}


def layout(root):
    return {row.label: {task: len(group.trials) for task, group in row.groups.items()} for row in Study(root).rows}


def gains(comparisons):
    return {(group.label, group.task): found.gain for group, found in comparisons.items()}


def test_seeds_form_groups_and_labels_hold_only_what_differs(tmp_path):
    for task in ("rte", "wic"):
        for rate in (1e-4, 3e-5):
            for seed in (1, 2):
                write_run(tmp_path, f"{task}{rate}{seed}", {task: SCORE}, seed, settings={f"{task}.lr": rate})
    assert list(layout(tmp_path).items()) == [("lr=3e-5", {"rte": 2, "wic": 2}), ("lr=0.0001", {"rte": 2, "wic": 2})]


def test_a_rate_tuned_for_each_task_leaves_one_row_for_each_model(tmp_path):
    for model, rates in {"org/bert": (1e-5, 2e-5), "org/roberta": (3e-5, 3e-5)}.items():
        for task, rate in zip(("rte", "wic"), rates, strict=True):
            write_run(tmp_path, f"{model}{task}", {task: SCORE}, settings={"input_module": model, f"{task}.lr": rate})
    assert layout(tmp_path) == {"bert, lr by task": {"rte": 1, "wic": 1}, "roberta, lr=3e-5": {"rte": 1, "wic": 1}}
    assert tables.differences(Study(tmp_path)).rows[0][1:] == ["org/bert", "rte: 1e-5, wic: 2e-5"]


def test_an_absent_key_is_no_difference(tmp_path):
    write_run(tmp_path, "old", {"rte": SCORE}, 1)
    write_run(tmp_path, "new", {"rte": SCORE}, 2, settings={"added": 0, "rte.also": 1})
    assert layout(tmp_path) == {"all runs": {"rte": 2}}


@pytest.mark.parametrize("joint", [False, True])
def test_a_tasks_name_may_hold_dots(tmp_path, joint):
    for length in (64, 128):
        scores = {"squad1": SCORE, "squad1.1": SCORE}
        write_run(tmp_path, f"{length}", scores, length, joint=joint, settings={"squad1.1.max_length": length})
    groups = Study(tmp_path).groups
    assert sorted(group.settings["max_length"] for group in groups["squad1.1"]) == [64, 128]
    assert [len(group.trials) for group in groups["squad1"]] == ([1, 1] if joint else [2])
    assert not [key for own in groups.values() for group in own for key in group.settings if "." in key]


def test_other_data_is_never_averaged_in(tmp_path):
    write_run(tmp_path, "one", {"rte": SCORE}, 1)
    write_run(tmp_path, "two", {"rte": SCORE}, 2, data="mended")
    found = layout(tmp_path)
    assert list(found.values()) == [{"rte": 1}] * 2 and all(label.startswith("val data hash=") for label in found)


def test_joint_runs_stay_whole_and_differ_by_any_of_their_tasks(tmp_path):
    for length in (64, 128):
        write_run(tmp_path, f"{length}", {"a": SCORE, "b": SCORE}, joint=True, settings={"b.max_length": length})
    assert list(layout(tmp_path).values()) == [{"a": 1, "b": 1}] * 2


def test_a_repeated_seed_counts_once(tmp_path):
    for name, seed, score in (("a", 1, 0.5), ("b", 1, 0.5), ("c", 1, 0.9), ("d", 2, 0.7)):
        write_run(tmp_path, name, {"rte": {"accuracy": score}}, seed)
    study = Study(tmp_path)
    assert study.groups["rte"][0].values("accuracy") == [0.5, 0.7]
    assert [(run.name, run.state) for run in study.left_out] == [("b", "repeat"), ("c", "repeat")]
    assert study.left_out[1].reason.endswith("accuracy is 0.9, not 0.5.")


@pytest.mark.parametrize(
    ("digit", "score", "shards", "torch", "expected"),
    [
        ("a", 0.5, 4, "2.13", "Identical, with the weights aaaaaaaaaaaa."),
        ("b", 0.5, None, "2.13", "Not identical: weights bbbbbbbbbbbb, not aaaaaaaaaaaa. Equal bits need shards."),
        (
            "b",
            0.6,
            4,
            "2.14",
            "Not identical: weights bbbbbbbbbbbb, not aaaaaaaaaaaa. Their arithmetic differs in torch.",
        ),
        ("a", 0.6, 4, "2.13", "Not identical: the same weights score otherwise. Their shards and arithmetic are equal"),
    ],
)
def test_it_says_whether_a_repeat_is_identical(digit, score, shards, torch, expected, tmp_path):
    for name, *facts in (("first", "a", 0.5, "2.13"), ("second", digit, score, torch)):
        path = write_run(tmp_path, name, {"rte": {"accuracy": facts[1]}}) / "results.json"
        results = json.loads(path.read_text())
        results["scored_with"]["rte"]["weights_sha256"] = facts[0] * 64
        results["setup"] |= {"shards": shards, "arithmetic": {"device": "cpu", "torch": facts[2]}}
        path.write_text(json.dumps(results))
    [repeat] = Study(tmp_path).left_out
    assert repeat.reason.startswith(expected)


def test_the_baseline_may_be_named_by_its_former_label(tmp_path):
    lines = report(write_grid(tmp_path), "--baseline", "no intermediate")
    assert lines["after mnli", "rte", "accuracy"]["baseline"] == "single task"


def test_a_run_that_does_not_record_shards_had_none(tmp_path):
    for name, seed, settings in (("old", 1, {}), ("plain", 2, {"shards": None}), ("exact", 1, {"shards": 4})):
        write_run(tmp_path, name, {"rte": SCORE}, seed, settings=settings)
    assert {g.label: len(g.trials) for g in Study(tmp_path).groups["rte"]} == {"shards=none": 2, "shards=4": 1}


def test_runs_that_did_not_end_well_are_listed_and_not_averaged(tmp_path):
    names = ("good", "cut", "crashed", "killed", "nan", "orphan", "hollow", "interrupted")
    run = {name: write_run(tmp_path, name, {"rte": SCORE}, seed) for seed, name in enumerate(names)}

    def change(name, file, old, new):
        (run[name] / file).write_text((run[name] / file).read_text().replace(old, new))

    (run["cut"] / "results.json").write_text('{"format": 1, "ta')
    (run["hollow"] / "results.json").write_text('{"format": 1}')
    for name, last in (("crashed", "The run failed.\nTraceback:\nMemoryError: full"), ("killed", "step 7/9")):
        (run[name] / "results.json").unlink()
        (run[name] / "log.log").write_text(f"01/02 03:04:05 AM: Begun\n01/02 03:04:06 AM: {last}\n")
    (run["orphan"] / "run.json").unlink()
    change("nan", "results.json", '"accuracy": 0.5', '"accuracy": NaN')
    change("interrupted", "run.json", '"stamp"', "null")
    study = Study(tmp_path)
    assert [trial.run.name for group in study.all_groups for trial in group.trials] == ["good"]
    assert {left.name: left.state for left in study.left_out} == {
        **dict.fromkeys(("cut", "nan", "orphan", "hollow"), "damaged"),
        **dict.fromkeys(("killed", "interrupted"), "unfinished"),
        "crashed": "failed",
    }
    assert study.left_out[0].reason == "MemoryError: full"


def test_linked_runs_are_found_once(tmp_path):
    write_run(tmp_path / "elsewhere", "run", {"rte": SCORE})
    (tmp_path / "paper").mkdir()
    for name, target in (("a", "elsewhere/run"), ("b", "elsewhere/run"), ("loop", "paper")):
        (tmp_path / "paper" / name).symlink_to(tmp_path / target)
    assert Study(tmp_path / "paper").run_count == 1


def test_a_transfer_grid_is_compared_with_no_intermediate(tmp_path):
    study = Study(write_grid(tmp_path))
    assert [row.label for row in study.rows] == ["single task", "after mnli", "after qqp", "pretraining only"]
    assert gains(study.comparisons) == pytest.approx(GAINS)
    assert [found.verdict(True) for found in study.comparisons.values()] == ["better", "unclear", "worse", "worse"]
    assert not study.notes() and not study.left_out


@pytest.mark.parametrize("then", ["nothing", "rename the runs", "delete the checkpoints"])
def test_the_grid_survives_a_move(tmp_path, then):
    moved = write_grid(tmp_path / "old" / "grid").rename(tmp_path / "new")
    for number, run in enumerate(sorted(moved.iterdir())):
        if then == "rename the runs":
            run.rename(moved / str(number))
        elif then == "delete the checkpoints":
            shutil.rmtree(run / "checkpoints")
    assert gains(Study(moved).transfer) == pytest.approx(GAINS)


def test_a_parent_that_was_trained_anew_is_not_taken_for_the_old_one(tmp_path):
    parent = write_run(tmp_path, "mnli", {"mnli": SCORE}, joint=True)
    write_run(tmp_path, "child", {"rte": answers(70)}, parent=parent)
    [manifest] = parent.glob("checkpoints/*/*/manifest.json")
    manifest.write_text(json.dumps({"format": 1, "files": {"model.safetensors": "other"}}))
    study = Study(tmp_path)
    assert study.groups["rte"][0].label.startswith("after mnli (")
    assert any("no finished run has the weights that it loaded from mnli" in note for note in study.notes())


def test_own_pretraining_is_an_intermediate_and_gains_are_at_equal_settings(tmp_path):
    for rate, base in ((1e-5, 50), (2e-5, 60), (3e-5, None)):
        write_run(tmp_path, f"with{rate}", {"rte": answers(70)}, pretrain=["sst", "mnli"], settings={"rte.lr": rate})
        if base:
            write_run(tmp_path, f"without{rate}", {"rte": answers(base)}, settings={"rte.lr": rate})
    assert gains(Study(tmp_path).transfer) == {
        ("after mnli + sst, lr=1e-5", "rte"): pytest.approx(0.2),
        ("after mnli + sst, lr=2e-5", "rte"): pytest.approx(0.1),
        ("after mnli + sst, lr=3e-5", "rte"): None,
    }


def test_the_parents_settings_divide_groups_and_a_shared_parent_is_noted(tmp_path):
    for rate in (1e-5, 2e-5):
        parent = write_run(tmp_path, f"mnli{rate}", {"mnli": answers(70)}, joint=True, settings={"lr": rate})
        for seed in (1, 2):
            write_run(tmp_path, f"rte{rate}{seed}", {"rte": answers(70)}, seed, parent=parent)
    study = Study(tmp_path)
    assert [len(group.trials) for group in study.groups["rte"]] == [2, 2]
    assert "intermediate lr=1e-5" in study.groups["rte"][0].label
    assert sum("share a seed" in note for note in study.notes()) == 2


def test_a_baseline_is_a_run_a_label_or_a_setting(tmp_path):
    for rate, length, right in ((1e-5, 64, 50), (2e-5, 64, 55), (1e-5, 128, 60), (2e-5, 128, 80)):
        write_run(
            tmp_path, f"exp/r{right}", {"rte": answers(right)}, settings={"rte.lr": rate, "rte.max_length": length}
        )
    assert not Study(tmp_path).comparisons
    for name in ("r50", "exp/r50/", str(tmp_path / "exp" / "r50"), "lr=1e-5, max_length=64"):
        assert sorted(gains(Study(tmp_path, name).comparisons).values()) == pytest.approx([0.05, 0.1, 0.3])
    expected = {("lr=2e-5, max_length=64", "rte"): 0.05, ("lr=2e-5, max_length=128", "rte"): 0.2}
    assert gains(Study(tmp_path, "lr = 0.00001").comparisons) == pytest.approx(expected)
    with pytest.raises(UserError, match="Did you mean 'max_length=64'"):
        Study(tmp_path, "max_lenght=64")


def test_benchmark_averages_follow_the_leaderboards(tmp_path):
    glue = {
        "cola": {"mcc": 0.521, "accuracy": 0.8},
        "mrpc": {"acc_f1": 0.1, "f1": 0.889, "accuracy": 0.848},
        "sts-b": {"pearsonr": 0.871, "spearmanr": 0.858},
        "qqp": {"f1": 0.712, "accuracy": 0.892},
        "mnli": {"accuracy": 0.1, "accuracy_matched": 0.846, "accuracy_mismatched": 0.834},
        **{task: {"accuracy": score} for task, score in (("sst", 0.935), ("qnli", 0.905), ("rte", 0.664))},
        "glue-diagnostic": {"all_mcc": 0.342},
    }
    superglue = {
        "commitbank": {"f1": 0.757, "accuracy": 0.836},
        "multirc": {"ans_f1": 0.7, "qst_f1": 0.1, "em": 0.241},
        "record": {"f1": 0.72, "em": 0.713},
        "boolq": {"acc_f1": 0.1, "accuracy": 0.774},
        "winograd-coreference": {"acc": 0.644, "f1": 0.1},
        **{task: {"accuracy": score} for task, score in (("copa", 0.706), ("rte-superglue", 0.717), ("wic", 0.696))},
    }
    for seed in (1, 2):
        write_run(tmp_path, f"most{seed}", glue | superglue, seed)
    study = Study(tmp_path)
    assert averages.average("GLUE", study.rows[0]) is None
    assert "all runs: no GLUE average without wnli." in study.notes()
    expected = np.mean([0.774, 0.7965, 0.706, 0.4705, 0.7165, 0.717, 0.696, 0.644])
    assert averages.average("SuperGLUE", study.rows[0]) == pytest.approx((expected, 0))

    others = 0.521 + 0.935 + 0.8685 + 0.8645 + 0.802 + 0.84 + 0.905 + 0.664
    write_run(tmp_path, "wnli1", {"wnli": {"accuracy": 0.6}}, 1)
    assert averages.average("GLUE", Study(tmp_path).rows[0]) == (pytest.approx((others + 0.6) / 9), None)
    write_run(tmp_path, "wnli2", {"wnli": {"accuracy": 0.7}}, 2)
    assert averages.average("GLUE", Study(tmp_path).rows[0]) == pytest.approx(((others + 0.65) / 9, 0.1 / 9 / 2**0.5))


def test_runs_of_other_plugin_code_are_not_seeds_of_one_group(tmp_path):
    for seed, code in ((1, "aaaaaaaa"), (2, "aaaaaaaa"), (3, "bbbbbbbb")):
        path = write_run(tmp_path, f"run{seed}", {"own": SCORE}, seed) / "run.json"
        record = json.loads(path.read_text())
        record["inputs"]["the code of own"] = code
        path.write_text(json.dumps(record))
    assert layout(tmp_path) == {"code hash=aaaaaaaa": {"own": 2}, "code hash=bbbbbbbb": {"own": 1}}


def test_nor_are_those_of_an_edited_balancer(tmp_path):
    settings = {"balancer": "mine", "tasks_per_step": "all"}
    for seed, code in ((1, "aaaaaaaa"), (2, "aaaaaaaa"), (3, "bbbbbbbb")):
        path = write_run(tmp_path, f"run{seed}", {"a": SCORE, "b": SCORE}, seed, joint=True, settings=settings)
        record = json.loads((path / "run.json").read_text())
        record["inputs"]["the code of the balancer"] = code
        (path / "run.json").write_text(json.dumps(record))
    assert sorted(seeds["a"] for seeds in layout(tmp_path).values()) == [1, 2]


def test_the_model_is_named_and_the_grids_axis_can_be_the_baseline(tmp_path):
    study = Study(write_grid(tmp_path), baseline="pretrain_tasks=none")
    assert "3 seeds of bert" in tables.scores(study)[0].caption
    assert gains(study.comparisons)["after mnli", "rte"] == pytest.approx(0.2)
