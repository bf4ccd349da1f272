"""Reads fastText's training files, in which a line is a text with words such as `__label__spam`."""

import re
from collections.abc import Iterator
from pathlib import Path

from nlpmt.data.readers.columns import Header
from nlpmt.data.readers.dialect import Dialect
from nlpmt.data.readers.record import FileInfo, Malformed, Record, Row
from nlpmt.data.readers.source import first_bytes, open_source

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def is_fasttext(path: Path, dialect: Dialect) -> bool:
    """A caller that asks for no label, or describes a table, gets the lines as they are."""
    if dialect.separator or dialect.header or not {"label", "labels"}.intersection(dialect.columns):
        return False
    return bool(_LABEL.search(first_bytes(path).decode("utf-8-sig", "replace").lstrip().partition("\n")[0]))


def read_fasttext(path: Path, dialect: Dialect) -> Iterator[Record]:
    """One record for each line, with `text` and the list `labels`. `label` is the same, but a lone one is text."""
    source, origin = open_source(path, dialect.encoding), FileInfo(path, dialect.decimal)
    header = Header(str(path), ["text", "label", "labels"], 3)
    for number, line in source.nonblank_lines():
        if problem := source.decoding_problem(line):
            yield Malformed(origin, number, problem)
        else:
            labels = _LABEL.findall(line)
            label = labels if labels[1:] else next(iter(labels), None)
            yield Row(origin, number, header, [_LABEL.sub("", line).strip(), label, labels])
