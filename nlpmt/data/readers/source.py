"""Opens a data file as text: decompresses it, chooses its encoding and enforces the size limits."""

import codecs
import gzip
import io
import logging
import re
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar, cast

from nlpmt.data.readers import limits
from nlpmt.data.readers.encoding import UNDECODED, bom_encoding, detect_encoding
from nlpmt.errors import DataError

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")

_CHUNK = 1 << 20
_GZIP = b"\x1f\x8b"
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1e]")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive. Save the sheet as CSV, name it .xlsx, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV, or name the file .xls",
    b"PAR1\x15": "a Parquet file. Give it the extension .parquet",
    b"%PDF-": "a PDF document. Export its data as CSV or JSON lines",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
}
_ENCODING_REMEDY = (
    'Save the file as UTF-8, or name its encoding in the task\'s declaration, such as encoding = "cp1252" '
    '(Western European), "cp1250" (Central European), "cp1251" (Cyrillic), "gbk" or "shift_jis".'
)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if it is gzipped. A failure to open or to read it becomes a DataError."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise DataError(f"{path} is a folder. Name a file inside it.")
        if not stat.S_ISREG(mode):
            raise DataError(f"{path} is a pipe or a device, which cannot be read twice. Save its content to a file.")
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(_GZIP) else file
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(f"{path} does not exist. Check the file's name and data_dir.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path} is a damaged gzip file ({error}). Fetch or compress it again.") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}. Check its permissions.") from None


def chunks(path: Path) -> Iterator[bytes]:
    """The file's unpacked content in pieces, up to the limit on its size."""
    with open_bytes(path) as file:
        while chunk := file.read(_CHUNK):
            limits.check_unpacked_size(path, file.tell(), "unpack it first")
            yield chunk


def first_bytes(path: Path) -> bytes:
    """The start of a text file. Raises DataError if its magic number is that of another format."""
    with open_bytes(path) as file:
        head = file.read(4096)
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise DataError(f"{path} is {description}.")
    return head


def no_records(path: Path) -> DataError:
    return DataError(f"{path} is empty: it holds no rows of data. Check that it was saved or fetched in full.")


def nonempty(path: Path, items: Iterable[_Item]) -> Iterator[_Item]:
    """The items of a file. Raises DataError if there are none."""
    items = iter(items)
    if (first := next(items, None)) is None:
        raise no_records(path)
    yield first
    yield from items


@dataclass(frozen=True)
class TextFile:
    """A text file that has been checked from end to end, and can be read any number of times."""

    path: Path
    encoding: str
    damaged: bool = False  # UTF-8 with invalid bytes; only the records that hold them are malformed

    @contextmanager
    def open(self, errors: str = "surrogateescape") -> Iterator[IO[str]]:
        """The text. Its lines end at LF, CRLF or CR and nowhere else, and keep their ends."""
        with open_bytes(self.path) as file, io.TextIOWrapper(file, self.encoding, errors, newline="") as text:
            yield text

    def nonblank_lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers. A file without any is an error."""
        with self.open() as file:
            yield from nonempty(self.path, (numbered for numbered in enumerate(file, 1) if not numbered[1].isspace()))

    def decoding_problem(self, text: str) -> str | None:
        """A message if this piece of the file holds an invalid byte."""
        if self.damaged and (found := UNDECODED.search(text)):
            return f"the byte 0x{ord(found[0]) - 0xDC00:02X} is not valid UTF-8. {_ENCODING_REMEDY}"
        return None


def open_source(path: Path, encoding: str | None, *, by_lines: bool = True) -> TextFile:
    """Check a text file and choose its encoding. A byte order mark overrides the encoding that was given."""
    head = first_bytes(path)
    named = bom_encoding(head) or encoding
    found = named or detect_encoding(head, chunks(path))
    name = codecs.lookup(found or "utf-8").name
    try:
        if _is_binary(head.decode(name, "replace")):
            raise DataError(f"{path} holds binary data. Export it as CSV, JSON lines or Parquet, or set its encoding.")
        if not found:
            raise _undecodable(path, name)
        damaged = _scan(path, name, by_lines)
    except UnicodeError:
        raise _undecodable(path, name) from None
    if name == "cp1252" and not named:
        log.warning("%s is not UTF-8, and is read as Windows-1252. If its accents come out wrong, set encoding.", path)
    return TextFile(path, name, damaged)


def _is_binary(head: str) -> bool:
    """Text may hold control characters, but not many, and fewer still beside undecodable bytes."""
    share = 0.05 if "\ufffd" in head[:-1] else 0.5
    return len(_CONTROL.findall(head)) > 2 + share * len(head)


def _scan(path: Path, encoding: str, by_lines: bool) -> bool:
    """Decode the whole file before any record is read. Returns whether it is UTF-8 with invalid bytes."""
    damaged = False
    length = 0  # of the unfinished line
    for text in codecs.iterdecode(chunks(path), encoding, "surrogateescape" if "utf-8" in encoding else "strict"):
        damaged = damaged or (not text.isascii() and UNDECODED.search(text) is not None)
        ends = [end for end in (text.find("\n"), text.find("\r")) if end >= 0]
        length += min(ends, default=len(text))
        if by_lines and length > limits.LINE_LENGTH:
            raise DataError(
                f"{_locate(path, encoding, lambda line: len(line) > limits.LINE_LENGTH)}: the line is longer than "
                f"the limit of {limits.LINE_LENGTH:,} characters. Put each record on a line of its own."
            )
        if ends:
            length = len(text) - max(text.rfind("\n"), text.rfind("\r")) - 1
    return damaged


def _undecodable(path: Path, encoding: str) -> DataError:
    where = _locate(path, encoding, lambda line: "\ufffd" in line)
    return DataError(f"{where}: the text is not valid {encoding.upper()}. {_ENCODING_REMEDY}")


def _locate(path: Path, encoding: str, is_faulty: Callable[[str], bool]) -> str:
    """The file's name and the number of its first faulty line."""
    number = 1
    with suppress(UnicodeError), TextFile(path, encoding).open("replace") as file:  # some codecs fail even so
        while (line := file.readline(limits.LINE_LENGTH + 1)) and not is_faulty(line.rstrip("\r\n")):
            number += line.endswith(("\n", "\r"))
    return f"{path}:{number}"
