"""Names what is cached of a task by its content, options and code, and checks that this is what was read."""

import inspect
import marshal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import CodeType
from typing import Any

from nlpmt.data import Example
from nlpmt.errors import DataError
from nlpmt.hashing import digest, file_digest
from nlpmt.registry import plugin_classes
from nlpmt.tasks.base import Task, other_files

_PACKAGE = Path(__file__).parents[1]


class Fingerprint:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.file_digests: dict[str, str] = {}
        self._file_states: dict[str, tuple[int, ...]] = {}
        self._foreign = plugin_classes(type(task))
        self._example_digests: dict[str, str] = {}

    def key(self, split: str, *more: object) -> str:
        """Covers the content, the options and the code, so that a stale entry is never found."""
        task, source = self.task, [[self.of_file(name) for name in self._files(split)]]
        if self._foreign:  # a plugin may read anything, so only its examples themselves tell
            content = sha256()
            for example in task.checked_examples(split):
                content.update(example.to_json().encode())
            self._example_digests[split] = content.hexdigest()
            source += [[content.hexdigest(), *map(_source, self._foreign)], task.skipped_rows]
        return self.name(split, source, list(task.labels), *map(self.of_file, self._other_files()), *more)

    def corpus_key(self, *more: object) -> str:
        files = [self.of_file(file.path) for file in self.task.files("corpus")]
        return self.name("corpus", files, *map(_source, self._foreign), *more)

    def name(self, title: str, *content: object) -> str:
        task = self.task
        parts = (repr(task.declaration), _package_source(), repr(task.options.inputs), task._first_data_rules, *content)
        return f"{task.name}-{title}-{digest(task.name, title, *parts)[:24]}"

    def of_file(self, name: str) -> str:
        """The SHA-256 of a file below `data_dir`, as it was when it was first asked for."""
        if name not in self.file_digests:
            self._file_states[name], self.file_digests[name] = self._read(name)
        return self.file_digests[name]

    @contextmanager
    def unchanged(self, names: Iterable[str]) -> Iterator[None]:
        """Raise DataError after the block, and in place of its own, if a file is no longer the one that was hashed."""
        try:
            yield
        except DataError:
            self._compare(names)
            raise
        self._compare(names)

    @contextmanager
    def examples(self, split: str) -> Iterator[Iterator[Example]]:
        """The checked examples behind `key`. If they turn out to be others, the block ends in a DataError."""
        content, expected = sha256(), self._example_digests.get(split)

        def hashed() -> Iterator[Example]:
            for example in self.task.checked_examples(split):
                content.update(example.to_json().encode())
                yield example

        if self._files(split) or expected is None:
            with self.unchanged([*self._files(split), *self._other_files()]):
                yield self.task.checked_examples(split)
            return
        yield (examples := hashed())
        sum(1 for _ in examples)  # the block may have needed only the first
        if content.hexdigest() != expected:
            raise DataError(
                f"The {split} examples of {self.task.name} changed while they were being read. If a file was saved "
                "meanwhile, repeat the command. Otherwise make examples() give the same ones every time."
            )

    def _files(self, split: str) -> list[str]:
        return [file.path for file in self.task.files(split)] if self.task.declaration or not self._foreign else []

    def _other_files(self) -> list[str]:
        return [file.path for file in other_files(self.task)]

    def _compare(self, names: Iterable[str]) -> None:
        for name in names:
            if self._read(name) != (self._file_states[name], self.file_digests[name]):
                raise DataError(
                    f"{self.task.data_dir / name} changed while it was being read. Repeat the command once it is saved."
                ) from None

    def _read(self, name: str) -> tuple[tuple[int, ...], str]:
        """The times tell of a file that was changed and then changed back."""
        path = self.task.data_dir / name
        try:
            state = path.stat()
            return (state.st_mtime_ns, state.st_ctime_ns), file_digest(path)
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from error


@cache
def _package_source() -> str:
    return digest([file_digest(path) for path in sorted(_PACKAGE.rglob("*.py"))])


def _source(cls: type) -> str:
    """A class's plain attributes and the file that defines it; for one typed into a notebook, its methods' code."""
    members = {name: member for name, member in vars(cls).items() if not name.startswith("__") or callable(member)}
    settings = {name: member for name, member in members.items() if _is_plain(member)}
    path = Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")
    if path.is_file():
        return digest(cls.__qualname__, settings, file_digest(path))
    return digest(settings, [marshal.dumps(code).hex() for code in map(_code, members.values()) if code])


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | None)


def _code(member: Any) -> CodeType | None:
    """Of a method, a static or class method, or a property."""
    function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    return function.__code__ if inspect.isfunction(function) else None
