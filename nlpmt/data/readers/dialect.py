"""Defines `Dialect`: the settings with which a file is read."""

from dataclasses import dataclass

from nlpmt.errors import ConfigError

Column = str | int

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


@dataclass(frozen=True)
class Dialect:
    """How a file is written. None means detect. The first five fields and `sheet` are also a declaration's keys."""

    header: bool | None = None
    """Whether a table starts with a row of column names."""
    separator: str | None = None
    """One character, or `tab`, `comma`, `semicolon`, `pipe` or `space`."""
    quoting: bool | None = None
    """Whether double quotes enclose cells, as in CSV, or are ordinary text."""
    encoding: str | None = None
    """A name that Python knows. A byte order mark overrides it."""
    decimal: str | None = None
    """The decimal mark: "." or ","."""
    columns: tuple[Column, ...] = ()
    """Those that the caller will ask for, optional ones too. They guide detection."""
    extra_fields: bool = False
    """Rows may be longer than the header."""
    sheet: str | None = None
    """The name of a workbook's sheet."""
    fallback: "Dialect | None" = None
    """The `quoting` and `decimal` of related files, for a file that does not show its own."""

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or separator in '"\r\n':
                raise ConfigError(
                    f"separator = {self.separator!r} cannot separate fields. "
                    "Give one character, or one of tab, comma, semicolon, pipe and space."
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise ConfigError(f'decimal = {self.decimal!r} is not a decimal mark. Give "." or ",".')
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise ConfigError(
                    f"encoding = {self.encoding!r} is not a text encoding. "
                    'Give a name that Python knows, such as "utf-8", "cp1252" or "shift_jis".'
                ) from None


DETECT = Dialect()
