"""Parses config files and overrides into statements, and reads the files that they include."""

import os
from dataclasses import dataclass
from pathlib import Path

from pyhocon import ConfigFactory, ConfigTree
from pyhocon.config_tree import ConfigSubstitution, ConfigValues

from nlpmt.config.hocon.nodes import KeyPath, Node, Origin, SizeBudget, Text
from nlpmt.config.hocon.scanner import Comma, FieldKey, Scanner, Space, Substitution
from nlpmt.errors import ConfigError, suggest

BUNDLED = Path(__file__).parents[1] / "defaults.conf"
MAX_FILE_BYTES = 1 << 20

_Files = dict[Path, "_Parser | None"]  # None while the file is being parsed


@dataclass(frozen=True)
class Brackets:
    """An unresolved array. Each element is a value concatenation."""

    elements: tuple[tuple["Piece", ...], ...]


@dataclass(frozen=True)
class Braces:
    """An unresolved object, whose statements have paths relative to it."""

    statements: list["Statement"]


Piece = Node | Substitution | Space | Comma | Brackets | Braces


@dataclass(frozen=True)
class Statement:
    """`path = pieces` or `path += pieces`. No pieces means `path {}`, and an empty path means an include."""

    path: KeyPath
    pieces: tuple[Piece, ...]
    origin: Origin
    appends: bool = False
    included_at: KeyPath = ()  # the object into which the statement's file was included


def absolute(path: str | Path, folder: Path | None = None) -> Path:
    """The path with `~` and `..` expanded. Symbolic links stay as they are."""
    return Path(os.path.abspath(os.path.join(folder or "", os.path.expanduser(path))))


def parse_overrides(text: str) -> list[Statement]:
    return _Parser(text, Origin("the overrides", 1, Path.cwd()), {}, bare_arrays=True).statements


def parse_file(name: str | Path) -> list[Statement]:
    return _parse_once(name, None, {}).statements


def _parse_once(name: str | Path, named_at: Origin | None, files: _Files) -> "_Parser":
    error = named_at.error if named_at else ConfigError
    if "\0" in str(name):
        raise error(f"{str(name)!r} is not a file name.")
    path = absolute(name, named_at.folder if named_at else None)
    if not os.path.exists(path) and [part for part in Path(name).parts if part != ".."] == [BUNDLED.name]:
        path = BUNDLED
    if parsed := files.get(path):
        return parsed
    if path in files:
        chain = [str(file) for file, parser in files.items() if parser is None]
        raise error(f"the includes form a cycle: {' -> '.join(chain[chain.index(str(path)) :])} -> {path}.")
    try:
        text = _read(path)
    except FileNotFoundError:
        siblings = [sibling.name for sibling in path.parent.glob("*.conf")]
        hint = suggest(path.name, siblings) if siblings else ""
        raise error(f"there is no config file {path}. {hint}".strip()) from None
    except OSError as problem:
        raise error(f"cannot read the config file {path}: {problem.strerror}.") from None
    bundled = path == BUNDLED
    origin = Origin("the bundled defaults.conf" if bundled else str(path), 1, path.parent, bundled)
    files[path] = None
    files[path] = parsed = _Parser(text, origin, files, bare_arrays=False)
    return parsed


def _read(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, which is too large for a config file.")
    try:
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8")
    except UnicodeDecodeError as problem:
        line = data.count(b"\n", 0, problem.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


class _Parser:
    """Has pyhocon parse the outline of one text, and puts the tokens back into the tree."""

    def __init__(self, text: str, origin: Origin, files: _Files, bare_arrays: bool) -> None:
        self.files = files
        self.budget = SizeBudget()
        self.budget.spend(len(text), origin)
        outline, self.tokens = Scanner(text, origin, bare_arrays).scan()
        self.statements = self._statements(ConfigFactory.parse_string(outline, resolve=False))

    def _statements(self, tree: ConfigTree) -> list[Statement]:
        return [self._statement(int(number), value) for number, value in tree.items()]

    def _statement(self, number: int, value: object) -> Statement:
        key = self.tokens[number]
        assert isinstance(key, FieldKey)
        pieces = self._pieces(value) or (Text("", True, key.origin),)
        if not key.path and isinstance(pieces[0], Text):
            included = _parse_once(pieces[0].text, key.origin, self.files)
            self.budget.spend(included.budget.spent, key.origin)
            pieces = (Braces(included.statements),)
        return Statement(key.path, pieces, key.origin, key.appends)

    def _pieces(self, value: object) -> tuple[Piece, ...]:
        return tuple(map(self._piece, value.tokens)) if isinstance(value, ConfigValues) else ()

    def _piece(self, part: ConfigTree | list[object] | ConfigSubstitution) -> Piece:
        if isinstance(part, ConfigTree):
            return Braces(self._statements(part))
        if isinstance(part, list):
            return Brackets(tuple(map(self._pieces, part)))
        token = self.tokens[int(part.variable)]
        if isinstance(token, Substitution) and token.path == ("config_dir",):
            return Text(str(token.origin.folder), True, token.origin)
        assert not isinstance(token, FieldKey)
        return token
