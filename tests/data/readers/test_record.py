import json

import pytest

from nlpmt.data.readers import Dialect, read_records
from nlpmt.errors import BadRow, DataError


@pytest.fixture
def column(write):
    def column(*values, separator="\t", **dialect):
        text = "".join(f"row{separator}{value}\n" for value in ("x", *values))
        return list(read_records(write("t.tsv", text), Dialect(columns=("x",), **dialect)))

    return column


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("3", 3),
        (" +2.50 ", 2.5),
        ("-.5", -0.5),
        ("2,5", 2.5),
        ("0,125", 0.125),
        ("1,5E+02", 150),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1\xa0234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("1,234,567", 1234567),
        ("\u22124", -4),
        ("(4.5)", -4.5),
        ("4.5-", -4.5),
        ("１２", 12),
        ("50%", 0.5),
        ("3.800", 3.8),
    ],
)
def test_spellings_of_numbers(column, text, number):
    assert column(text)[0].number("x") == number


@pytest.mark.parametrize("text", ["", "nan", "inf", "1e999", "n/a", "1_0", "1,2,3", "-", ".", "--1", "#DIV/0!", "4 kg"])
def test_what_is_not_a_number(column, text):
    with pytest.raises(BadRow, match=r"t\.tsv:2: column 'x'"):
        column(text)[0].number("x")


@pytest.mark.parametrize(
    ("values", "dialect", "number"),
    [
        (["1,234", "7", "0,5"], {}, 1.234),
        (["1,234", "7", "0.5"], {}, 1234),
        (["1.234", "7,5", "0,5"], {}, 1234),
        (["1,234"], {"decimal": ","}, 1.234),
        (["1,234"], {"decimal": "."}, 1234),
        (["1.234"], {"decimal": ","}, 1234),
    ],
)
def test_ambiguous_numbers_are_settled(column, values, dialect, number):
    assert column(*values, **dialect)[0].number("x") == number


@pytest.mark.parametrize(
    ("values", "separator"), [(["1,234", "7"], "\t"), (["1,234", "0,5", "0.5"], "\t"), (["1.234"], ";")]
)
def test_ambiguous_numbers_are_otherwise_refused(column, values, separator):
    with pytest.raises(DataError, match=r"t\.tsv:2: .*may mean 1.234 or 1234.*decimal = ") as caught:
        column(*values, separator=separator)[0].number("x")
    assert not isinstance(caught.value, BadRow)


def test_a_number_must_follow_the_given_decimal_mark(column):
    with pytest.raises(BadRow, match="decimal"):
        column("2.5", decimal=",")[0].number("x")


def test_integers(column):
    *whole, fraction = column("7", "-3", "2.0", "9007199254740993", "2.5")
    assert [record.integer("x") for record in whole] == [7, -3, 2, 9007199254740993]
    with pytest.raises(BadRow, match="whole number"):
        fraction.integer("x")


def test_lists_in_cells(column):
    words, objects, plain, broken = column('["a", "b"]', '[{"n": 1}]', "a b", "['a'")
    assert words.items("x") == ["a", "b"]
    assert [(child.integer("n"), child.where) for child in objects.children("x")] == [(1, objects.where)]
    for read in (plain.items, broken.items, words.children):
        with pytest.raises(BadRow, match="a list"):
            read("x")


def test_json_values(write):
    row = {"n": 3, "yes": True, "none": None, "nan": float("nan"), "big": 10**400, "a.b": "dotted"}
    row["passage"] = {"Text": "inner", "spans": [{"start": "4"}]}
    (record,) = read_records(write("t.jsonl", json.dumps(row)))
    assert [record.text(key) for key in ("n", "yes", "a.b", "passage.text")] == ["3", "true", "dotted", "inner"]
    assert record.integer("passage.spans.0.start") == 4
    assert record.children("passage")[0].text("Text") == "inner"
    assert not any(record.has(key) for key in ("none", "nan", "absent", "passage.absent", "n.deeper"))
    for key in ("none", "nan", "passage", "absent"):
        with pytest.raises(BadRow, match=key):
            record.text(key)
    for key in ("none", "nan", "yes", "big", "passage"):
        with pytest.raises(BadRow, match=key):
            record.number(key)


@pytest.mark.parametrize(
    "values", [["1.250", "4,5"], ["1.250", "3.800", "4,5"], ["1,250", "3,800", "4.5"], ["1.250"] * 2000 + ["4,5"] * 9]
)
def test_a_few_cells_never_multiply_the_others(column, values):
    with pytest.raises(DataError, match=rf"t\.tsv:2: .*t\.tsv:{values.index(values[-1]) + 2} has '4.5'.*decimal = "):
        column(*values)[0].number("x")


def test_a_cell_with_both_marks_settles_its_column(column):
    assert column("1.250", "3.800", "1.234,5")[0].number("x") == 1250


def test_an_object_in_a_cell(column):
    [record] = column("{'text': ['a'], 'n': 2}")
    assert (record.items("x.text"), record.children("x")[0].integer("n")) == (["a"], 2)
