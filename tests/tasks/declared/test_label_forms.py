import numpy as np
import pytest

from nlpmt.errors import ConfigError, DataError
from tests.tasks.bench import declared, options
from tests.tasks.declared.files import jsonl, read

XYZ = {"labels": ("x", "y", "z")}


def rows(*labels):
    return {"a.jsonl": jsonl(*({"text": f"t{n}", "label": label} for n, label in enumerate(labels)))}


def cells(*labels):
    return {"a.tsv": "text\tlabel\n" + "".join(f"t{n}\t{label}\n" for n, label in enumerate(labels))}


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        (cells(["y", "x"], [], ["y"]), {}),
        (cells(np.array(["y", "x"]), np.array([]), np.array(["y"])), {}),
        (cells(("y", "x"), (), ("y",)), {}),
        (cells({"y", "x"}, set(), {"y"}), {}),
        (rows([1, 1, 0], [0, 0, 0], [0, 1, 0]), XYZ),
        (rows([True, True], [False, False], [False, True]), {"labels": ("x", "y")}),
        (cells(*np.array([[1.0, 1, 0], [0, 0, 0], [0, 1, 0]])), XYZ),
        (cells("1,1,0", "0 0 0", "0|1|0"), XYZ),
        (rows([1, 0], [], [1]), XYZ),
        (cells((1, 1, 0), (0, 0, 0), (0, 1, 0)), XYZ),
        (rows(["x", "y"], [], ["y", -1]), {"missing_labels": ("-1",)}),
        (rows({"x": 1.0, "y": 1.0}, {"x": 0.0, "y": 0.0}, {"x": False, "y": True}), {}),
        (cells({"x": 1, "y": 1}, {}, {"y": True}), {}),
        (cells("y#x", "", "y"), {"label_separator": "#"}),
        (cells("y  x", "", "y"), {"label_separator": "space"}),
        ({"a.jsonl": jsonl({"text": "a", "labels": ["x", "y"]}, {"text": "b"}, {"text": "c", "labels": ["y"]})}, {}),
        ({"a.txt": "__label__y __label__x one\nnone\nthree __label__y\n"}, {}),
    ],
)
def test_forms_of_a_set_of_labels(tmp_path, files, keys):
    assert read(declared(tmp_path, files, kind="multilabel", **keys)) == [["x", "y"], [], ["y"]]


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        (rows([0, 1, 0]), {}, "a row of flags. Set labels"),
        (rows([True, False]), {}, "a row of flags. Set labels"),
        (rows([0, 1, 0, 0]), XYZ, "a row of 4 flags, and labels has 3"),
        (rows([1]), {"labels": ("x", "y")}, "'1' is not one of the task's labels"),
        (rows({"x": 0.7}), {}, "'x' has the value 0.7"),
        (rows([3]), XYZ, "count from 0 to 2"),
    ],
)
def test_doubtful_flags_are_refused(tmp_path, files, keys, message):
    with pytest.raises(DataError, match=rf"a.jsonl:1: .*{message}"):
        read(declared(tmp_path, files, kind="multilabel", **keys))


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        (rows(["y"], ["x"]), {}),
        (cells(["y"], ["x"]), {}),
        (rows(1, 0), XYZ),
        (rows([0, 1, 0], [1, 0, 0]), XYZ),
        (rows({"x": 0, "y": 1}, {"x": 1, "y": 0}), {}),
        ({"a.train": "__label__y one\n__label__x two\n"}, {}),
        ({"a.csv": 'text,"Mood, overall"\none,y\ntwo,x\n'}, {"label": "Mood, overall"}),
    ],
)
def test_forms_of_one_label(tmp_path, files, keys):
    assert read(declared(tmp_path, files, kind="classification", **keys)) == ["y", "x"]


def test_where_a_comma_separates_columns_the_message_says_how_to_name_one(tmp_path):
    files = {"a.csv": 'text,"Topics, all",x,y\none,x|y,1,0\ntwo,y,0,1\n'}
    assert read(declared(tmp_path, files, kind="multilabel", label="x, y")) == [["x"], ["y"]]
    assert read(declared(tmp_path, files, kind="multilabel", label=("Topics, all",))) == [["x", "y"], ["y"]]
    with pytest.raises(DataError, match=r'write \["Topics, all"\]'):
        declared(tmp_path, files, kind="multilabel", label="Topics, all")


@pytest.mark.parametrize(
    ("kind", "given", "kept"),
    [
        ("classification", ["x", -1, "NaN", "", None, -1.0, "y"], ["x", "y"]),
        ("regression", [0.5, -1, "nan", "", None, "-1.0", 2], [0.5, 2]),
        ("multiple_choice", [0, -1, "nan", "", None, -1.0, 1], [0, 1]),
        ("multilabel", [["x"], -1, "nan", [-1, -1], None, [-1], "y"], [["x"], ["y"]]),
        ("tagging", [["x"], [-1], "nan", "", None, -1, ["y"]], [["x"], ["y"]]),
    ],
)
def test_rows_with_missing_labels_are_left_out_and_keep_the_others_ids(tmp_path, kind, given, kept):
    files = {
        "a.jsonl": jsonl(
            *({"text": ["w"] if kind == "tagging" else "w", "choices": ["a", "b"], "label": x} for x in given)
        )
    }
    task = declared(tmp_path, files, kind=kind, missing_labels=("-1", "nan"), test="a.jsonl")
    assert (read(task), read(task, "idx", "train")) == (kept, [0, 6])
    assert read(task, split="test") == [kept[0], *[None] * 5, kept[1]]


def test_a_blank_is_no_labels_unless_it_is_listed_as_missing(tmp_path):
    files = cells("x", "", "y")
    assert read(declared(tmp_path, files, kind="multilabel", missing_labels=("?",))) == [["x"], [], ["y"]]
    assert read(declared(tmp_path, files, kind="multilabel", missing_labels=("",))) == [["x"], ["y"]]


def test_skip_bad_rows_still_skips_a_row_without_its_labels(tmp_path):
    task = declared(tmp_path, rows(["x"], None, ["y"]), options(skip_bad_rows=True), kind="multilabel")
    assert read(task, split="train") == [["x"], ["y"]]


@pytest.mark.parametrize(
    ("kind", "given"),
    [("classification", ["x", "y", None]), ("regression", [1, 2, "n/a"]), ("multiple_choice", [0, 1, -1])],
)
def test_the_error_for_a_missing_label_names_the_key(tmp_path, kind, given):
    files = {"a.jsonl": jsonl(*({"text": "w", "choices": ["a", "b"], "label": label} for label in given))}
    with pytest.raises(DataError, match=r"a.jsonl:3: .*missing_labels"):
        read(declared(tmp_path, files, kind=kind))


@pytest.mark.parametrize(
    ("kind", "trained", "tested", "expected"),
    [
        ("classification", [0, 1], [-1, -1], [None, None]),
        ("classification", [0, 1], [1, "nan"], ["1", None]),
        ("classification", [-1, 1], [-1, -1], ["-1", "-1"]),
        ("regression", [0, 1], [-1.0, -1.0], [None, None]),
        ("regression", [0, 1], [-1.0, 1.0], [-1, 1]),
        ("multiple_choice", [0, 1], [-1, -1], [None, None]),
    ],
)
def test_minus_one_in_a_test_file_is_no_label_unless_it_can_be_one(tmp_path, kind, trained, tested, expected):
    files = {
        name: jsonl(*({"text": "w", "choices": ["a", "b"], "label": label} for label in labels))
        for name, labels in (("a.jsonl", trained), ("b.jsonl", tested))
    }
    assert read(declared(tmp_path, files, kind=kind, test="b.jsonl"), split="test") == expected


def test_the_positive_label_must_be_a_label(tmp_path):
    with pytest.raises(ConfigError, match=r"positive_label: there is no label 'spma'. Did you mean 'spam'"):
        declared(tmp_path, rows("spam", "ok"), kind="classification", positive_label="spma").check_metrics()


def test_control_characters_in_labels_are_spelled_out(tmp_path):
    files = rows("\x1b[2Jx", "y\u202e") | {"b.jsonl": jsonl({"text": "t", "label": "other"})}
    with pytest.raises(DataError) as caught:
        read(declared(tmp_path, files, kind="classification", val="b.jsonl"))
    assert str(caught.value).isprintable() and r"\x1b[2Jx, y\u202e" in str(caught.value)


@pytest.mark.parametrize(
    ("context", "answer", "start", "span"),
    [("to new  haven", "new haven", 3, [3, 13]), ("a b, a\nb", "a b", 5, [5, 8]), ("x a b", "a  b", 0, [2, 5])],
)
def test_an_answer_is_found_whatever_its_spaces(tmp_path, context, answer, start, span):
    row = {"context": context, "question": "q", "answers": {"text": [answer], "answer_start": [start]}}
    assert read(declared(tmp_path, {"a.jsonl": jsonl(row)}, kind="extractive_qa"), "spans", "train") == [[span]]


def test_answers_in_a_cell(tmp_path):
    answers = {"text": np.array(["[1]"], object), "answer_start": np.array([4], np.int32)}
    files = {"a.tsv": f"context\tquestion\tanswers\n[1] [1]\tq\t{answers}\n[1] [1]\tq\t[1]\n"}
    assert read(declared(tmp_path, files, kind="extractive_qa"), "spans") == [[[4, 7]], [[0, 3]]]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_questions_under_their_passage(tmp_path, name):
    questions = [{"id": f"q{n}", "question": "q", "answers": [{"text": word}]} for n, word in enumerate("ab")]
    files = {name: jsonl({"id": "passage", "context": "a b", "qas": questions}, {"context": "b", "qas": questions[1:]})}
    task = declared(tmp_path, files, kind="extractive_qa", id="id")
    assert (read(task, "idx"), read(task, "spans")) == (["q0", "q1", "q1"], [[[0, 1]], [[2, 3]], [[0, 1]]])
