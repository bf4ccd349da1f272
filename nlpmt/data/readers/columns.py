"""Finds a column by its name or number."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from nlpmt.data.readers.dialect import Column
from nlpmt.errors import DataError, suggest

_FILLER = re.compile(r"[\s_\-\ufeff\u200b]+")


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """A name without its letter case, spaces, hyphens and underscores."""
    return _FILLER.sub("", unicodedata.normalize("NFKC", name)).casefold()


def shorten(text: str, length: int = 40) -> str:
    return text if len(text) <= length else f"{text[:length]}..."


def describe(wanted: Column, names: Iterable[str]) -> str:
    """For an error message: the names that exist, and the closest to the missing one."""
    known = [shorten(name) for name in names]
    listed = ", ".join(map(repr, known[:30])) + (", ..." if len(known) > 30 else "")
    hint = suggest(str(wanted), known)
    return f"{listed or 'none'}. {hint}" if hint.endswith("?") else f"{listed or 'none'}."


class Header:
    """The columns that all rows of a file share. `names` is empty if the file has no header."""

    def __init__(self, where: str, names: Sequence[str], width: int, aliases: dict[str, int] | None = None) -> None:
        self.where = where
        self.width = width
        self.names, self.aliases = names, aliases or {}
        self._named = [*((name, at) for at, name in enumerate(names) if name), *self.aliases.items()]
        self._found: dict[Column, int | None] = {}

    def find(self, column: Column) -> int | None:
        try:
            return self._found[column]
        except KeyError:
            return self._found.setdefault(column, self._search(column))

    def missing(self, column: Column) -> DataError:
        problem = f"{self.where}: there is no column {column!r}."
        if isinstance(column, int):
            return DataError(
                f"{problem} Columns count from 0, and the file has {self.width}. Check the number, or set separator."
            )
        if not self._named:
            return DataError(f"{problem} The file is read without a header. Give a number from 0, or set header = 1.")
        for name, _ in self._named:
            if "," in name and fold(name.partition(",")[0]) == fold(column):
                return DataError(f'{problem} A comma separates columns. To name {name!r}, write ["{name}"].')
        return DataError(f"{problem} The columns are {describe(column, (name for name, _ in self._named))}")

    def _search(self, column: Column) -> int | None:
        if isinstance(column, int):
            return column if 0 <= column < self.width else None
        places = [at for name, at in self._named if name == column]
        places = places or [at for name, at in self._named if fold(name) == fold(column)]
        if len(places) > 1:
            raise DataError(
                f"{self.where}: columns {places[0]} and {places[1]} are both named {column!r}. "
                "Rename one, or give the column's number."
            )
        return places[0] if places else None
