import gzip
import os
import tracemalloc
from collections import deque

import pytest

from nlpmt.data.readers import Dialect, limits, read_records
from nlpmt.errors import BadRow, DataError

EXTENSIONS = ["csv", "tsv", "jsonl", "json", "parquet", "conll", "conllu", "txt"]


def texts(path, **dialect):
    return [record.text("text") for record in read_records(path, Dialect(columns=("text", "label"), **dialect))]


def table(text):
    return f"text,label\n{text},1\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_encodings(write, encoding, mark):
    assert texts(write("t.csv", mark + table("naïve 猫 🙂"), encoding)) == ["naïve 猫 🙂"]


@pytest.mark.parametrize("text", ["déjà vu – c’est 5 €", "Größe „zwölf“", "¿Qué pasó mañana?", "não há ação"])
def test_western_text_in_windows_1252(write, text, caplog):
    assert texts(write("t.csv", table(text), "cp1252")) == [text]
    assert "Windows-1252" in caplog.text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "хорошая погода"),
        ("cp1253", "καλημέρα"),
        ("gbk", "今天天气很好"),
        ("shift_jis", "今日は晴れです"),
        ("cp949", "좋은 아침"),
        ("mac_roman", "café crème"),
    ],
)
def test_other_encodings_must_be_named(write, encoding, text):
    path = write("t.csv", table(text), encoding)
    with pytest.raises(DataError, match=r"t\.csv:2: .*encoding = "):
        texts(path)
    assert texts(path, encoding=encoding) == [text]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "да"),
        ("cp1250", "mały żółty pociąg"),
        ("cp1250", "dobrý večer příteli"),
        ("cp1254", "ışık yağmur"),
        ("cp850", "café crème"),
    ],
)
def test_a_file_that_passes_for_windows_1252_gets_a_warning_until_its_encoding_is_named(write, encoding, text, caplog):
    path = write("t.csv", table(text), encoding)
    assert texts(path, encoding=encoding) == [text] and not caplog.text
    texts(path)
    assert "t.csv is not UTF-8, and is read as Windows-1252" in caplog.text and "set encoding" in caplog.text


@pytest.mark.parametrize("text", ["é", "→★♥√≈", "©®™ ½µ²", "aЖ猫Ωé🙂", "\x1b\x00€\u200b", "Ã©", "coding: cp1252 é"])
def test_valid_utf8_is_read_as_utf8(write, text, caplog):
    assert texts(write("t.csv", table(text))) == [text]
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_detection_does_not_hold_a_large_file_in_memory(write, encoding):
    path = write("t.csv", table("a") + f"{'plain words ' * 80},0\n" * 40_000 + "un café,0\n", encoding)
    tracemalloc.start()
    try:
        (last,) = deque(read_records(path), maxlen=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert last.text("text") == "un café" and peak < path.stat().st_size / 3


def test_a_bad_byte_in_the_only_line_with_accents_is_refused(write):
    path = write("t.csv", b"text,label\nthe caf\xc3\xa9 was rather na\xc3ve about its prices,0\n")
    with pytest.raises(DataError, match=r"t\.csv:2: .*not valid UTF-8.*encoding = "):
        texts(path)


def test_a_byte_order_mark_overrides_the_key(write):
    assert texts(write("t.csv", table("café"), "utf-16"), encoding="cp1252") == ["café"]


def test_a_late_accent_decides_the_encoding(write):
    assert texts(write("t.csv", table("x" * 3_000_000) + "café,0\n", "cp1252"))[-1] == "café"


def test_a_bad_byte_in_utf8_spoils_one_row(write):
    first, bad, last = read_records(write("t.csv", table("café").encode() + b"caf\xc3,0\nend,1\n"))
    assert (first.text("text"), last.text("text")) == ("café", "end")
    with pytest.raises(BadRow, match=r"t\.csv:3: the byte 0xC3"):
        bad.text("text")


def test_gzip(write):
    packed = gzip.compress(table("café").encode("utf-16"))
    assert texts(write("t.csv.gz", packed)) == texts(write("t.csv", packed)) == ["café"]
    with pytest.raises(DataError, match="damaged gzip"):
        texts(write("t.csv.gz", packed[:-10]))


@pytest.mark.parametrize("extension", [*EXTENSIONS, "xlsx"])
def test_missing_files_and_folders(tmp_path, extension):
    path = tmp_path / f"t.{extension}"
    with pytest.raises(DataError, match="does not exist"):
        texts(path)
    path.mkdir()
    with pytest.raises(DataError, match="is a folder"):
        texts(path)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_empty_files(write, extension):
    with pytest.raises(DataError, match="is empty"):
        texts(write(f"t.{extension}", ""))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", b"PK\x03\x04rest", "Save the sheet as CSV"),
        ("t.csv", b"PK\x03\x04rest", "Save the sheet as CSV"),
        ("t.csv", bytes(range(256)) * 4, "binary data"),
        ("t.csv", b"text,label\n\n", "no rows"),
        ("t.data", b"text,label\na,1\n", r"Rename the file.*\.csv"),
    ],
)
def test_files_that_hold_no_table(write, name, content, message):
    with pytest.raises(DataError, match=message):
        texts(write(name, content))


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "t.csv")
    with pytest.raises(DataError, match="pipe"):
        texts(tmp_path / "t.csv")


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads every file")
def test_an_unreadable_file(write):
    path = write("t.csv", table("a"))
    path.chmod(0)
    with pytest.raises(DataError, match="permissions"):
        texts(path)


@pytest.mark.parametrize("extension", ["csv", "jsonl", "json", "conll", "txt"])
def test_the_limit_on_line_length(write, extension):
    with pytest.raises(DataError, match=r":2: .*limit of 16,000,000"):
        texts(write(f"t.{extension}", '[\n"' + "x" * (limits.LINE_LENGTH + 1)))


def test_the_limit_on_unpacked_size(write):
    with pytest.raises(DataError, match="unpacks to over 200 times"):
        texts(write("t.csv.gz", gzip.compress(b"a,1\n" * 250_000) * 1000))
