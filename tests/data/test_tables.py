import datetime
import hashlib
import os
import subprocess
import sys
from decimal import Decimal

import datasets
import numpy as np
import pandas as pd
import pytest
import torch

from nlpmt.data import read_records, tables
from nlpmt.data.tables import DataInMemory
from nlpmt.errors import BadRow, DataError

ROWS = [{"text": "007", "label": 1, "tags": ["a", "b"]}, {"text": "NA", "label": 0, "tags": []}]


@pytest.fixture
def stored(tmp_path):
    def store(data):
        DataInMemory(data, "data").write(tmp_path / "data.parquet")
        return list(read_records(tmp_path / "data.parquet"))

    return store


def digest(data):
    return DataInMemory(data, "data").digest


def column(records, name):
    return [record.value(name) for record in records]


def test_equal_data_has_one_hash_whatever_holds_it():
    frame = pd.DataFrame(ROWS)
    typed = frame.astype({"text": "category", "label": "Int8"}).assign(tags=[np.array(["a", "b"]), ()])
    forms = [frame, frame.set_axis([7, 3]), typed, datasets.Dataset.from_list(ROWS), tuple(ROWS)]
    assert {digest(form) for form in forms} == {digest(ROWS)}


def test_any_change_gives_another_hash():
    frame, dataset = pd.DataFrame(ROWS), datasets.Dataset.from_list(ROWS)
    named = [dataset.cast_column("label", datasets.ClassLabel(names=names)) for names in (["x", "y"], ["y", "x"])]
    changed = [frame[::-1], frame[:1], frame.rename(columns={"tags": "more"}), frame.assign(text=[7, "NA"])]
    assert len({digest(form) for form in (ROWS, *named, *changed)}) == 7


def test_the_hash_is_the_same_in_a_new_process_that_has_neither_pandas_nor_datasets():
    rows = "[{'text': 'é', 'labels': {'a', 'b', 'c', 'd', 'e'}, 'unused': object()}]"
    code = f"""
import sys
from nlpmt.data.tables import DataInMemory
print(DataInMemory({rows}, 'data').digest, *{{'pandas', 'datasets'}} & set(sys.modules))"""
    found = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)
    assert found.strip() == digest(eval(rows))


def test_cells_keep_their_values_in_a_column_of_mixed_types(stored, monkeypatch):
    monkeypatch.setattr(tables, "_BATCH", 2)  # the first rows alone would pass for whole numbers
    cells = [1, 2, "1", 1.5, True, None, "", [1, "a"], {"a": 1}, {"b": [None]}, 2**70]
    assert repr(column(stored(pd.DataFrame({"mixed": pd.Series(cells, dtype=object)})), "mixed")) == repr(cells)


def test_every_kind_of_null_is_one(stored):
    frame = pd.DataFrame(
        {
            "floats": [1, np.nan],
            "whole": pd.array([1, None], dtype="Int64"),
            "text": pd.array(["nan", None], dtype="string"),
            "classes": pd.Categorical(["a", None]),
            "times": pd.to_datetime(["2020-01-02", None]),
            "nothing": [None, None],
        }
    )
    first, second = stored(frame)
    assert [first.value(name) for name in frame] == [1, 1, "nan", "a", "2020-01-02 00:00:00", None]
    assert [second.value(name) for name in frame] == [None] * 6


def test_other_objects_become_plain_values_or_fail_only_where_they_are_read(stored):
    row = {"a": torch.tensor([1, 2]), "b": Decimal("2.5"), "c": datetime.date(2020, 1, 2), "d": b"text"}
    [record] = stored([row | {"e": pd.Interval(0, 1), "object": object(), "image": b"\x89PNG"}])
    assert [record.value(name) for name in "abcde"] == [[1, 2], "2.5", "2020-01-02", "text", "(0, 1]"]
    for name in ("object", "image"):
        with pytest.raises(BadRow, match=f"column '{name}' holds {{'Python object'"):
            record.text(name)


def test_rows_may_have_different_keys_and_a_broken_one_stands_alone(stored):
    first, broken, last = stored([{"text": "a"}, {"text": "\ud800"}, {"label": "x", "text": "c"}])
    assert (first.has("label"), last.text("text"), last.value("label")) == (False, "c", "x")
    with pytest.raises(BadRow, match=r"parquet:iloc\[1\]: a string holds \\ud800"):
        broken.text("text")


def test_a_number_names_the_column_that_pandas_means_by_it(stored):
    frame = pd.DataFrame([["zero", "one", "two"]])
    [record] = stored(frame[[2, 0]])
    assert (record.text(0), record.text(2)) == ("zero", "two")
    with pytest.raises(DataError, match=r"no column '1'\. The columns are '2', '0'"):
        record.text(1)
    assert stored(frame.set_axis(list("abc"), axis=1))[0].text(1) == "one"


def test_only_a_repeated_name_that_is_used_is_an_error(stored):
    [record] = stored(pd.DataFrame([["a", 1, "c"]], columns=["x", "x", "text"]))
    assert record.text("text") == "c"
    with pytest.raises(DataError, match="both named 'x'"):
        record.text("x")


def test_a_dataset_is_read_in_its_own_order_with_its_class_names(stored):
    mood, tag = datasets.ClassLabel(names=["pos", "neg"]), datasets.ClassLabel(names=["O", "B-X"])
    features = datasets.Features(n=datasets.Value("int64"), label=mood, tags=datasets.List(tag))
    whole = datasets.Dataset.from_list([{"n": n, "label": n % 3 - 1, "tags": [0, n % 2]} for n in range(20)], features)
    dataset = whole.shuffle(seed=1).filter(lambda row: row["n"] > 5).select([4, 0, 2, 9, 7, 0])
    records = stored(dataset.with_format("torch"))
    assert column(records, "n") == [row["n"] for row in dataset]
    assert column(records, "label") == [None if row["label"] < 0 else mood.int2str(row["label"]) for row in dataset]
    assert column(records, "tags") == [tag.int2str(row["tags"]) for row in dataset]
    assert records[0].class_names("label") == ("pos", "neg")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: datasets.DatasetDict(train=data, test=data), r"splits: data\['train'\], data\['test'\]"),
        (lambda data: data.to_iterable_dataset(), "IterableDataset. A stream may differ"),
        (lambda data: data.with_transform(dict), "has a transform"),
        (lambda data: data.to_pandas()[:0], "is empty: it has 0 rows and 3 columns"),
        (lambda data: [], "is empty"),
        (lambda data: data.to_dict(), "type dict. Give a file's name, a pandas data frame"),
        (lambda data: iter(ROWS), "type list_iterator"),
        (lambda data: [*ROWS, ("a", 1)], r"\[2\] is \('a', 1\). Each row must be a dict"),
    ],
)
def test_what_is_no_table_is_refused(make, message):
    with pytest.raises(DataError, match=rf"^tasks\.t\.val.*{message}"):
        DataInMemory(make(datasets.Dataset.from_list(ROWS)), "tasks.t.val")


def test_the_hash_never_changes_since_default_run_names_depend_on_it():
    content = b'[["text", "label", "tags"], {}]["007",1,["a","b"]]["NA",0,[]]'
    assert digest(ROWS) == hashlib.sha256(content).hexdigest()
