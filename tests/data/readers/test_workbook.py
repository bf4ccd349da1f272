import datetime

import openpyxl
import pytest

from nlpmt.data.readers import Dialect, read_records
from nlpmt.errors import DataError

WANTED = Dialect(columns=("text", "label"))
TABLE = [["text", "label"], ["fine", 1], ["poor", 0]]


@pytest.fixture
def book(tmp_path):
    def book(hidden=(), **sheets):
        workbook = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return book


def test_cells_read_as_the_sheet_shows_them(book):
    rows = [["two\nlines", 1.25], [1990, 1.234], [datetime.date(2024, 3, 1), 1250], ["007", "2,5"]]
    path = book(data=[[], [None, "Export"], [], [None, "text", "label"], *([None, *row] for row in rows), []])
    found = [(record.where, record.text(1), record.number("label")) for record in read_records(path, WANTED)]
    values = [("two\nlines", 1.25), ("1990", 1.234), ("2024-03-01", 1250), ("007", 2.5)]
    assert found == [(f"{path}:{row}", *pair) for row, pair in enumerate(values, 5)]


def test_the_sheet_with_the_columns_is_read(book):
    path = book(notes=[["about this file"]], old=TABLE[:2], data=TABLE, hidden=["old"])
    assert [record.text("label") for record in read_records(path, WANTED)] == ["1", "0"]


def test_of_several_such_sheets_one_must_be_named(book):
    path = book(train=TABLE, dev=TABLE[:2])
    with pytest.raises(DataError, match=r"'train', 'dev'. Name one with sheet"):
        read_records(path, WANTED)
    assert len(list(read_records(path, Dialect(sheet="dev")))) == 1
    with pytest.raises(DataError, match="Did you mean 'train'"):
        read_records(path, Dialect(sheet="trian"))


def test_an_empty_or_damaged_workbook_is_an_error(book):
    with pytest.raises(DataError, match="no rows"):
        list(read_records(book(data=TABLE[:1]), WANTED))
    path = book(data=TABLE)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(DataError, match="cannot be read as a workbook"):
        read_records(path, WANTED)
