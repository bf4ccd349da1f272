"""`predict --output` as CSV, TSV and Parquet."""

import csv
import datetime
import gzip
import json
import os
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nlpmt
from nlpmt import cli
from nlpmt.inference import files, table
from nlpmt.inference.rows import TaskRows
from nlpmt.inference.streams import opened
from nlpmt.tasks.preparation import adopt
from nlpmt.training import evaluation
from tests import support
from tests.benchmarks.built_in import BUILT_IN, write_all_samples
from tests.inference.runs import KINDS, write_jsonl


@pytest.fixture
def written(run, command, tmp_path):
    """Predicts for some files. Returns a Parquet file's table, or a text file's rows as lists, the header first."""

    def call(task, *files, to="out.csv", flags=(), **options):
        inputs = [word for file in files for word in ("--input", file)]
        command("predict", run.folder, "--task", task, *inputs, "--output", tmp_path / to, *flags, **options)
        if to.endswith("parquet"):
            return pq.read_table(tmp_path / to)
        with (gzip.open if to.endswith(".gz") else open)(tmp_path / to, "rt", encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file, delimiter="\t" if ".tsv" in to.lower() else ","))

    return call


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def as_dicts(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def best(line):
    return {"confidence": max(line["probabilities"].values())}


ADDED = {
    "moods": best,
    "guest": best,
    "first": best,
    "twins": lambda line: {},
    "pets": lambda line: {"confidence": [share for share in line["probabilities"].values() if share > 0.5]},
    "pick": lambda line: best(line) | {"choice": line["choice"]},
    "words": lambda line: {"confidence": line["confidence"]},
    "answers": lambda line: {"confidence": line["confidence"], "span": line["span"]},
    "lm": lambda line: {"masked_tokens": line["masked_tokens"]},
}


@pytest.mark.parametrize("task", KINDS)
def test_every_kind_adds_its_cells_to_the_rows(run, written, task):
    given = support.read_lines(run.file())
    added = [{"prediction": line["prediction"]} | ADDED[task](line) for line in run.lines(task)]
    expected = [row | own for row, own in zip(given, added, strict=True)]
    found = written(task, run.file(), to="out.parquet")
    assert found.to_pylist() == expected and found.column_names == list(expected[0])
    for row, values in zip(as_dicts(written(task, run.file())), expected, strict=True):
        decoded = {
            key: cell if isinstance(values[key], str) else json.loads(cell or "null") for key, cell in row.items()
        }
        assert decoded == values


@pytest.mark.parametrize("to", ["out.csv", "OUT.TSV", "out.csv.gz"])
def test_cells_come_back_as_they_were(written, predict, run, tmp_path, to):
    notes = ["007", "1.50", "", " a ", 'a "b", c', "a\tb", "a\nb", "a\rb", "naïve 日本", "NA", "-1.5", "+3", "-1,5%"]
    rows = [
        ["", "note", "body", "note"],
        *([str(at), note, "good " * at + "film", "x"] for at, note in enumerate(notes)),
    ]
    file = write_csv(tmp_path / "new.csv", rows)
    found, lines = written("moods", file, to=to), predict(run.folder, "--task", "moods", "--input", file)
    assert [row[:4] for row in found] == rows and found[0][4:] == ["prediction", "confidence"]
    frame = pd.read_csv(tmp_path / to, sep="\t" if "TSV" in to else ",")
    assert list(frame["prediction"]) == [line["prediction"] for line in lines]
    assert list(frame["confidence"]) == pytest.approx([best(line)["confidence"] for line in lines], abs=1e-15)
    assert to.endswith(".gz") or (tmp_path / to).read_bytes().startswith(b"\xef\xbb\xbf")


def test_formulas_are_escaped_in_text_files_alone(written, tmp_path):
    formulas = ["=1+1", "+a", "-1+1", "@a", "\t=1"]
    file = write_csv(tmp_path / "new.csv", [["body", "=x"], *([text, text] for text in formulas)])
    assert [row[:2] for row in written("moods", file)] == [["body", "'=x"], *([f"'{text}"] * 2 for text in formulas)]
    assert written("moods", file, to="out.parquet")["=x"].to_pylist() == formulas


def test_added_columns_give_way_to_those_of_the_input(written, tmp_path):
    file = write_csv(tmp_path / "new.csv", [["body", "Prediction", "a", "a"], ["good", "mine", "1", "2"]])
    header, row = written("moods", file, to="once.csv")
    assert header == ["body", "Prediction", "a", "a", "moods_prediction", "moods_confidence"] and row[1] == "mine"
    again = written("moods", tmp_path / "once.csv", to="out.parquet")
    assert again.column_names == [*header[:3], "a_2", *header[4:], "moods_prediction_2", "moods_confidence_2"]


def test_a_workbook_keeps_its_numbers(written, tmp_path):
    book = openpyxl.Workbook()
    for row in (["body", "n", "code"], ["good", -1.5, "007"], ["bad", None, "-"], ["fine", 2, "1"]):
        book.active.append(row)
    book.save(file := tmp_path / "new.xlsx")
    assert [row[1:3] for row in written("moods", file)[1:]] == [["-1.5", "007"], ["", "'-"], ["2", "1"]]
    found = written("moods", file, to="out.parquet").to_pydict()
    assert (found["n"], found["code"]) == ([-1.5, None, 2], ["007", "-", "1"])


def test_keys_and_types_that_come_late(written, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "ROWS_AT_ONCE", 2)
    first = {"body": "good", "n": 1, "id": 2**60 + 1, "flag": True, "same": {"a": []}, "other": {"a": 1}, "huge": 2**64}
    last = {"late": "x", "body": "bad", "n": 0.5, "id": 0.5, "flag": 1, "same": {"a": ["b"]}, "other": {"b": 1}}
    file = write_jsonl(tmp_path / "new.jsonl", [first, {"body": "a"}, last])
    found = written("moods", file, to="out.parquet").drop_columns(["prediction", "confidence"])
    assert found.to_pydict() == {
        "body": ["good", "a", "bad"],
        "n": [1, None, 0.5],
        "id": [str(2**60 + 1), None, "0.5"],
        "flag": ["true", None, "1"],
        "same": [{"a": []}, None, {"a": ["b"]}],
        "other": ['{"a": 1}', None, '{"b": 1}'],
        "huge": [str(2**64), None, None],
        "late": [None, None, "x"],
    }
    assert written("moods", file)[0] == [*first, "late", "prediction", "confidence"]


def test_parquet_keeps_its_types_and_metadata(written, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "ROWS_AT_ONCE", 2)
    features = {"label": {"_type": "ClassLabel", "names": ["neg", "pos"]}}
    columns = {
        "body": pa.array(["good", "bad", "fine"], pa.string_view()),
        "label": pa.array([1, 0, -1], pa.int8()),
        "at": pa.array([1, None, 3], pa.timestamp("ns", "UTC")),
        "day": [datetime.date(2024, 1, 2)] * 3,
        "price": [Decimal("-1.50")] * 3,
        "share": pa.array([-0.1] * 3, pa.float32()),
        "city": pa.array(["b", "a", "b"]).dictionary_encode(),
        "nested": [[{"a": 1}], [], None],
    }
    file = tmp_path / "new.parquet"
    pq.write_table(pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}), file)
    given, found = pq.read_table(file), written("moods", file, file, to="out.parquet")
    assert found.select(list(columns)).to_pylist() == given.to_pylist() * 2
    assert found.schema.types[:-2] == given.schema.types and found.schema.metadata == given.schema.metadata
    texts = ["good", "1", "1970-01-01 00:00:00.000000001Z", "2024-01-02", "-1.50", "-0.1", "b", '[{"a": 1}]']
    assert written("moods", file)[1][:-2] == texts
    mixed = written("moods", file, "-", to="out.parquet", stdin=b"body,share\ngood,none\n").to_pydict()
    assert mixed["share"] == ["-0.1"] * 3 + ["none"] and mixed["label"] == [1, 0, -1, None]


@pytest.mark.parametrize("name", ["new.conll", "new.conllu", "new.csv", "blanks.csv"])
def test_a_token_on_each_line_gets_its_own_tag(run, written, predict, tmp_path, name):
    sentences = [["a", "good", "film"], ["bad"], ["the", "dog"]]
    line, head, end = {
        "new.conll": ("{word} O\n", "", "\n"),
        "new.conllu": ("{at}\t{word}" + "\t_" * 8 + "\n", "", "\n"),
        "new.csv": ("{number},{word},{word}!\n", "sentence_id,words,note\n", ""),
        "blanks.csv": ("{word},{word}!\n", "words,note\n", "\n"),
    }[name]
    blocks = (
        "".join(line.format(number=number, at=at, word=word) for at, word in enumerate(words, 1)) + end
        for number, words in enumerate(sentences, 1)
    )
    (file := tmp_path / name).write_text(head + "".join(blocks))
    flags = ["-o", "tasks.words.text = words"]
    rows = written("words", file, to="out.parquet", flags=flags).to_pydict()
    lines = predict(run.folder, "--task", "words", "--input", file, *flags)
    assert rows.get("words", rows.get("form")) == ["a", "good", "film", "bad", "the", "dog"]
    assert list(map(int, rows["sentence_id"])) == [1, 1, 1, 2, 3, 3]
    for key in ("prediction", "confidence"):
        assert rows[key] == [value for own in lines for value in own[key]]


@pytest.mark.parametrize("wrapped", [False, True])
def test_each_question_about_a_passage_gets_a_row(run, written, predict, tmp_path, wrapped):
    passages = [
        {"context": "a good film", "qas": [{"question": "good ?"}, {"question": "film ?"}]},
        {"context": "the bad dog", "qas": [{"question": "dog ?"}]},
    ]
    file = write_jsonl(
        tmp_path / "new.json", [{"data": [{"title": "t", "paragraphs": passages}]}] if wrapped else passages
    )
    flags = ["-o", "tasks.answers.text = context"]
    rows = as_dicts(written("answers", file, flags=flags))
    lines = predict(run.folder, "--task", "answers", "--input", file, *flags)
    assert len(rows) == 3 and "qas" not in rows[0]
    for row, line in zip(rows, lines, strict=True):
        assert (row["context"], row["question"], row["prediction"]) == (
            line["text"],
            line["text_b"],
            line["prediction"],
        )
        assert float(row["confidence"]) == line["confidence"]


def test_parquet_rows_are_repeated_and_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "ROWS_AT_ONCE", 3)
    pq.write_table(pa.table({"n": range(20)}), tmp_path / "rows.parquet")
    stored = table._StoredRows(tmp_path / "rows.parquet")
    for rows in ([1, 1, 2, 3, 4], [4, 13, 14, 15, 19]):
        assert stored.take(rows)["n"].to_pylist() == rows


def test_a_late_mistake_leaves_the_old_file(run, command, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "SORTED_BATCHES", 1)
    file = write_csv(tmp_path / "new.csv", [["body"], *[["good"]] * 9, ["a", "b"]])
    (out := tmp_path / "out.csv").write_text("old")
    assert "new.csv:11" in command(
        "predict", run.folder, "--task", "moods", "--input", file, "--output", out, fails=True
    )
    assert out.read_text() == "old" and sorted(os.listdir(tmp_path)) == ["new.csv", "out.csv"]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.jsonl.gz"])
def test_a_full_disk_gives_one_message_with_the_file(run, tmp_path, capsys, name):
    (out := tmp_path / name).symlink_to("/dev/full")
    assert (
        cli.main(["predict", str(run.folder), "--task", "moods", "--input", str(run.file()), "--output", str(out)]) == 1
    )
    said = capsys.readouterr().err
    assert said.count("Error") == 1 and f"Cannot write {out}: No space left" in said


def test_an_input_that_is_edited_meanwhile_is_not_joined(run, command, tmp_path, monkeypatch):
    file, store = write_csv(tmp_path / "new.csv", [["body"], ["good"], ["bad"]]), files._store
    monkeypatch.setattr(files, "_store", lambda *own: (store(*own), write_csv(file, [["body"], ["bad"], ["good!"]])))
    arguments = ("predict", run.folder, "--task", "moods", "--input", file, "--output", tmp_path / "out.csv")
    assert "new.csv changed while" in command(*arguments, fails=True) and os.listdir(tmp_path) == ["new.csv"]


# The join alone, with a stand-in for the model that predicts the example itself.


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_all_samples(tmp_path_factory.mktemp("samples"))


def joined(task, *paths):
    with opened(paths) as given:
        own = TaskRows(task, given.readings(task), given.scratch / "spool")
        with own.storing() as store:
            for example in own.examples():
                store(example, {"prediction": [example.text, example.text_b]})
        return [({name: cell for (name, _), cell in row.cells.items()}, row.added.get(task.name)) for row in own.rows()]


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_layout_has_a_row_for_each_example(data, name):
    task = BUILT_IN[name](data_dir=data)
    if task.wants_survey():
        adopt(task, task.survey(task.checked_examples("train")))
    paths = [data / file.path for file in task.files("val") if not file.path.endswith("wiki-sentences.tsv")]
    found = [added["prediction"] for _, added in joined(task, *paths) if added]
    assert found == [[example.text, example.text_b] for example in task.checked_examples("val")]


def test_headerless_columns_go_by_number(tmp_path):
    [(cells, _)] = joined(BUILT_IN["cola"](), support.write_tsv(tmp_path / "new.tsv", None, [["s", 1, "", "good"]]))
    assert cells == {"0": "s", "1": "1", "2": "", "3": "good"}


def test_a_row_that_is_no_example_stays_without_a_prediction(tmp_path):
    labels = ["-", "neutral", "-", "-", "entailment", "-"]
    rows = [{"sentence1": f"a{at}", "sentence2": "b", "gold_label": label} for at, label in enumerate(labels)]
    expected = [(row, None if row["gold_label"] == "-" else {"prediction": [row["sentence1"], "b"]}) for row in rows]
    assert joined(BUILT_IN["snli"](), write_jsonl(tmp_path / "dev.jsonl", rows)) == expected


def test_a_record_with_several_examples_says_which_each_row_is(data):
    task = BUILT_IN["multirc"](data_dir=data)
    expected = [
        (record, answer["idx"], [answer["text"]])
        for record in support.read_lines(data / "MultiRC/val.jsonl")
        for question in record["passage"]["questions"]
        for answer in question["answers"]
    ]
    found = joined(task, data / "MultiRC/val.jsonl")
    assert [(cells, added["example_idx"], added["example_choices"]) for cells, added in found] == expected


@pytest.mark.parametrize(("order", "keeps_columns"), [(list, True), (reversed, False), (lambda rows: rows[1:], False)])
def test_a_task_in_code_is_joined_only_where_its_examples_follow_the_rows(tmp_path, order, keeps_columns):
    class Own(nlpmt.ClassificationTask):
        name, labels = "own", ("x", "y")

        def examples(self, split):
            with (self.data_dir / f"{split}.csv").open() as file:
                yield from (nlpmt.Example(text=row["a"], label=row["b"]) for row in order(list(csv.DictReader(file))))

    rows = joined(Own(), write_csv(tmp_path / "new.csv", [["a", "b"], ["good", "x"], ["bad", "y"]]))
    assert rows and all(cells["a" if keeps_columns else "text"] == added["prediction"][0] for cells, added in rows)
