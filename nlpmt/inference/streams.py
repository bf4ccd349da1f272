"""Opens the input and output of `predict` and `evaluate`: files, pipes and the standard streams."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from nlpmt import storage
from nlpmt.data import Example
from nlpmt.errors import DataError, UserError
from nlpmt.tasks import Task
from nlpmt.tasks.inputs.layouts import InputFile, from_files
from nlpmt.tasks.inputs.sniffing import sniff_format

STANDARD = "-"


@contextmanager
def examples_in(task: Task, inputs: Sequence[str | Path], form: str | None = None) -> Iterator[Iterator[Example]]:
    """The examples of files, pipes or standard input. `form` is an extension that outranks their own."""
    if inputs.count(STANDARD) > 1:
        raise UserError("Standard input can be read only once. Give one -.")
    with TemporaryDirectory(prefix="nlpmt-") as scratch:
        files = [_readable(task, given, form, Path(scratch, f"input-{n}")) for n, given in enumerate(inputs)]
        try:
            examples = from_files(task, files, Path(scratch))
        except DataError as error:
            guessed = [file for file in files if form is None and file.path.is_relative_to(scratch)]
            if not guessed:
                raise
            taken = f"{guessed[0].name} was taken for {guessed[0].path.suffix[1:]}"
            raise DataError(f"{error} The content of {taken}; if it is not, give --format.") from None
        yield examples


def _readable(task: Task, given: str | Path, form: str | None, copy: Path) -> InputFile:
    """Readers pass over a file more than once and go by its extension, so a pipe is first copied to one."""
    path, name = Path(given), "standard input" if given == STANDARD else str(given)
    if given != STANDARD and not path.exists():
        raise DataError(f"{name} does not exist. Check the file's name.")
    if given != STANDARD and (path.is_file() or path.is_dir()):
        if form is None:
            return InputFile(path, name)
        copy.symlink_to(path.absolute())
    else:
        with ExitStack() as stack, copy.open("wb") as sink:
            shutil.copyfileobj(sys.stdin.buffer if given == STANDARD else stack.enter_context(path.open("rb")), sink)
        if not copy.stat().st_size:
            raise DataError(f"{name} is empty. Give it some examples.")
    return InputFile(copy.rename(copy.with_suffix(f".{form or sniff_format(task, copy)}")), name)


@contextmanager
def output_file(path: Path, inputs: Sequence[str]) -> Iterator[IO[bytes]]:
    """It appears when the block has ended well, and whole. A pipe or a device is written to as it is."""
    if path.is_dir():
        raise UserError(f"--output {path} is a folder. Name a file.")
    if path.is_file() and any(_is_same(path, given) for given in inputs):
        raise UserError(f"--output {path} is the input, which would be lost. Name another file.")
    with ExitStack() as stack:
        try:
            special = path.exists() and not path.is_file()
            target = path if special else stack.enter_context(storage.atomic(path.resolve()))
            file = stack.enter_context(target.open("wb"))
        except OSError as error:
            raise UserError(f"Cannot write --output {path}: {error.strerror}. Name another file.") from error
        yield file


def _is_same(path: Path, given: str) -> bool:
    try:
        return path.samefile("/dev/stdin" if given == STANDARD else given)
    except OSError:
        return False
