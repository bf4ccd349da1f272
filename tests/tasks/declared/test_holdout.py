from collections import Counter

import pytest

from nlpmt.errors import DataError, UserError
from tests.tasks.bench import declared, options
from tests.tasks.declared.files import jsonl, read


def test_a_held_out_share_is_stratified_and_keeps_row_numbers(tmp_path):
    labels = ["a"] * 69 + ["b"] * 20 + ["c"] * 10 + ["lone"]
    table = "text,label\n" + "".join(f"row {n},{label}\n" for n, label in enumerate(labels)) + ",a\n"
    task = declared(tmp_path, {"a.csv": table}, options(skip_bad_rows=True), kind="classification", val=0.1)
    assert Counter(read(task)) == {"a": 7, "b": 2, "c": 1} and not task.skipped_rows
    assert sorted(read(task, "idx") + read(task, "idx", "train")) == list(range(100)) and len(task.skipped_rows) == 1
    assert read(task, "text") == [f"row {n}" for n in read(task, "idx")]


def test_a_held_out_share_keeps_passages_whole(tmp_path):
    rows = [{"context": f"passage {n % 20}", "question": f"q{n}", "answer": "passage"} for n in range(60)]
    task = declared(tmp_path, {"a.jsonl": jsonl(*rows)}, kind="extractive_qa", val=0.2)
    assert len(read(task)) == 12 and not set(read(task, "text")) & set(read(task, "text", "train"))


def test_a_held_out_share_leaves_every_tag_in_training(tmp_path):
    corpus = "".join(f"w{n} {f'RARE{n}' if n < 15 else 'N'}\nand C\n\n" for n in range(20))
    task = declared(tmp_path, {"a.conll": corpus}, kind="tagging", val=0.5)
    assert len(task.labels) == 17 and read(task) == [["N", "C"]] * 4
    with pytest.raises(DataError, match="too few training examples"):
        declared(tmp_path, {"a.csv": "text,label\nt,x\nu,y\n"}, kind="classification", val=0.5)


def test_a_training_row_that_the_survey_shows_to_be_bad_can_be_skipped(tmp_path):
    rows = [{"text": f"row {n}", "spans": [[0, 1], [1, 2]], "label": "xy"[n % 2]} for n in range(10)]
    files = {"a.jsonl": jsonl(*rows, {"text": "one span", "spans": [[0, 3]], "label": "lone"})}
    task = declared(tmp_path, files, options(skip_bad_rows=True), kind="span_classification", val=0.2)
    assert len(read(task)) == 2 and len(read(task, split="train")) == 8
    assert [message.partition("a.jsonl:")[2][:18] for message in task.skipped_rows] == ["11: it has 1 spans"]
    with pytest.raises(DataError, match=r"a.jsonl:11: it has 1 spans.*skip_bad_rows"):
        read(declared(tmp_path, files, kind="span_classification", val=0.2), split="train")


def folds_of(tmp_path, files, count, field="idx", **keys):
    tasks = [declared(tmp_path, files, val=None, folds=count, fold=fold, **keys) for fold in range(count)]
    return [(read(task, field), read(task, field, "train")) for task in tasks]


def test_folds_divide_the_file_and_each_label(tmp_path):
    labels = ["a"] * 69 + ["b"] * 23 + ["c"] * 7 + ["d"] * 2
    files = {"a.csv": "text,label\n" + "".join(f"row {n},{label}\n" for n, label in enumerate(labels))}
    folds = folds_of(tmp_path, files, 5, kind="classification")
    assert sorted(idx for val, _ in folds for idx in val) == list(range(101))
    for val, train in folds:
        assert sorted(val + train) == list(range(101)) and len(val) in (20, 21)
        counts = Counter(labels[idx] for idx in val)
        assert all(abs(counts[label] - total / 5) < 1 for label, total in Counter(labels).items())


def test_folds_keep_passages_whole(tmp_path):
    rows = [
        {"context": f"passage {size}", "question": f"q{n}", "answer": "passage"}
        for size in range(1, 9)
        for n in range(size)
    ]
    for val, train in folds_of(tmp_path, {"a.jsonl": jsonl(*rows)}, 4, "text", kind="extractive_qa"):
        assert len(val) == 9 and not set(val) & set(train)


def test_folds_keep_copies_together(tmp_path):
    files = {"a.csv": "text,label\n" + "".join(f"row {n % 20},{'xy'[n % 2]}\n" for n in range(60))}
    assert not any(set(val) & set(train) for val, train in folds_of(tmp_path, files, 5, "text", kind="classification"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"folds": 3, "val": 0.1}, "both folds and val"),
        ({"fold": 1}, "needs tasks.t.folds"),
        ({"folds": 3, "fold": 3, "val": None}, "count from 0 to 2"),
        ({"folds": 3, "val": None}, "too few training examples for folds = 3"),
    ],
)
def test_folds_that_cannot_be_are_refused(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        declared(tmp_path, {"a.csv": "text,label\nt,x\nu,y\n"}, kind="classification", **keys)
