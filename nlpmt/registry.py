"""Registries of tasks, kinds and strategies, and the loading of the plugins that add to them."""

import ast
import importlib
import importlib.metadata
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from nlpmt.errors import ConfigError, UserError
from nlpmt.hashing import digest

ENTRY_POINTS = "nlpmt.plugins"
_FILE_MODULE = "nlpmt_plugin_"

T = TypeVar("T")
_registries: list["Registry"] = []


class Registry(dict[str, type[T]], Generic[T]):
    """Classes by name. A built-in class with `_yields_name` gives way to a plugin's, which may well be the older."""

    def __init__(self, noun: str) -> None:
        super().__init__()
        self.noun = noun
        self.yielding: dict[str, type[T]] = {}
        _registries.append(self)

    def add(self, name: str, cls: type[T]) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
            raise ConfigError(f"{name!r} cannot name a {self.noun}: use letters, digits, '-' and '_'.")
        if getattr(cls, "_yields_name", False) and not plugin_classes(cls):
            self.setdefault(name, self.yielding.setdefault(name, cls))
            return
        if self.has_yielding(name):
            del self[name]
        # A file may be both imported and named in `plugins`, and then runs twice, as two modules.
        # A notebook's cell, which has no file, may be run again.
        in_one_file = name in self and self[name].__module__ == cls.__module__ and _home(cls) != "__main__"
        if in_one_file or (name in self and _home(self[name]) != _home(cls)):
            raise ConfigError(
                f"The {self.noun} name {name!r} is registered twice, in {_home(self[name])} and in {_home(cls)}. "
                "Rename one of them."
            )
        self[name] = cls

    def has_yielding(self, name: str) -> bool:
        """Whether the name stands for a built-in class that would give way."""
        return name in self.yielding and self.get(name) is self.yielding[name]


def _home(cls: type) -> str:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return os.path.realpath(file) if file else cls.__module__


def plugin_classes(cls: type) -> list[type]:
    """The class and those of its bases whose code is no part of nlpmt, and so has to be hashed on its own."""
    return [base for base in cls.__mro__[:-1] if not base.__module__.startswith("nlpmt.")]


def plugin_code(cls: type) -> str | None:
    """A hash of the plugin files behind a class, whatever their comments and layout. None for a built-in class."""
    paths = [Path(_home(base)) for base in plugin_classes(cls)]
    files = [path for path in paths if path.suffix == ".py" and path.is_file()]
    return digest([ast.unparse(ast.parse(path.read_bytes())) for path in files])[:16] if files else None


def load_plugins(plugins: Sequence[str]) -> None:
    """Import installed plugins and the given files and modules. Files named by an earlier call are forgotten."""
    for registry in _registries:
        for name in [name for name, cls in registry.items() if cls.__module__.startswith(_FILE_MODULE)]:
            del registry[name]
        registry.update(registry.yielding | registry)
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
        with _blamed_on(f"{entry.name} ({entry.value})"):
            entry.load()
    for plugin in dict.fromkeys(plugins):
        load: Callable[[str], object] = _import_file if plugin.endswith(".py") else importlib.import_module
        with _blamed_on(plugin):
            load(plugin)


def _import_file(path: str) -> None:
    if not Path(path).is_file():
        raise ConfigError(f"plugins: there is no file {path}. A relative path starts at the config that names it.")
    name = _FILE_MODULE + digest(path)[:12]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled afresh: Python's bytecode cache would miss an edit that keeps the file's size and time.
    exec(compile(Path(path).read_bytes(), path, "exec"), module.__dict__)


@contextmanager
def _blamed_on(plugin: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        inside = [frame for frame in frames if frame.name == "<module>" and frame.filename != __file__]
        place = f" at {inside[0].filename}:{inside[0].lineno}" if inside else ""
        raise ConfigError(f"The plugin {plugin} failed to import{place}: {type(error).__name__}: {error}") from error
