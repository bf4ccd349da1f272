"""Prepare HOCON text for pyhocon.

pyhocon forgets line numbers, guesses types (`007` becomes 7, `5m` a duration) and rejects forms that jiant's configs
use. So every key and every value is lifted out here, with its line and its exact text, and a number stands in for it.
"""

import re
from dataclasses import dataclass, replace

from nlpmt.config.hocon.nodes import KeyPath, Origin, Text

MAX_DEPTH = 12
NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")

_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
_KEY = rf"(?:{_QUOTED}|[\w./-])++"
_OPERATOR = r"(?:[ \t]*(\+=|=|:)|\s*(?=\{))"
_ENTRY = re.compile(rf"({_KEY}){_OPERATOR}")
_INCLUDE = re.compile(r"include(?=\s*\"|[ \t]+[^\s=:{+])[ \t]*", re.IGNORECASE)
_INCLUDE_TARGET = re.compile(rf"(required\()?(file\()?({_QUOTED})(?(2)\))(?(1)\))(?=[ \t]*(?:$|[\n,}}#]|//))")
_COMMENT = r"(?:\#|//)[^\n]*"
_BETWEEN_ENTRIES = re.compile(rf"(?:[\s,]|{_COMMENT})++")
_BEFORE_VALUE = re.compile(rf"(?:\s|{_COMMENT})*+(?=[{{\[])")
_ENDS_BARE_LIST = re.compile(rf",[ \t]*(?:$|[\n,}}#]|//|{_KEY}{_OPERATOR}|{_INCLUDE.pattern})")
_VALUE_TOKEN = re.compile(
    rf"""(?P<comment>{_COMMENT})
    | (?P<space>(?:[^\S\n]|\\\n)++)
    | (?P<triple>"{{3}}(?s:.*?)"{{3,}})
    | (?P<quoted>{_QUOTED})
    | (?P<reference>\$\{{\??[ \t]*{_KEY}[ \t]*\}})
    | (?P<number>{NUMBER.pattern}(?=\#|//))
    | (?P<bare>(?:(?!//\s|//$|\\\n)[^\s"{{}}\[\],=\#$])++)
    | (?P<mark>(?s:.))""",
    re.VERBOSE,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"} | {char: char for char in '"\\/=#!'}
_ADVICE = {
    '"': "a quote is not closed on this line.",
    "=": "a value that contains '=' needs double quotes, and two settings on one line need a comma between them.",
    "$": "a substitution is written ${name}; any other value that contains '$' needs double quotes.",
}


@dataclass(frozen=True)
class Assignment:
    """The key on the left of `=` or `+=`."""

    path: KeyPath
    appends: bool
    origin: Origin


@dataclass(frozen=True)
class Include:
    name: str
    origin: Origin


@dataclass(frozen=True)
class Reference:
    path: KeyPath
    optional: bool
    origin: Origin


@dataclass(frozen=True)
class Space:
    text: str


@dataclass(frozen=True)
class Comma:
    """Divides a list that is written without brackets."""


Token = Assignment | Include | Reference | Space | Comma | Text


def scan(text: str, origin: Origin, bare_lists: bool) -> tuple[str, list[Token]]:
    """The text with `N = ` for each key and `${N}` for each part of a value, and the tokens that N counts."""
    scanner = _Scanner(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), origin, bare_lists)
    scanner.run()
    return "".join(scanner.output), scanner.tokens


def _unquote(quoted: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        return chr(int(match[1], 16)) if match[1] else _ESCAPES.get(match[2], match[0])

    text = re.sub(r"\\(?:u([0-9a-fA-F]{4})|(.))", unescape, quoted[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _key_path(key: str, origin: Origin) -> KeyPath:
    parts = re.findall(rf'(?:{_QUOTED}|[^."])+', key)
    if ".".join(parts) != key or len(parts) > MAX_DEPTH:
        raise origin.error(f"{key[:80]!r} is not a valid key. Write name or block.name.")
    return tuple(re.sub(_QUOTED, lambda match: _unquote(match[0]), part) for part in parts)


class _Scanner:
    def __init__(self, text: str, origin: Origin, bare_lists: bool) -> None:
        self.text = text
        self.here = origin
        self.bare_lists = bare_lists
        self.position = 0
        self.output: list[str] = []
        self.tokens: list[Token] = []
        self.open: list[tuple[str, Origin]] = []
        self.in_value = False

    def run(self) -> None:
        self._take(_BETWEEN_ENTRIES)
        braced = self.text.startswith("{", self.position)
        if braced:
            self._value_token()
        while self.position < len(self.text):
            if braced and not self.open:
                if not self._take(_BETWEEN_ENTRIES):
                    raise self.here.error("nothing may follow the brace that closes the whole config.")
            elif self.in_value:
                self._value_token()
            elif not self._take(_BETWEEN_ENTRIES):
                self._entry()
        if self.open:
            bracket, origin = self.open[-1]
            raise origin.error(f"this {bracket!r} is never closed.")

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.position)
        if match:
            self.position = match.end()
            if lines := match[0].count("\n"):
                self.here = replace(self.here, line=self.here.line + lines)
        return match

    def _emit(self, token: Token) -> None:
        number = len(self.tokens)
        self.tokens.append(token)
        self.output.append(f"\n{number} = " if isinstance(token, Assignment | Include) else f"${{{number}}}")

    def _entry(self) -> None:
        origin = self.here
        if self.text[self.position] == "}":
            self._value_token()
        elif self._take(_INCLUDE):
            self._include(origin)
        elif match := self._take(_ENTRY):
            self._emit(Assignment(_key_path(match[1], origin), match[2] == "+=", origin))
            self.in_value = True
            rest = self.text[self.position :].lstrip(" \t")
            if not self._take(_BEFORE_VALUE) and (not rest or rest.startswith(("\n", ",", "}", "#", "//"))):
                raise origin.error(f'{match[1]} has no value. Write {match[1]} = "" for an empty one.')
        else:
            found = self.text[self.position :].split("\n", 1)[0][:60]
            hint = ' In a file, a list is written "a,b" or [a, b].' if self._follows_comma() else ""
            raise origin.error(f"expected key = value, but found {found!r}.{hint}")

    def _follows_comma(self) -> bool:
        return self.text[: self.position].rstrip(" \t").endswith(",")

    def _include(self, origin: Origin) -> None:
        match = self._take(_INCLUDE_TARGET)
        if not match or "://" in match[3]:
            raise origin.error('write include "file.conf". URLs, packages and substitutions cannot be included.')
        self._emit(Include(_unquote(match[3]), origin))
        self.output.append("{}")

    def _value_token(self) -> None:
        origin = self.here
        continues_list = self.bare_lists and not _ENDS_BARE_LIST.match(self.text, self.position)
        match = self._take(_VALUE_TOKEN)
        assert match
        kind, text = match.lastgroup, match[0]
        if kind == "mark":
            self._mark(text, origin, continues_list)
        elif kind == "space":
            if self.output[-1].startswith("$"):
                self._emit(Space(text.replace("\\\n", "")))
        elif kind == "reference":
            self._emit(Reference(_key_path(text[2:-1].lstrip("?").strip(), origin), text[2] == "?", origin))
        elif kind in ("quoted", "triple"):
            self._emit(Text(_unquote(text) if kind == "quoted" else text[3:-3], True, origin))
        elif kind == "bare" and self.text.startswith("#", self.position):
            raise origin.error(f"'#' starts a comment after {text!r}. Quote the value, or put a space before the '#'.")
        elif kind != "comment":
            self._emit(Text(text, False, origin))

    def _mark(self, mark: str, origin: Origin, continues_list: bool) -> None:
        in_list = bool(self.open) and self.open[-1][0] == "["
        if mark in "{[":
            if len(self.open) == MAX_DEPTH:
                raise origin.error(f"blocks and lists may be nested at most {MAX_DEPTH} deep.")
            self.open.append((mark, origin))
            self.in_value = mark == "["
        elif mark in "}]":
            if not self.open or self.open.pop()[0] + mark not in ("{}", "[]"):
                raise origin.error(f"this {mark!r} has no opening bracket to match it.")
            self.in_value = True
        elif mark == "," and continues_list and not in_list:
            return self._emit(Comma())
        elif mark in ",\n":
            self.in_value = in_list
        else:
            raise origin.error(_ADVICE[mark])
        self.output.append(mark)
