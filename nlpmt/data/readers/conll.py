"""Reads CoNLL and CoNLL-U files, which have a token on each line and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path

from nlpmt.data.readers import limits
from nlpmt.data.readers.columns import Header
from nlpmt.data.readers.dialect import DETECT, Dialect
from nlpmt.data.readers.record import FileInfo, Malformed, Record, Row
from nlpmt.data.readers.source import TextFile, nonempty, open_source
from nlpmt.errors import DataError

_Block = list[tuple[int, str]]  # the numbered lines of one sentence

_DOCSTART = ("-DOCSTART-",)
_CONLLU_COLUMNS = ("token_id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLLU_COMMENT = re.compile(r"#\s*(sent_id|text)\s*=\s*(.*)")
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
_SPACES = re.compile(" +")  # not str.split(), which would also cut at a no-break space


def read_conll(path: Path, dialect: Dialect = DETECT) -> Iterator[Record]:
    """One record for each sentence. Its columns are lists; `words` is the first and `tags` the last."""
    source = open_source(path, dialect.encoding)
    sample = islice((line for block in nonempty(path, _blocks(source, _DOCSTART)) for _, line in block), 1000)
    widths = Counter(len(_fields(line, dialect.separator)) for line in sample)
    width = max(widths, key=lambda width: (widths[width], width))
    header = Header(str(path), [], width, {"words": 0, "tags": width - 1} if width > 1 else {"words": 0})
    origin = FileInfo(path)
    return (_sentence(source, origin, header, block, dialect.separator) for block in _blocks(source, _DOCSTART))


def read_conllu(path: Path, dialect: Dialect = DETECT) -> Iterator[Record]:
    """One record for each sentence of a Universal Dependencies file, without multiword ranges and empty nodes."""
    source = open_source(path, dialect.encoding)
    header = Header(str(path), [*_CONLLU_COLUMNS, "sent_id", "text"], len(_CONLLU_COLUMNS), {"words": 1})
    origin = FileInfo(path)
    sentences = (block for block in _blocks(source) if not all(line.startswith("#") for _, line in block))
    for block in nonempty(path, sentences):
        yield _conllu_sentence(source, origin, header, block)


def _blocks(source: TextFile, breaks: tuple[str, ...] = ()) -> Iterator[_Block]:
    """The runs of lines between blank lines, and between lines that start with one of `breaks`."""
    with source.open() as file:
        lines = enumerate((line.rstrip(" \t\r\n") for line in file), 1)
        for is_break, run in groupby(lines, lambda numbered: not numbered[1] or numbered[1].startswith(breaks)):
            if is_break:
                continue
            block = list(islice(run, limits.SENTENCE_LENGTH + 1))
            if len(block) > limits.SENTENCE_LENGTH:
                raise DataError(
                    f"{source.path}:{block[0][0]}: the sentence is longer than the limit of "
                    f"{limits.SENTENCE_LENGTH:,} lines. Put a blank line after each sentence."
                )
            yield block


def _fields(line: str, separator: str | None) -> list[str]:
    if separator in (None, " ") and "\t" not in line:
        return _SPACES.split(line.lstrip(" "))
    return [field.strip(" ") for field in line.split(separator or "\t")]


def _sentence(source: TextFile, origin: FileInfo, header: Header, block: _Block, separator: str | None) -> Record:
    tokens = []
    for number, line in block:
        fields = _fields(line, separator)
        if problem := source.decoding_problem(line):
            return Malformed(origin, number, problem)
        if len(fields) != header.width:
            return Malformed(origin, number, _wrong_width(len(fields), f"most lines have {header.width}"))
        tokens.append(fields)
    return Row(origin, block[0][0], header, [list(column) for column in zip(*tokens, strict=True)])


def _conllu_sentence(source: TextFile, origin: FileInfo, header: Header, block: _Block) -> Record:
    tokens: list[list[str]] = []
    comments = {}
    for number, line in block:
        if problem := source.decoding_problem(line):
            return Malformed(origin, number, problem)
        if line.startswith("#"):
            if comment := _CONLLU_COMMENT.fullmatch(line):
                comments[comment[1]] = comment[2]
            continue
        fields = _fields(line, None)
        if len(fields) != header.width:
            return Malformed(origin, number, _wrong_width(len(fields), f"CoNLL-U has {header.width}"))
        if fields[0] == str(len(tokens) + 1):
            tokens.append(fields)
        elif not _RANGE_OR_EMPTY_NODE.fullmatch(fields[0]):
            problem = f"word {len(tokens) + 1} should come here. Look for a missing word, or a missing blank line."
            return Malformed(origin, number, problem)
    if not tokens:
        return Malformed(origin, block[0][0], "the sentence has no words. Remove it.")
    columns = [list(column) for column in zip(*tokens, strict=True)]
    return Row(origin, block[0][0], header, [*columns, comments.get("sent_id"), comments.get("text")])


def _wrong_width(found: int, expected: str) -> str:
    fields = "1 field" if found == 1 else f"{found} fields"
    return f"the line has {fields}, but {expected}. Give each token all its columns, with tabs between them."
