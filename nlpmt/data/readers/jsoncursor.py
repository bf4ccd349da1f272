"""Streams a JSON document one member at a time, with line numbers.

ijson cannot do this job: it reports no lines, refuses NaN, raw tabs in strings and trailing commas, and its C backend
replaces a lone surrogate by "?".
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NoReturn

from nlpmt.data.readers import limits
from nlpmt.data.readers.jsonvalues import COMMENT, COMMENT_MARKS, DECODER, TOO_DEEP
from nlpmt.errors import DataError

_CHUNK = 1 << 18
_MARGIN = 32  # a value or an error this close to the end of the buffer may just be incomplete
_TOKEN = re.compile(r"[^ \t\r\n]")


class Cursor:
    """A position in a document. `json` parses each value, and this class steps between them."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self.line = 1
        self._path = path
        self._file = file
        self._buffer = ""
        self._at = 0

    def peek(self) -> str:
        """Move to the next character that is not white space and return it, or "" at the end."""
        while not (found := _TOKEN.search(self._buffer, self._at)):
            self._move(len(self._buffer))
            if not self._fill():
                return ""
        self._move(found.start())
        return found[0]

    def value(self) -> tuple[Any, str]:
        """Parse the next value. Returns it with its text."""
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - _MARGIN
                if cut and self._fill():
                    continue
                self._move(error.pos)
                self.fail(error.msg.removesuffix(" at").removesuffix(" starting"))
            except RecursionError:
                raise DataError(f"{self._path}:{self.line}: {TOO_DEEP}.") from None
            except ValueError:
                self.fail("a number has too many digits")
            if end <= len(self._buffer) - _MARGIN or not self._fill():
                text = self._buffer[self._at : end]
                self._move(end)
                return value, text

    def members(self) -> Iterator[str | None]:
        """Stop before each value of an array or object, which the caller must read. Yields its key, if any."""
        closer = "]" if self.peek() == "[" else "}"
        self._at += 1
        while self.peek() != closer:
            key = None
            if closer == "}":
                if self.peek() != '"':
                    self.fail("Expecting a key in double quotes")
                key, _ = self.value()
                self._expect(":")
                self.peek()
            yield key
            if self.peek() != closer:
                self._expect(",")
        self._at += 1

    def entries(self) -> Iterator[tuple[int, str | None, Any, str]]:
        """The line, key, value and text of each member of an array or object."""
        return ((self.line, key, *self.value()) for key in self.members())

    def fail(self, problem: str) -> NoReturn:
        near = self._buffer[self._at : self._at + 30]
        if near.startswith(COMMENT_MARKS):
            raise DataError(f"{self._path}:{self.line}: {COMMENT}.")
        place = f"before {near!r}" if near else "at the end of the file"
        raise DataError(f"{self._path}:{self.line}: not valid JSON: {problem} {place}. Mend or export it again.")

    def _expect(self, character: str) -> None:
        if self.peek() != character:
            self.fail(f"Expecting {character!r}")
        self._at += 1

    def _move(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        """Read more. The buffer doubles, so that a long value is parsed only a few times."""
        held = len(self._buffer) - self._at
        if held > limits.LINE_LENGTH:
            raise DataError(
                f"{self._path}:{self.line}: one JSON value is longer than the limit of {limits.LINE_LENGTH:,} "
                "characters. Save the data as JSON lines, one record on each."
            )
        more = self._file.read(max(_CHUNK, min(held, limits.LINE_LENGTH - held)))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
