"""Scores by class, the positive class, and the most confused classes."""

import tracemalloc

import numpy as np
import pytest
from sklearn import metrics as sk

from nlpmt.report import tables
from nlpmt.report.study import Study
from tests.report.folders import (
    answers,
    edit_json,
    guesses,
    in_fold,
    read_csv,
    report,
    sides,
    store_statistics,
    write_folds,
    write_run,
)


def test_scores_are_means_over_the_runs_and_support_is_summed_over_the_folds(tmp_path):
    def lines_of(fold, seed):
        return guesses(4, 30, seed=10 * fold + seed, first=30 * fold)

    write_folds(tmp_path, "run", lines_of, seeds=(1, 2), per_class=True)
    report(tmp_path)
    runs = [sides(lines_of(fold, seed)) for fold in range(3) for seed in (1, 2)]
    expected = np.mean([sk.precision_recall_fscore_support(*run)[:3] for run in runs], axis=0).T
    lines = read_csv(tmp_path / "report-classes.csv")
    assert np.allclose([[float(line[key]) for key in ("precision", "recall", "f1")] for line in lines], expected)
    assert [(line["class"], line["support"], line["runs"]) for line in lines] == [
        (f"c{number}", str(len(range(number, 90, 4))), "6") for number in range(4)
    ]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "summed over the folds" in page and f">{100 * expected[0, 2]:.1f}<" in page


def test_a_class_is_averaged_over_the_runs_that_have_it(tmp_path):
    def lines_of(fold, seed):
        return in_fold(fold, answers(10 - 10 * fold, 10, labels=("no", ("=yes", "rare")[fold])))

    write_folds(tmp_path, "run", lines_of, total=2, per_class=True)
    report(tmp_path)
    lines = read_csv(tmp_path / "report-classes.csv")
    found = {line["class"]: (float(line["f1"]), int(line["support"]), int(line["runs"])) for line in lines}
    assert found == {"no": (0.5, 10, 2), "'=yes": (1, 5, 1), "rare": (0, 5, 1)}


def test_the_file_is_there_only_if_a_run_has_scores_by_class(tmp_path):
    write_run(tmp_path, "run", {"rte": answers(70)}, per_class=True)
    report(tmp_path)
    assert (tmp_path / "report-classes.csv").exists()
    write_run(tmp_path, "run", {"rte": answers(70)})
    report(tmp_path)
    assert not (tmp_path / "report-classes.csv").exists()


def test_broken_scores_by_class_are_damage(tmp_path):
    path = write_run(tmp_path, "run", {"rte": answers(70)}, per_class=True) / "results.json"
    edit_json(path, lambda results: results["tasks"]["rte"]["val"]["per_class"]["no"].pop("f1"))
    assert [run.state for run in Study(tmp_path).left_out] == ["damaged"]


def with_positive(root, label, lines):
    metrics = {"f1": sk.f1_score(*sides(lines), pos_label=label), "accuracy": sk.accuracy_score(*sides(lines))}
    about = {"scored_with": {"positive_label": label}, "settings": {"rte.positive_label": label}}
    write_run(root, str(len(list(root.iterdir()))), {"rte": lines}, metrics=metrics, **about)


def test_the_positive_class_is_named_in_every_format(tmp_path, capsys):
    with_positive(tmp_path, "<spam_", answers(70, labels=("<spam_", "ham")))
    lines = report(tmp_path)
    assert [lines["all runs", "rte", metric]["positive_class"] for metric in ("f1", "accuracy")] == ["<spam_", ""]
    assert read_csv(tmp_path / "report-runs.csv")[0]["positive_class"] == "<spam_"
    printed = capsys.readouterr().out
    assert "f1 of <spam_" in printed and "Notes" not in printed
    for suffix, name in {"md": r"\<spam\_", "tex": r"\textless{}spam\_", "html": "&lt;spam_"}.items():
        assert f"f1 of {name}" in (tmp_path / f"report.{suffix}").read_text(encoding="utf-8")
    assert str(Study(tmp_path, metrics={"rte": "accuracy"}).measures["rte"]) == "accuracy"


def test_the_scores_of_different_classes_are_not_compared(tmp_path):
    for label in ("no", "yes"):
        with_positive(tmp_path, label, answers(70))
    study = Study(tmp_path, "0")
    assert str(study.measures["rte"]) == "f1 of no or yes"
    assert [(c.gain, c.reason) for c in study.comparisons.values()] == [
        (None, "the two sides have different positive classes")
    ]
    assert all(found.interval for found in Study(tmp_path, "0", metrics={"rte": "accuracy"}).comparisons.values())


def test_examples_that_are_also_in_the_training_data_are_noted_once(tmp_path):
    for rate in (1e-5, 2e-5):
        about = {"settings": {"mood.lr": rate}, "also_in_training": 4}
        write_folds(tmp_path, f"{rate}", lambda fold, seed: in_fold(fold, answers(70)), seeds=(1, 2), **about)
    [note] = Study(tmp_path).notes()
    assert note.startswith("mood: the training data holds the input of 12 of the 300 val examples")


def test_many_classes_give_the_most_confused_pairs(tmp_path):
    runs = [guesses(13, 500, seed=seed) for seed in (1, 2)]
    for seed, lines in enumerate(runs):
        write_run(tmp_path, str(seed), {"intent": lines}, seed)
    [evidence] = Study(tmp_path).evidence.values()
    labels = [f"c{number}" for number in range(13)]
    counts, shares = (sk.confusion_matrix(*sides(*runs), labels=labels, normalize=way) for way in (None, "true"))
    found, wrong = evidence.confused_pairs, counts[~np.eye(13, dtype=bool)]
    assert evidence.confusion is None and (found.wrong, found.decisions) == (wrong.sum(), 1000)
    assert [pair[2] for pair in found.pairs] == sorted(wrong, reverse=True)[:12]
    for gold, predicted, count, share in found.pairs:
        cell = labels.index(gold), labels.index(predicted)
        assert (count, share) == (counts[cell], pytest.approx(shares[cell]))


def test_ten_thousand_classes_need_no_square_and_leave_the_page_small(tmp_path):
    lines = guesses(10_000, 10_000)
    store_statistics(write_run(tmp_path, "run", {"intent": lines}, per_class=True), "intent", lines)
    tracemalloc.start()
    study = Study(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000**2 / 2 and not study.notes()
    rows = tables.classes(study, study.all_groups[0]).rows
    assert [float(row[3].text) for row in rows] == sorted(100 * sk.f1_score(*sides(lines), average=None))[:20]
    report(tmp_path)
    assert len(read_csv(tmp_path / "report-classes.csv")) == 10_000
    assert (tmp_path / "report.html").stat().st_size < 100_000
