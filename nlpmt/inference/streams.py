"""Opens the input of `predict` and `evaluate`: files, pipes and standard input."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from nlpmt import storage
from nlpmt.errors import DataError
from nlpmt.inference.arguments import STANDARD, check_inputs
from nlpmt.tasks import Task
from nlpmt.tasks.inputs.layouts import InputFile, Reading, reading_of
from nlpmt.tasks.inputs.sniffing import sniff_format


@contextmanager
def opened(inputs: Sequence[str | Path], form: str | None = None) -> Iterator["Inputs"]:
    """`form` is an extension that outranks the files' own."""
    check_inputs(inputs)
    with TemporaryDirectory(prefix="nlpmt-") as scratch:
        yield Inputs(inputs, form, Path(scratch))


class Inputs:
    """Files that any number of tasks can read. Readers pass over one more than once, so a pipe is first copied."""

    def __init__(self, inputs: Sequence[str | Path], form: str | None, scratch: Path) -> None:
        self.form, self.scratch = form, scratch
        self.files = [_on_disk(given, scratch / f"input-{number}") for number, given in enumerate(inputs)]
        self._versions = [_version(file) for file in self.files]

    def __str__(self) -> str:
        return ", ".join(file.name for file in self.files)

    def readings(self, task: Task, with_labels: bool = True) -> list[Reading]:
        """How the task reads each file."""
        return [self._reading(task, file, with_labels) for file in self.files]

    def _reading(self, task: Task, file: InputFile, with_labels: bool) -> Reading:
        guessed = self.form is None and file.path.is_relative_to(self.scratch)
        if form := (sniff_format(task, file.path) if guessed else self.form):  # readers go by the extension
            link = Path(mkdtemp(dir=self.scratch), f"input.{form}")
            link.symlink_to(file.path)
            file = InputFile(link, file.name)
        try:
            return reading_of(task, file, self.scratch, with_labels)
        except DataError as error:
            if not guessed:
                raise
            taken = f"The content of {file.name} was taken for {form}; if it is not, give --format."
            raise DataError(f"{error} {taken}") from None

    def refuse_changes(self) -> None:
        for file, version in zip(self.files, self._versions, strict=True):
            if _version(file) != version:
                raise DataError(f"{file.name} changed while it was being predicted. Repeat the command.")


def _on_disk(given: str | Path, copy: Path) -> InputFile:
    path, name = Path(given), "standard input" if given == STANDARD else str(given)
    if given != STANDARD and (path.is_file() or path.is_dir()):
        return InputFile(path.absolute(), name)
    with storage.naming(copy), ExitStack() as stack, copy.open("wb") as sink:
        shutil.copyfileobj(sys.stdin.buffer if given == STANDARD else stack.enter_context(path.open("rb")), sink)
    if not copy.stat().st_size:
        raise DataError(f"{name} is empty. Give it some examples.")
    return InputFile(copy, name)


def _version(file: InputFile) -> tuple[int, int] | None:
    return ((found := file.path.stat()).st_size, found.st_mtime_ns) if file.path.exists() else None
