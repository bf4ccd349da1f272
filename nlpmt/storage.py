"""Atomic writes, which a crash or a full disk cannot leave half done, and other file helpers."""

import errno
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nlpmt.errors import ConfigError, RunError, UserError

PARTIAL = ".partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def full_disk_message(error: BaseException, place: object = None) -> str | None:
    """What to tell the user, if the error is that a write found no room. Without a `place`, the error may name one."""
    # Libraries in Rust, such as safetensors and tokenizers, give the number only in their text.
    in_text = re.search(r"\(os error (\d+)\)$", str(error))
    number = int(in_text[1]) if in_text else getattr(error, "errno", None)
    if number not in _NO_ROOM:
        return None
    name = str(place or getattr(error, "filename", None) or "a file")
    name = re.sub(rf"(^|/)\.([^/]+){re.escape(PARTIAL)}(?=/|$)", r"\1\2", name)  # as it is called once it is whole
    return f"Cannot write {name}: {os.strerror(number)}. What was saved is intact: make room, and repeat the command."


@contextmanager
def naming(place: object) -> Iterator[None]:
    """If the block fills the disk, raise a RunError that names the file, as a failed write's own error does not."""
    try:
        yield
    except Exception as error:
        if message := full_disk_message(error, place):
            raise RunError(message) from error
        raise


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, which is synced and renamed to `path` if the block succeeds.

    The caller holds a lock, so anything already at the temporary path was left by a process that died.
    """
    scratch = path.with_name(f".{path.name}{PARTIAL}")
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(scratch)
        try:
            yield scratch
            for written in (*(scratch.iterdir() if scratch.is_dir() else ()), scratch):
                _sync(written)
            scratch.replace(path)
            _sync(path.parent)
        finally:
            remove(scratch)


@contextmanager
def writing_to(place: object, remedy: str) -> Iterator[None]:
    """Raise UserError if the block finds that the place cannot be written, which the user can mend."""
    try:
        with naming(place):
            yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            raise
        raise ConfigError(f"Cannot write to {place}: {error.strerror}. {remedy}") from error


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: object) -> None:
    # A file name that is not valid UTF-8 holds lone surrogates, and Python's escapes for them are JSON's too.
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n")


def append_line(path: Path, line: str) -> None:
    with naming(path), path.open("a", encoding="utf-8") as stream:
        stream.write(line + "\n")


def mend_json_lines(path: Path, keep: Callable[[Any], bool] = bool) -> list[Any]:
    """Drop the lines that are not to be kept, and one that a crash has cut short. Returns the values that are left."""
    values: list[Any] = []
    if path.exists():
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                values += filter(keep, [json.loads(line)])
        write_text(path, "".join(json.dumps(value) + "\n" for value in values))
    return values


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read a JSON file that has a `format` number. Raises ValueError if it is damaged."""
    value = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(value, dict) or not isinstance(value.get("format"), int):
        raise ValueError(f"{path.name} has no format number")
    if value["format"] > newest_format:
        raise UserError(
            f"{path} is in format {value['format']}, and this nlpmt reads up to format {newest_format}. Upgrade nlpmt."
        )
    return value


def read_tail(path: Path, size: int = 1 << 16) -> str:
    """The end of a log, which may be huge and may hold any bytes."""
    with path.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - size))
        return stream.read().decode(errors="replace")


def escape_formula(text: str) -> str:
    """Escape text so that a spreadsheet will not run it as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
