import gzip
import json

import pytest

from nlpmt.data.readers import Dialect, jsoncursor, read_records
from nlpmt.errors import BadRow, DataError

ROWS = [{"text": "a\u2028b 🙂", "score": 1.25e-7}, {"text": "NA", "score": -20}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", LINES),
        ("t.jsonl", "\ufeff" + LINES.replace("\n", "\r\n \r\n")),
        ("t.jsonl", json.dumps(ROWS, indent=2)),
        ("t.jsonl", "\n".join(json.dumps(row, indent=2) for row in ROWS)),
        ("t.jsonl.gz", gzip.compress(LINES.encode())),
        ("t.json", LINES),
        ("t.json", json.dumps(ROWS)),
        ("t.json", json.dumps(ROWS)[:-1] + ",\n]"),
        ("t.json", json.dumps({"version": 1.5, "data": ROWS})),
        ("t.json", json.dumps(dict(enumerate(ROWS)), indent=4)),
    ],
)
@pytest.mark.parametrize("chunk", [1, 1 << 18])
def test_layouts(write, monkeypatch, name, content, chunk):
    monkeypatch.setattr(jsoncursor, "_CHUNK", chunk)
    records = read_records(write(name, content))
    assert [{"text": record.text("text"), "score": record.number("score")} for record in records] == ROWS


def test_keys_become_ids_and_a_repeated_key_loses_no_record(write):
    records = read_records(write("t.json", '{"x": {"n": 1}, "x": {"n": 2}, "y": {"n": 3, "id": "own"}}'))
    assert [(record.text("id"), record.integer("n")) for record in records] == [("x", 1), ("x", 2), ("own", 3)]


@pytest.mark.parametrize("value", ["NaN", "-Infinity", "1e999", "0.1", str(2**70), '"a\tb"', '{"k": 1, "k": 2}'])
@pytest.mark.parametrize(("name", "layout"), [("t.json", "[{}]"), ("t.jsonl", "{}")])
def test_values_are_those_that_the_json_module_gives(write, name, layout, value):
    (record,) = read_records(write(name, layout.format(f'{{"v": {value}}}')))
    assert repr(record.value("v")) == repr(json.loads(value, strict=False))


def test_one_nested_record_is_not_taken_for_ids(write):
    (record,) = read_records(write("t.json", '{"passage": {"text": "a"}}'), Dialect(columns=("passage.text",)))
    assert record.text("passage.text") == "a"


def test_records_of_a_document_know_their_place(write):
    path = write("t.json", '[\n{"n": 1},\n\n{"n": 2}, {"n": 3}]')
    assert [record.where for record in read_records(path)] == [f"{path}:2", f"{path}:4", f"{path}:4 (record 3)"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "cut', "not valid JSON"),
        ('"words"', "expected an object"),
        ('{"text": "\\ud83d"}', "surrogate"),
        ('{"text": ' + "[" * 200 + "]" * 200 + "}", "nested deeper"),
        ('{"text": ' + "[" * 100_000, "nested deeper"),
        ('{"text": ' + "9" * 5000 + "}", "digits"),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_a_bad_line_does_not_end_the_file(write, name, line, cause):
    bad, *rest = read_records(write(name, f"{line}\n{LINES}"))
    with pytest.raises(BadRow, match=f"{name}:1: .*{cause}"):
        bad.has("text")
    assert [record.text("text") for record in rest] == [row["text"] for row in ROWS]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"a": 1},\n{"a": oops}\n]', ":3: not valid JSON"),
        ('[\n{"a": 1},\n{"a": 2}', ":3: .*at the end of the file"),
        ("[" * 100_000, "nested deeper"),
        ("[]", "no rows"),
    ],
    ids=range(4),
)
def test_broken_documents(write, content, message):
    with pytest.raises(DataError, match=message):
        list(read_records(write("t.json", content)))


def test_squad(write):
    answers = [{"text": "blue", "answer_start": 11}]
    questions = [
        {"id": "q1", "question": "Which colour?", "answers": answers},
        {"id": "q2", "question": "Which size?", "is_impossible": True},
        {"id": "q3", "question": "Half \ud83d?", "answers": answers},
    ]
    paragraphs = [{"context": "The sky is blue.", "qas": questions}, {"context": "No questions."}]
    path = write("t.json", json.dumps({"data": [{"title": "Sky", "paragraphs": paragraphs}], "version": "2"}))
    first, second, third, fourth = read_records(path)
    assert (first.text("id"), first.text("context"), first.items("answers")) == ("q1", "The sky is blue.", answers)
    assert (first.value("is_impossible"), second.value("is_impossible"), second.items("answers")) == (False, True, [])
    with pytest.raises(BadRow, match=r"question 'q3'.*surrogate"):
        third.text("question")
    with pytest.raises(BadRow, match=r"paragraph 2 of 'Sky'.*qas"):
        fourth.text("question")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("comment", ["# exported today", "// one\n// two", "/* note */"])
def test_a_comment_above_a_squad_file_is_called_one(write, comment, indent):
    article = {"title": "T", "paragraphs": [{"context": "c", "qas": [{"id": "1", "question": "q", "answers": []}]}]}
    path = write("t.json", f"\n{comment}\n{json.dumps({'data': [article]}, indent=indent)}\n")
    with pytest.raises(DataError, match=r"t\.json:2: this is a comment, and JSON allows none") as caught:
        list(read_records(path))
    assert not isinstance(caught.value, BadRow)


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_a_comment_among_json_lines_spoils_only_its_line(write, name):
    comment, *rest = read_records(write(name, f"# exported today\n{LINES}"))
    assert [record.text("text") for record in rest] == [row["text"] for row in ROWS]
    with pytest.raises(BadRow, match=":1: this is a comment"):
        comment.text("text")


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
@pytest.mark.parametrize("first", [{}, {"Unnamed: 0": {"7": 0, "2": 1}}])
def test_a_data_frame_saved_by_columns_says_how_to_save_it(write, name, first):
    path = write(name, json.dumps(first | {"Text": {"7": "a", "2": "b"}, "label": {"7": 0, "2": 1}}))
    with pytest.raises(DataError, match='orient="records"'):
        list(read_records(path, Dialect(columns=("text", "label"))))
