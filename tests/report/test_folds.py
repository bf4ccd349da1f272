"""A sweep over the folds of a cross-validation is one row."""

import re
import shutil

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from nlpmt.report import averages, curves, tables
from nlpmt.report.study import Study
from tests.report.folders import answers, edit_json, in_fold, read_csv, report, sides, write_folds, write_run

NEW, BASE = ({"settings": {"mood.lr": rate}} for rate in (1e-5, 2e-5))


def lines_of(fold, seed):
    return in_fold(fold, answers(60 + 5 * fold + seed, seed=10 * fold + seed))


def sizes(study):
    return {row.label: {task: group.size() for task, group in row.groups.items()} for row in study.rows}


def compared(root, **options):
    [comparison] = Study(root, "lr=2e-5", **options).comparisons.values()
    return comparison


def test_folds_times_seeds_times_a_setting_in_every_format(tmp_path, capsys):
    write_folds(tmp_path, "new", lines_of, seeds=(1, 2), **NEW)
    write_folds(tmp_path, "base", lines_of, **BASE)
    scores = [0.61, 0.66, 0.71, 0.62, 0.67, 0.72]
    line = report(tmp_path)["lr=1e-5", "mood", "accuracy"]
    assert list(line)[-3:] == ["lr", "fold_count", "run_count"]
    found = [float(line[key]) for key in ("mean", "sd", "seeds", "fold_count", "run_count")]
    assert found == pytest.approx([np.mean(scores), np.std(scores, ddof=1), 2, 3, 6])
    printed = capsys.readouterr().out
    assert re.search(r"Folds +Seeds +Runs", printed) and re.search(r"lr=1e-5 +3 +2 +6 +66\.5 ± 4\.5", printed)
    assert "Notes" not in printed and "Not counted" not in printed
    written = {path.suffix: path.read_text(encoding="utf-8") for path in tmp_path.glob("report.*")}
    assert all("over 3 folds × 2 seeds" in written[suffix] for suffix in (".md", ".html"))
    assert "| lr=2e-5 | 66.0 ± 5.0 (3 folds) |" in written[".md"] and " (3 folds)<" in written[".html"]
    assert r"over 3 folds $\times$ 2 seeds" in written[".tex"] and r"$66.0 \pm 5.0$ (3 folds)" in written[".tex"]
    run = next(line for line in read_csv(tmp_path / "report-runs.csv") if line["run"] == "new-2-1")
    assert list(run.items())[-5:] == [
        *{"seed": "1", "metric": "accuracy", "value": "0.71", "reason": "", "fold": "2"}.items()
    ]


def test_another_number_of_folds_or_another_file_is_another_row(tmp_path):
    write_folds(tmp_path / "k", "two", lines_of, total=2)
    write_folds(tmp_path / "k", "three", lines_of)
    write_run(tmp_path / "k", "old", {"mood": answers(70)})
    expected = {"folds=2": "2 folds", "folds=3": "3 folds", "folds=none": "1 seed"}
    study = Study(tmp_path / "k", "folds=2")
    assert sizes(study) == {label: {"mood": size} for label, size in expected.items()}
    assert [(c.gain, c.reason) for c in study.comparisons.values()] == [
        (None, "the two sides have different folds")
    ] * 2

    write_folds(tmp_path / "file", "base", lines_of)
    write_folds(tmp_path / "file", "mended", lines_of, data="mended")
    study = Study(tmp_path / "file", "base-0-1")
    assert list(sizes(study).values()) == [{"mood": "3 folds"}] * 2
    assert [found.reason for found in study.comparisons.values()] == ["the two sides scored different examples"]


@pytest.mark.parametrize("more_to_train_on, rows", [(0, 1), (50, 2)])
def test_a_test_file_that_only_some_runs_read_does_not_divide_the_row(tmp_path, more_to_train_on, rows):
    def add_a_file(results):
        data = results["data"]["mood"]
        data["files"]["other.csv"], data["splits"]["test"] = "other", {"sha256": "other", "examples": 9}
        data["splits"]["train"]["examples"] += more_to_train_on

    write_folds(tmp_path, "run", lines_of)
    edit_json(tmp_path / "run-1-1" / "results.json", add_a_file)
    assert len(Study(tmp_path).rows) == rows


def test_joint_tasks_with_folds_and_without(tmp_path):
    for seed in (1, 2):
        for fold in range(3):
            scores = {"a": lines_of(fold, seed), "b": lines_of(fold, seed), "plain": answers(70 + fold)}
            folds = {"a": (fold, 3), "b": (fold, 3), "plain": (0, None)}
            write_run(tmp_path, f"{fold}-{seed}", scores, seed, joint=True, folds=folds)
    study = Study(tmp_path)
    assert sizes(study) == {"jointly on a + b + plain": dict.fromkeys(("a", "b", "plain"), "3 folds × 2 seeds")}
    assert [group.examples() for group in study.all_groups] == [300, 300, 100]
    assert not study.notes() and not study.left_out


def test_a_target_beside_one_with_folds_counts_each_seed_once(tmp_path):
    for seed in (1, 2):
        for fold in range(3):
            scores = {"mood": lines_of(fold, seed), "plain": answers(70 + seed)}
            write_run(tmp_path, f"{fold}-{seed}", scores, seed, folds={"mood": (fold, 3)})
    study = Study(tmp_path)
    assert sizes(study) == {"all runs": {"mood": "3 folds × 2 seeds", "plain": "2 seeds"}} and not study.left_out
    assert study.notes() == ["plain, all runs: it is trained alike in every fold of mood, so each seed counts once."]


def test_a_target_that_shares_the_file_is_trained_anew_in_each_fold(tmp_path):
    for total in (2, 3):
        for fold in range(total):
            scores = {"mood": lines_of(fold, 1), "plain": answers(70 + fold)}
            run = write_run(tmp_path, f"{fold}-{total}", scores, folds={"mood": (fold, total)})

            def share(results):
                results["data"]["plain"]["files"] |= results["data"]["mood"]["files"]
                results["data"]["plain"]["splits"]["train"]["withheld"] = 100

            edit_json(run / "results.json", share)
            edit_json(run / "run.json", lambda record, n=fold: record["inputs"].update({"plain train examples": n + 1}))
    study = Study(tmp_path)
    assert sorted(group.size() for group in study.groups["plain"]) == ["2 folds", "3 folds"]
    assert not study.notes() and not study.left_out


@pytest.mark.parametrize("loaded", [False, True])
def test_a_target_after_a_task_with_folds_is_compared_with_single_task_training(tmp_path, loaded):
    for seed in (1, 2):
        write_run(tmp_path, f"plain{seed}", {"rte": answers(60)}, seed)
        for fold in range(3):
            start = {"pretrain": ["mood"], "folds": {"mood": (fold, 3)}}
            if loaded:
                scores = {"mood": lines_of(fold, seed)}
                start = {"parent": write_run(tmp_path, f"mood{fold}{seed}", scores, seed, joint=True, **start)}
            write_run(tmp_path, f"rte{fold}{seed}", {"rte": answers(75)}, seed, **start)
    study = Study(tmp_path)
    assert sizes(study)["after mood"] == {"rte": "3 folds × 2 seeds"} and not study.notes() and not study.left_out
    [found] = study.transfer.values()
    # All the folds scored the same 100 examples, so three of them are no surer than one.
    assert found.gain == pytest.approx(0.15)
    assert found.interval.high - found.gain == pytest.approx(1.96 * (0.15 * 0.85 / 100) ** 0.5, rel=0.05)


def test_a_benchmarks_average_spreads_over_the_folds_of_an_intermediate_task(tmp_path):
    for fold, score in enumerate((0.5, 0.6, 0.7)):
        scores = {task: dict.fromkeys(metrics, score) for task, metrics in averages.BENCHMARKS["GLUE"].items()}
        write_run(tmp_path, str(fold), scores, pretrain=["mood"], folds={"mood": (fold, 3)})
    assert averages.average("GLUE", Study(tmp_path).rows[0]) == pytest.approx((0.6, 0.1))


def test_a_shared_parent_is_noted_only_where_seeds_share_it(tmp_path):
    parent = write_run(tmp_path, "mnli", {"mnli": answers(70)}, joint=True)
    write_folds(tmp_path, "run", lines_of, parent=parent)
    assert not Study(tmp_path).notes()
    write_folds(tmp_path, "run", lines_of, seeds=(2,), parent=parent)
    [note] = Study(tmp_path).notes()
    assert "share a seed" in note


def test_weights_that_were_trained_on_another_fold_are_noted(tmp_path):
    parent = write_run(tmp_path, "first", {"mood": lines_of(0, 1)}, joint=True, folds={"mood": (0, 3)})
    write_folds(tmp_path, "run", lines_of, parent=parent)
    assert any("the weights of run-1-1 were trained on another fold" in note for note in Study(tmp_path).notes())


def test_a_fold_that_ran_twice_is_a_repeat(tmp_path):
    write_folds(tmp_path, "a", lines_of)
    write_folds(tmp_path, "b", lines_of, folds=[1])
    [repeat] = Study(tmp_path).left_out
    assert (repeat.name, repeat.state) == ("b-1-1", "repeat") and "the seed and the fold of a-1-1" in repeat.reason


def test_missing_folds_get_a_note_and_no_interval(tmp_path):
    for name, about in (("new", NEW), ("base", BASE)):
        write_folds(tmp_path, name, lines_of, seeds=(1, 2), **about)
    shutil.rmtree(tmp_path / "new-1-2")
    [note] = Study(tmp_path).notes()
    assert note.startswith("mood, lr=1e-5: it lacks fold 1 with seed 2,")
    assert "(5 runs of 3 folds and 2 seeds)" in str(tables.scores(Study(tmp_path))[0].rows[0][1])
    assert compared(tmp_path).reason == "some folds have fewer seeds than others"
    shutil.rmtree(tmp_path / "new-1-1")
    assert Study(tmp_path).notes() == ["mood, lr=1e-5: it lacks fold 1 of the 3 (counted from 0)."]
    assert (compared(tmp_path).gain, compared(tmp_path).reason) == (None, "the two sides have different folds")
    for seed in (1, 2):
        shutil.rmtree(tmp_path / f"base-1-{seed}")
    assert compared(tmp_path).interval


@pytest.mark.parametrize("total, count, more", [(4, 100, 10), (20, 5, 2)])
def test_the_interval_over_examples_is_that_of_independent_folds(tmp_path, total, count, more):
    # Every fold errs at the same positions, so draws that the folds shared would not average out.
    write_folds(tmp_path, "new", lambda fold, seed: in_fold(fold, answers(2 + more, count)), total, **NEW)
    write_folds(tmp_path, "base", lambda fold, seed: in_fold(fold, answers(2, count)), total, **BASE)
    found, differences = compared(tmp_path), [1] * more + [0] * (count - more)
    assert found.gain == pytest.approx(more / count) and found.verdict(True) == "one seed"
    assert found.interval.high - found.gain == pytest.approx(1.96 * stats.sem(differences) / total**0.5, rel=0.04)


def test_where_the_seeds_differ_most_it_is_students_interval_over_their_means(tmp_path):
    rights = np.array([[300, 450, 600], [350, 800, 950], [310, 330, 350]])  # by seed and fold
    write_folds(tmp_path, "new", lambda f, s: in_fold(f, answers(rights[s, f], 1000)), seeds=range(3), **NEW)
    write_folds(tmp_path, "base", lambda f, s: in_fold(f, answers(300, 1000)), seeds=range(3), **BASE)
    span, expected = compared(tmp_path).interval, stats.ttest_1samp(rights.mean(1) / 1000 - 0.3, 0)
    assert (span.low, span.high) == pytest.approx(tuple(expected.confidence_interval()), abs=1e-3)


def test_the_folds_share_a_test_split(tmp_path):
    for name, right, about in (("new", 75, NEW), ("base", 60, BASE)):
        write_folds(tmp_path, name, lambda fold, seed, right=right: answers(right), split="test", **about)
    found = compared(tmp_path, split="test")
    assert (found.group.size(), found.group.examples()) == ("3 folds", 100)
    assert found.interval.high - found.gain == pytest.approx(1.96 * (0.15 * 0.85 / 100) ** 0.5, rel=0.05)
    first = Study(tmp_path, split="test").evidence.popitem()[1].errors[0]
    assert (first.runs_wrong, first.runs) == (3, 3)
    shutil.rmtree(tmp_path / "new-2-1")
    assert compared(tmp_path, split="test").reason == "the two sides have different folds"


@pytest.mark.parametrize(
    "split, count, reason",
    [("train", 50, "the train splits of the folds overlap"), ("val", 4, "a fold has fewer than")],
)
def test_overlapping_or_tiny_folds_give_no_interval(tmp_path, split, count, reason):
    for name, about in (("new", NEW), ("base", BASE)):
        write_folds(tmp_path, name, lambda fold, seed: in_fold(fold, answers(2, count)), 6, split=split, **about)
    assert compared(tmp_path, split=split).reason.startswith(reason)


def test_each_folds_score_is_checked(tmp_path):
    write_folds(tmp_path, "run", lines_of)
    path = tmp_path / "run-2-1" / "results.json"
    edit_json(path, lambda results: results["tasks"]["mood"]["val"]["metrics"].update(accuracy=0.9))
    [note] = Study(tmp_path).notes()
    assert "run-2-1: its predictions give accuracy = 0.71, and results.json has 0.9" in note


def test_confusions_and_errors_join_the_folds(tmp_path):
    def sized(fold, seed):
        return in_fold(fold, answers(15, 30 + fold, seed=fold + 3 * seed))

    write_folds(tmp_path, "run", sized, seeds=(1, 2))
    [evidence] = Study(tmp_path).evidence.values()
    runs = [sized(fold, seed) for fold in range(3) for seed in (1, 2)]
    assert evidence.confusion.counts == sk.confusion_matrix(*sides(*runs)).tolist()
    errors = {}
    for line in (line for lines in runs for line in lines if line["label"] != line["prediction"]):
        errors.setdefault((line["idx"], line["text"]), []).append(max(line["probabilities"].values()))
    worst = sorted(errors, key=lambda example: -sum(errors[example]))[:6]
    assert len({idx[0] for idx, _ in worst}) > 1
    expected = [(idx, [text], len(errors[idx, text]), 2) for idx, text in worst]
    assert [(error.idx, error.texts, error.runs_wrong, error.runs) for error in evidence.errors] == expected


def test_the_mean_curve_joins_folds_whose_epochs_end_at_other_steps():
    assert curves._interpolated_mean([{11: 1.0, 22: 12.0}, {10: 3.0, 20: 6.0}]) == {10: 2.0, 20: 8.0}


def test_a_fold_outside_its_range_is_damage(tmp_path):
    write_folds(tmp_path, "run", lines_of, folds=[0, 1, 2, 3])
    assert [(run.name, run.state) for run in Study(tmp_path).left_out] == [("run-3-1", "damaged")]
