"""Splits HOCON text into tokens that keep their text and line, and an outline of its nesting for pyhocon to parse.

pyhocon cannot be given the text itself: it drops line numbers, converts values (`007` becomes 7, `5m` a duration)
and rejects forms that jiant's configs use.
"""

import json
import re
from dataclasses import dataclass, replace

from nlpmt.config.hocon.nodes import KeyPath, Origin, Text

MAX_DEPTH = 12
NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")

_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = r"(?:\#|//)[^\n]*+"
_GAP = rf"(?:\s|{_COMMENT})*+"
_WORD = rf"""(?:{_QUOTED}|(?!//\s)[^\s"{{}}\[\],=\#$:+`^?!@*&\\])++"""
_KEY = rf"{_WORD}(?:[^\S\n]++(?!//){_WORD})*+"
_FIELD = re.compile(rf"({_KEY}){_GAP}(\+=|=|:|(?=\{{)){_GAP}")
_INCLUDE = re.compile(r"(?i:include)(?=\s*\"|\s+(?:required|file)\(|[ \t]+[^\s=:{+])\s*")
_INCLUDE_TARGET = re.compile(
    rf"(required\(\s*)?(file\(\s*)?({_QUOTED})(?(2)\s*\))(?(1)\s*\))(?=[ \t]*(?:$|[\n,}}#]|//))"
)
_BETWEEN_FIELDS = re.compile(rf"(?:[\s,]|{_COMMENT})++")
_ENDS_BARE_ARRAY = re.compile(
    rf",[ \t]*(?:$|[\n,}}#]|//|{_KEY}{_GAP}(?:\+?=|\{{)|(?:{_QUOTED}|[\w./-])++\s*:|{_INCLUDE.pattern})"
)
# `//` is part of an unquoted string, as in a path or URL, unless whitespace follows it or a literal precedes it.
_VALUE_TOKEN = re.compile(
    rf"""(?P<comment>{_COMMENT})
    | (?P<space>(?:[^\S\n]|\\\n)++)
    | (?P<multiline>"{{3}}(?s:.*?)"{{3,}})
    | (?P<quoted>{_QUOTED})
    | (?P<substitution>\$\{{\??[ \t]*{_KEY}[ \t]*\}})
    | (?P<literal>(?:{NUMBER.pattern}|(?i:true|false|yes|no|on|off|null|none))(?=\#|//))
    | (?P<unquoted>(?:(?!//\s|//$|\\\n)[^\s"{{}}\[\],=\#$])++)
    | (?P<punctuation>(?s:.))""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r'\\([=#!])|(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')
_ADVICE = {
    '"': "a quote is not closed on this line.",
    "=": "a value that contains '=' needs double quotes, and two settings on one line need a comma between them.",
    "$": "a substitution is written ${name}; any other value that contains '$' needs double quotes.",
}


@dataclass(frozen=True)
class FieldKey:
    """The left side of a field. An include has an empty path, and its value is the file name."""

    path: KeyPath
    appends: bool
    origin: Origin


@dataclass(frozen=True)
class Substitution:
    path: KeyPath
    optional: bool
    origin: Origin


@dataclass(frozen=True)
class Space:
    text: str


class Comma:
    """Separates the elements of an array without brackets, which only overrides may have."""


Token = FieldKey | Substitution | Space | Comma | Text


def _unquote(quoted: str) -> str:
    """An unknown escape stays as it is, as in a Windows path."""
    return _ESCAPE.sub(lambda match: match[1] or json.loads(f'"{match[0]}"'), quoted[1:-1])


def _key_path(key: str, origin: Origin) -> KeyPath:
    parts = re.findall(rf'(?:{_QUOTED}|[^."])+', key)
    if ".".join(parts) != key or len(parts) > MAX_DEPTH:
        raise origin.error(f"{key[:80]!r} is not a valid key. Write name or block.name.")
    return tuple(re.sub(_QUOTED, lambda match: _unquote(match[0]), part) for part in parts)


class Scanner:
    """In the `outline`, token N is written `N = ` if it is a key, and else `${N}`. Brackets and commas are kept."""

    def __init__(self, text: str, origin: Origin, bare_arrays: bool) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.here = origin
        self.bare_arrays = bare_arrays
        self.position = 0
        self.outline: list[str] = []
        self.tokens: list[Token] = []
        self.unclosed: list[tuple[str, Origin]] = []
        self.in_value = False

    def scan(self) -> tuple[str, list[Token]]:
        self._take(_BETWEEN_FIELDS)
        braced = self.text.startswith("{", self.position)
        if braced:
            self._value_token()
        while self.position < len(self.text):
            if braced and not self.unclosed:
                if not self._take(_BETWEEN_FIELDS):
                    raise self.here.error("nothing may follow the brace that closes the whole config.")
            elif self.in_value or self.text[self.position] == "}":
                self._value_token()
            elif not self._take(_BETWEEN_FIELDS):
                self._field()
        if self.unclosed:
            bracket, origin = self.unclosed[-1]
            raise origin.error(f"this {bracket!r} is never closed.")
        return "".join(self.outline), self.tokens

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := self._peek(pattern):
            self.position = match.end()
            if lines := match[0].count("\n"):
                self.here = replace(self.here, line=self.here.line + lines)
        return match

    def _peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.position)

    def _emit(self, token: Token) -> None:
        number = len(self.tokens)
        self.tokens.append(token)
        self.outline.append(f"\n{number} = " if isinstance(token, FieldKey) else f"${{{number}}}")

    def _field(self) -> None:
        origin = self.here
        if self._take(_INCLUDE):
            match = self._take(_INCLUDE_TARGET)
            if not match or "://" in match[3]:
                raise origin.error('write include "file.conf". URLs, packages and substitutions cannot be included.')
            self._emit(FieldKey((), False, origin))
            self._emit(Text(_unquote(match[3]), True, origin))
        elif match := self._take(_FIELD):
            self._emit(FieldKey(_key_path(match[1], origin), match[2] == "+=", origin))
            self.in_value = True
            next_field = "\n" in self.text[match.end(2) : match.end()] and (self._peek(_FIELD) or self._peek(_INCLUDE))
            if next_field or self.text[self.position : self.position + 1] in ("", ",", "}"):
                raise origin.error(f'{match[1]} has no value. Write {match[1]} = "" for an empty one.')
        else:
            found = self.text[self.position :].split("\n", 1)[0][:60]
            after_comma = self.text[: self.position].rstrip(" \t").endswith(",")
            hint = ' In a file, a list is written "a,b" or [a, b].' if after_comma else ""
            raise origin.error(f"expected key = value, but found {found!r}.{hint}")

    def _value_token(self) -> None:
        origin = self.here
        continues_array = self.bare_arrays and not self._peek(_ENDS_BARE_ARRAY)
        match = self._take(_VALUE_TOKEN)
        assert match
        kind, text = match.lastgroup, match[0]
        if kind == "punctuation":
            self._punctuation(text, origin, continues_array)
        elif kind == "space":
            if self.outline[-1].startswith("$"):
                self._emit(Space(text.replace("\\\n", "")))
        elif kind == "substitution":
            self._emit(Substitution(_key_path(text[2:-1].lstrip("?").strip(), origin), text[2] == "?", origin))
        elif kind in ("quoted", "multiline"):
            self._emit(Text(_unquote(text) if kind == "quoted" else text[3:-3], True, origin))
        elif kind == "unquoted" and self.text.startswith("#", self.position):
            raise origin.error(f"'#' starts a comment after {text!r}. Quote the value, or put a space before the '#'.")
        elif kind != "comment":
            self._emit(Text(text, False, origin))

    def _punctuation(self, char: str, origin: Origin, continues_array: bool) -> None:
        in_array = bool(self.unclosed) and self.unclosed[-1][0] == "["
        if char in "{[":
            if len(self.unclosed) == MAX_DEPTH:
                raise origin.error(f"blocks and lists may be nested at most {MAX_DEPTH} deep.")
            if self.in_value:
                self._emit(Space(""))  # pyhocon leaves a concatenation to us only if it holds a substitution
            self.unclosed.append((char, origin))
            self.in_value = char == "["
        elif char in "}]":
            if not self.unclosed or self.unclosed.pop()[0] + char not in ("{}", "[]"):
                raise origin.error(f"this {char!r} has no opening bracket to match it.")
            self.in_value = True
        elif char == "," and continues_array and not in_array:
            return self._emit(Comma())
        elif char in ",\n":
            self.in_value = in_array
        else:
            raise origin.error(_ADVICE[char])
        self.outline.append(char)
