"""Chooses a file's reader by its extension or, for a tagged corpus, by its content."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from nlpmt.data.readers import workbook
from nlpmt.data.readers.columns import fold
from nlpmt.data.readers.conll import read_conll, read_conllu
from nlpmt.data.readers.dialect import DETECT, Dialect
from nlpmt.data.readers.fasttext import is_fasttext, read_fasttext
from nlpmt.data.readers.jsonfiles import read_json, read_jsonl
from nlpmt.data.readers.parquet import read_parquet
from nlpmt.data.readers.record import Record
from nlpmt.data.readers.source import first_bytes, open_source
from nlpmt.data.readers.table import read_table, read_text_or_table
from nlpmt.errors import DataError

_READERS: dict[str, Callable[[Path, Dialect], Iterator[Record]]] = {
    ".csv": read_table,
    ".tsv": read_table,
    ".tab": read_table,
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".json": read_json,
    ".parquet": read_parquet,
    ".conll": read_conll,
    ".iob": read_conll,
    ".bio": read_conll,
    ".conllu": read_conllu,
    ".txt": read_text_or_table,
    **dict.fromkeys(workbook.EXTENSIONS, workbook.read_workbook),
}
_AMBIGUOUS = (".tsv", ".tab", ".txt")  # tagged corpora use these extensions too
_SAMPLE_LINES = 2000
_CONLLU_WIDTH = 10


def extension(path: Path | str) -> str:
    """A file's last suffix other than `.gz`, in lower case."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def read_records(path: Path, dialect: Dialect = DETECT) -> Iterator[Record]:
    """The records of a file in any supported format, gzipped or not, one at a time.

    The extension chooses the format, and whatever `dialect` leaves open is detected. A file that cannot be read raises
    a `UserError`. A malformed row is still a record, which raises one when it is asked for a column.
    """
    if extension(path) not in _READERS.keys() - {".txt"} and is_fasttext(path, dialect):
        return read_fasttext(path, dialect)
    if read := _READERS.get(extension(path)):
        return read(path, dialect)
    first_bytes(path)  # raises a better message for a missing file, a folder or a workbook
    raise DataError(
        f"{path}: the extension does not say which format this is. "
        f"Rename the file to end in one of {', '.join(_READERS)}, with .gz after it if it is gzipped."
    )


def read_tagged(path: Path, dialect: Dialect) -> Iterator[Record]:
    """Like `read_records`, but recognises CoNLL and CoNLL-U under names such as `train.txt` and `eng.testa`."""
    if extension(path) in _READERS.keys() - _AMBIGUOUS or dialect.header:
        return read_records(path, dialect)
    with open_source(path, dialect.encoding).open() as file:
        lines = "".join(islice(file, _SAMPLE_LINES)).strip().splitlines()
    rows = [line.strip().split("\t" if "\t" in line else None) for line in lines if line.strip()]
    if len(rows) == len(lines):
        return read_records(path, dialect)
    tokens = [row for row in rows if not row[0].startswith("#")]
    if tokens and tokens[0][0].startswith("1") and all(len(row) == _CONLLU_WIDTH for row in tokens[:3]):
        return read_conllu(path, dialect)
    wanted = {fold(column) for column in dialect.columns if isinstance(column, str)}
    has_header = len(wanted.intersection(map(fold, rows[0]))) > 1
    widths = Counter(len(row) for row in tokens if " " not in row[0] and not row[0].startswith('["'))
    regular = max(widths.values(), default=0) > 0.9 * len(tokens)
    return (read_conll if regular and not has_header else read_records)(path, dialect)
