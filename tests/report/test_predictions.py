"""Prediction files that are partly labelled, or large."""

import tracemalloc

import pytest
from sklearn import metrics as sk

from nlpmt.report.study import Study
from tests.report.folders import answers, sides, store_statistics, write_lines, write_run


def partly_labelled(root, name, lines, stored):
    """An unlabelled line comes before each labelled one."""
    folder = write_run(root, name, {"rte": lines}, split="test", settings={"rte.lr": name})
    mixed = [one for line in lines for one in (line | {"idx": f"u{line['idx']}", "label": None}, line)]
    write_lines(path := folder / "predictions" / "rte_test.jsonl", mixed)
    if stored:
        store_statistics(folder, "rte", lines, "test")
    return path, mixed


@pytest.mark.parametrize("stored", [True, False])
def test_only_the_labelled_lines_of_a_test_split_count(tmp_path, stored):
    lines = answers(75)
    path, mixed = partly_labelled(tmp_path, "new", lines, stored)
    partly_labelled(tmp_path, "base", answers(60), stored)
    study = Study(tmp_path, "base", "test")
    [found] = study.comparisons.values()
    assert found.interval.high - 0.15 == pytest.approx(1.96 * (0.15 * 0.85 / 100) ** 0.5, rel=0.05)
    evidence = study.evidence[found.group]
    assert evidence.confusion.counts == sk.confusion_matrix(*sides(lines)).tolist() and not study.notes()
    wrong = [str(line["idx"]) for line in lines if line["label"] != line["prediction"]]
    assert [error.idx for error in evidence.errors] == wrong[::-1][:6]  # the confidence grows with idx

    write_lines(path, mixed[:-1])
    [note] = Study(tmp_path, split="test").notes()
    assert "rte_test.jsonl has 99 labelled lines for 100 examples" in note


@pytest.mark.parametrize("stored", [True, False])
def test_a_large_file_is_not_held(tmp_path, stored):
    others = {f"another class {number}": 1e-9 for number in range(2000)}
    lines = [line | {"probabilities": line["probabilities"] | others} for line in answers(300, 400)]
    folder = write_run(tmp_path, "run", {"rte": lines})
    if stored:
        store_statistics(folder, "rte", lines)
    tracemalloc.start()
    study = Study(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (folder / "predictions" / "rte_val.jsonl").stat().st_size / 4 and not study.notes()
    assert study.evidence[study.all_groups[0]].confused_pairs.wrong == 100
