"""Parse files and overrides into one flat list of assignments, with includes spliced in."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pyhocon import ConfigFactory, ConfigTree
from pyhocon.config_tree import ConfigSubstitution, ConfigValues
from pyhocon.exceptions import ConfigException
from pyparsing import ParseBaseException

from nlpmt.config.hocon.nodes import KeyPath, Origin, Text
from nlpmt.config.hocon.scanner import Assignment, Comma, Include, Reference, Space, Token, scan
from nlpmt.errors import ConfigError, suggest

BUNDLED = Path(__file__).parents[1] / "defaults.conf"
MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Brackets:
    """A list whose members are not yet resolved."""

    members: tuple[tuple["Piece", ...], ...]


Piece = Text | Reference | Space | Comma | Brackets


@dataclass(frozen=True)
class Statement:
    """`path = pieces`, or `path += pieces`. Without pieces it opens a block, whose entries follow."""

    path: KeyPath
    pieces: tuple[Piece, ...]
    origin: Origin
    appends: bool = False


def absolute(path: str | Path, folder: Path | None = None) -> Path:
    """The path with `~` and `..` expanded. Links stay as they are."""
    return Path(os.path.abspath(os.path.join(folder or "", os.path.expanduser(path))))


def parse_overrides(text: str) -> list[Statement]:
    return _Parser(text, Origin("the overrides", 1, Path.cwd()), (), bare_lists=True).statements(())


def parse_file(
    name: str | Path, named_at: Origin | None = None, prefix: KeyPath = (), parents: tuple[str, ...] = ()
) -> list[Statement]:
    """The statements of a file, which an include at `named_at` may ask for from inside the files `parents`."""
    error = named_at.error if named_at else ConfigError
    if "\0" in str(name):
        raise error(f"{str(name)!r} is not a file name.")
    path = absolute(name, named_at.folder if named_at else None)
    if not os.path.exists(path) and [part for part in Path(name).parts if part != ".."] == [BUNDLED.name]:
        path = BUNDLED
    identity = os.path.realpath(path)
    if identity in parents:
        raise error(f"the includes form a cycle: {' -> '.join((*parents[parents.index(identity) :], identity))}.")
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
    return _Parser(text, origin, (*parents, identity), bare_lists=False).statements(prefix)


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
    def __init__(self, text: str, origin: Origin, files: tuple[str, ...], bare_lists: bool) -> None:
        self.files = files
        self.tokens: list[Token]
        marked, self.tokens = scan(text, origin, bare_lists)
        try:
            self.tree = ConfigFactory.parse_string(marked, resolve=False)
        except (ConfigException, ParseBaseException):
            raise self._first_fault(marked, origin) from None

    def _first_fault(self, marked: str, origin: Origin) -> ConfigError:
        """The scanner has matched the brackets, so what is left to go wrong is a list set against a block."""
        joint = min((at for at in (marked.find("]{"), marked.find("}[")) if at >= 0), default=len(marked))
        keys = [token for token in self.tokens if isinstance(token, Assignment | Include)]
        before = keys[: marked.count("=", 0, joint)]
        return (before[-1].origin if before else origin).error("a list and a block cannot be joined into one value.")

    def statements(self, prefix: KeyPath) -> list[Statement]:
        return list(self._block(self.tree, prefix))

    def _block(self, tree: ConfigTree, prefix: KeyPath) -> Iterator[Statement]:
        for number, value in tree.items():
            key = self.tokens[int(number)]
            if isinstance(key, Include):
                yield from parse_file(key.name, key.origin, prefix, self.files)
                continue
            assert isinstance(key, Assignment)
            path = prefix + key.path
            for length in range(len(prefix) + 1, len(path)):
                yield Statement(path[:length], (), key.origin)
            yield from self._assignment(path, key, _parts(value))

    def _assignment(self, path: KeyPath, key: Assignment, parts: list[object]) -> Iterator[Statement]:
        if not any(isinstance(part, ConfigTree) for part in parts):
            yield Statement(path, self._pieces(parts, key.origin), key.origin, key.appends)
            return
        # Blocks merge, so `a = ${template} { x = 1 }` means the same as one assignment after the other.
        for part in parts:
            if isinstance(part, ConfigTree):
                yield Statement(path, (), key.origin)
                yield from self._block(part, path)
            elif isinstance(piece := self._piece(part, key.origin), Reference):
                yield Statement(path, (piece,), key.origin)
            elif not isinstance(piece, Space):
                raise key.origin.error(f"{'.'.join(path)} joins a block and other text. Is a comma missing?")

    def _pieces(self, parts: list[object], origin: Origin) -> tuple[Piece, ...]:
        return tuple(self._piece(part, origin) for part in parts) or (Text("", True, origin),)

    def _piece(self, part: object, origin: Origin) -> Piece:
        if isinstance(part, list):
            return Brackets(tuple(self._pieces(_parts(member), origin) for member in part))
        if not isinstance(part, ConfigSubstitution):
            raise origin.error("a list holds plain values, not blocks.")
        token = self.tokens[int(part.variable)]
        if isinstance(token, Reference) and token.path == ("config_dir",):
            return Text(str(token.origin.folder), True, token.origin)
        assert not isinstance(token, Assignment | Include)
        return token


def _parts(value: object) -> list[object]:
    parts = value.tokens if isinstance(value, ConfigValues) else [value]
    return [part for part in parts if not isinstance(part, str)]
