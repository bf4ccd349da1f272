import csv

import pytest

from nlpmt.data.readers import Dialect, read_records, read_table, read_text
from nlpmt.errors import BadRow, ConfigError, DataError


def cells(path, *columns, **dialect):
    """Each row's cells, or the message of a malformed row."""
    rows = []
    for record in read_records(path, Dialect(columns=columns, **dialect)):
        try:
            rows.append([record.text(column) for column in columns])
        except BadRow as error:
            rows.append(str(error).removeprefix(f"{path}:"))
    return rows


@pytest.mark.parametrize("quoting", [None, False])
def test_stray_quotes_merge_no_rows_and_a_short_row_is_named(write, quoting):
    rows = [['"Open quote', "NA"], ["plain", "null"], ['says "hi', "N/A"], ["last", ""]]
    text = "a\tb\n" + "".join(f"{a}\t{b}\n" for a, b in rows)
    assert cells(write("t.tsv", text), "a", "b", quoting=quoting) == rows

    *sound, short, after = cells(write("t.tsv", text + "short\nnext\trow\n"), "a", "b", quoting=quoting)
    assert sound == rows
    assert short.startswith("6: the row has 1 field, but the header has 2")
    assert after == ["next", "row"]


@pytest.mark.parametrize(
    "content",
    [
        "text,label\nfine day,1\nwet,0",
        "text;label\r\nfine day;1\r\nwet;0\r\n",
        "text|label\rfine day|1\rwet|0\r",
        "text\tlabel\nfine day\t1\nwet\t0\n",
        "\ufeffsep=:\ntext:label\nfine day:1\nwet:0\n",
        '"text","label"\n"fine day","1" \n"wet","0"\n',
        '"text"\t"label"\n"fine day"\t1\n"wet"\t0\n',
        'text, label\n"fine day", 1\nwet, "0"\n',
        " Text ,LABEL\nfine day,1\nwet,0\n",
        "Weather report,\n,\ntext,label\nfine day,1\nwet,0\n",
        "# Exported: today, at noon\n# label\ntext,label\nfine day,1\nwet,0\n",
        "\n\ntext,label\n\nfine day,1\n  \n,\nwet,0\n,\n,\n",
        "text,label,,\nfine day,1,,\nwet,0\n",
        "text,label\nfine day,1,\nwet,0,,\n",
        ",label,text\n0,1,fine day\n1,0,wet\n",
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.TSV", "t.txt"])
def test_ways_to_save_one_table(write, name, content):
    assert cells(write(name, content), "text", "label") == [["fine day", "1"], ["wet", "0"]]


@pytest.mark.parametrize("gap", ["", " "])
def test_a_space_after_each_separator_is_dropped_where_only_some_cells_are_quoted(write, gap):
    content = f'id, text, label\n1,{gap}"well,yes", a\n2, plain, b\n3,{gap}" two\nlines,""1,000""", a\n, last, b\n'
    texts = [["well,yes", "a"], ["plain", "b"], [' two\nlines,"1,000"', "a"], ["last", "b"]]
    assert cells(write("t.csv", content), "text", "label") == texts


@pytest.mark.parametrize("content", ["id,text\n1, a\n2,b\n", "id, text\n1, a\n2,b\n", '"id","text"\n1, a\n2,"b"\n'])
def test_a_leading_space_is_text_in_a_file_that_is_not_padded(write, content):
    assert cells(write("t.csv", content), "text") == [[" a"], ["b"]]


@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        ('"says ""hi"""\t1\nplain\t0\n', ['says "hi"', "plain"]),
        ('"two\nlines"\t1\n"a\ttab"\t0\n', ["two\nlines", "a\ttab"]),
        ('"well, yes"\t1\nno\t0\nmaybe\t0\n', ["well, yes", "no", "maybe"]),
        ('"well, yes"\t1\nno, never\t0\nmaybe\t0\n', ['"well, yes"', "no, never", "maybe"]),
        ('"Hello"\t1\nplain\t0\n', ['"Hello"', "plain"]),
        ('"opens\t1\nplain\t0\ncloses"\t1\n', ['"opens', "plain", 'closes"']),
        ('"Go," she said\t1\n"Hello"\t0\n', ['"Go," she said', '"Hello"']),
    ],
)
def test_tsv_quoting_is_detected(write, rows, texts):
    assert [text for text, _ in cells(write("t.tsv", f"text\tlabel\n{rows}"), "text", "label")] == texts


def test_a_quote_that_may_join_rows_of_a_quoted_tsv_is_reported(write):
    path = write("t.tsv", 'text\tlabel\n"a ""b"""\t1\n"c ""d"""\t1\n"opens\t1\ncloses"\t0\n')
    assert cells(path, "text")[-1].startswith("4: a quote joins 2 lines")
    assert cells(path, "text", quoting=True)[-1] == ["opens\t1\ncloses"]


def test_an_unclosed_quote_in_csv_spoils_only_its_line(write):
    bad, *rest = cells(write("t.csv", 'text,label\n"open,1\nplain,0\n"a, b",1\n"two\nlines",0\nx\n'), "text")
    assert bad.startswith("2: a quoted cell does not end")
    assert rest[:3] == [["plain"], ["a, b"], ["two\nlines"]]
    assert rest[3].startswith("7: ")


@pytest.fixture
def small_csv_limit():
    previous = csv.field_size_limit(50)
    yield 50
    csv.field_size_limit(previous)


def test_long_cells_are_read_and_the_csv_limit_is_restored_after_each_row(write, small_csv_limit):
    long = "word, " * 50_000
    records = read_records(write("t.csv", f'text,label\n"{long}",1\n"{long}",0\n"never closed,1\n'))
    assert next(records).text("text") == long and csv.field_size_limit() == small_csv_limit
    assert next(records).text("text") == long
    assert len(list(records)) == 1 and csv.field_size_limit() == small_csv_limit


def test_a_run_leaves_the_csv_limit_as_it_was(write, lab, small_csv_limit):
    path = write("t.csv", f'text,label\n"{"good, " * 20}",pos\nbad,neg\n')
    task = f'tasks.own {{ kind = classification, train = "{path}", val = "{path}" }}'
    results = lab.run(task, "pretrain_tasks = own, max_steps = 1")
    assert list(results["data"]) == ["own"] and csv.field_size_limit() == small_csv_limit


def test_endless_unclosed_quotes_are_refused(write):
    with pytest.raises(DataError, match="never closed"):
        cells(write("t.csv", "a,b\n" + 'x","y\n' * 20_000), "a")


@pytest.mark.parametrize("character", "\x00\x08\x0b\x0c\x1c\x85\xa0\u2028\u2029\ufeff")
@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_odd_characters_are_text(write, name, character):
    text = f"{character}a{character}b "
    separator = "," if name == "t.csv" else "\t"
    assert cells(write(name, f"text{separator}label\n{text}{separator}1\n"), "text") == [[text]]


def test_long_rows_need_extra_fields(write):
    path = write("t.tsv", "a\tb\n1\t2\t3\n4\t5\n")
    assert cells(path, "a", "b")[0].startswith("2: the row has 3 fields")
    assert cells(path, "a", "b", extra_fields=True) == [["1", "2"], ["4", "5"]]


@pytest.mark.parametrize("accessor", ["has", "value", "text", "number", "integer", "items", "children"])
def test_every_accessor_of_a_malformed_row_raises(write, accessor):
    (record,) = read_records(write("t.csv", "a,b\n1\n"), Dialect(columns=("a", "b")))
    with pytest.raises(BadRow, match=r"t\.csv:2: "):
        getattr(record, accessor)("a")


def test_a_repeated_header_and_a_totals_row_are_not_examples(write):
    rows = cells(write("t.csv", "text,score\nTotal,2\ntext,score\nb,3.5\nTotal,5.5\n"), "text")
    assert rows[0] == ["Total"]
    assert rows[1].startswith("3: the header is repeated")
    assert rows[3].startswith("5: this row sums up")
    assert cells(write("t.csv", "text,score\na,2\nb,3\nTotal,4\n"), "text")[-1] == ["Total"]


def test_a_missing_column_cannot_be_skipped(write):
    (record,) = read_records(write("t.csv", "text,label\na,1\n"))
    assert not record.has("lable")
    with pytest.raises(DataError, match=r"t\.csv:1: .*'text', 'label'. Did you mean 'label'\?") as caught:
        record.text("lable")
    assert not isinstance(caught.value, BadRow)


def test_a_cell_that_equals_a_wanted_name_is_not_a_header(write):
    with pytest.raises(DataError, match="no column 'text'"):
        cells(write("t.csv", "body,kind\nhello,image\nworld,text\nagain,text\n"), "text")


def test_exact_names_come_first_and_doubles_are_refused(write):
    path = write("t.csv", "Text,text,Review Body\na,b,c\n")
    assert cells(path, "text", "Text", "review_body") == [["b", "a", "c"]]
    with pytest.raises(DataError, match="both named"):
        cells(path, "TEXT")


@pytest.mark.parametrize(
    "content",
    [
        "text\tlabel\nfine\t1\nwet\t0\n",
        "fine\t1\nwet\t0\n",
        "fine;1\nwet;0\n",
        "Report\n\ntext,label\nfine,1\nwet,0\n",
    ],
)
def test_header_is_detected_for_numbered_columns(write, content):
    assert cells(write("t.csv", content), 0, 1) == [["fine", "1"], ["wet", "0"]]


def test_an_undecidable_header_is_refused(write):
    path = write("t.tsv", "cat\tchat\ndog\tchien\n")
    with pytest.raises(DataError, match=r"t\.tsv:1: .*header = 0"):
        cells(path, 0, 1)
    assert len(cells(path, 0, 1, header=False)) == 2
    assert len(cells(path, 0, 1, header=True)) == 1


def test_decimal_commas_do_not_pass_for_separators(write):
    assert cells(write("t.csv", "a;1,5\nb;2,5\n"), 0, 1) == [["a", "1,5"], ["b", "2,5"]]


def test_one_column_of_text_is_not_cut_at_its_commas(write):
    assert cells(write("t.tsv", "text\nwell, yes\nno, never\n"), "text") == [["well, yes"], ["no, never"]]
    assert cells(write("t.tsv", "well, yes\nno, never\n"), 0, header=False) == [["well, yes"], ["no, never"]]


def test_plain_text(write):
    path = write("t.txt", 'text, first\n\n "second"\tline \nthird\u2028line')
    lines = [["text, first"], [' "second"\tline '], ["third\u2028line"]]
    assert cells(path, "text") == cells(path, 0) == lines
    assert [record.where for record in read_text(path)] == [f"{path}:{line}" for line in (1, 3, 4)]


def test_readers_by_format_ignore_the_extension(write):
    (record,) = read_table(write("ccg.train", "Dogs bark\tN S\\NP\n"), Dialect(header=False, columns=(0, 1)))
    assert record.text(1) == "N S\\NP"


@pytest.mark.parametrize("setting", [{"separator": "::"}, {"decimal": ";"}, {"encoding": "hex"}, {"encoding": "x"}])
def test_impossible_dialects(setting):
    with pytest.raises(ConfigError, match=next(iter(setting))):
        Dialect(**setting)


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("".join(f"review {n},pos\n" for n in range(20)), "fine,pos\n"),
        ("first,neg\nsecond,neg\n\n", "fine,pos\n"),
        ("Export\n#1 film,pos\n", "fine,pos\n"),
        ("he said:,pos\n", "fine,pos\n"),
        ("first,3.5\n", "fine,4\npoor,1\n"),
    ],
)
def test_data_above_the_header_is_no_title(write, above, below):
    with pytest.raises(DataError, match=r"t\.csv:[12]: this row looks like data"):
        read_records(write("t.csv", f"{above}text,label\n{below}"), Dialect(columns=("text", "label")))


@pytest.mark.parametrize("title", ["Author,Lab", "Survey,2023", "no label yet,"])
def test_a_title_that_could_be_data_is_dropped_with_a_warning(write, caplog, title):
    path = write("t.csv", f"Rows:,2\n{title}\n\ntext,label\nfine,4\npoor,1\nnew,\n")
    assert len(list(read_records(path, Dialect(columns=("text", "label"))))) == 3
    assert "If line 2 is data" in caplog.text


def test_a_row_of_data_is_not_taken_for_the_header(write):
    with pytest.raises(DataError, match=r"t\.csv:2: this row looks like data"):
        read_records(write("t.csv", "text,\nfine,pos\ngood,pos\n"), Dialect(header=True, columns=(0, 1)))
