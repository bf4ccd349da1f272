"""Prints the log, tables and progress bars. No text is read as rich's markup."""

import io
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from nlpmt import process_state
from nlpmt.errors import printable
from nlpmt.standard_streams import outliving_readers

log = logging.getLogger("nlpmt")
log.addHandler(logging.NullHandler())

READERS = "nlpmt.data.readers"  # the logger above theirs
FIRST_PROGRESS_SECONDS, PLAIN_PROGRESS_SECONDS = 3.0, 30.0  # until the first line in the log, and between later ones
NOTEBOOK_PROGRESS_SECONDS = 1.0
_NOTEBOOK_BAR_WIDTH = 20


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n\t")


class _ConsoleHandler(logging.Handler):
    """In a notebook too it prints text, which runs on in one output. There rich would display each line on its own."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self.console = Console(markup=False, highlight=False, emoji=False, force_jupyter=False)
        self.in_notebook = Console().is_jupyter
        self._status_width = 0

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        if record.levelno < logging.ERROR:  # the command line prints errors, on standard error
            self.show_status("")
            self.console.print(self.format(record), style=style, soft_wrap=True)

    def show_status(self, text: str) -> None:
        """Write over a notebook's last line. Of a terminal's means for that, it knows only the carriage return."""
        if text or self._status_width:
            print(f"\r{text.ljust(self._status_width)}", end="" if text else "\r", flush=True)
            self._status_width = len(text)

    @property
    def on_terminal(self) -> bool:
        """rich's own test believes FORCE_COLOR, which a notebook's kernel sets for every process that it starts."""
        return self.console.is_interactive and self.console.file.isatty() and not self.in_notebook


class _FileHandler(logging.FileHandler):
    """A log that cannot be written is no reason to stop. It is tried again with each line."""

    _warned = False

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(error := sys.exception(), OSError):
            super().handleError(record)
        elif not self._warned:
            self._warned = True
            log.warning("Cannot write to %s: %s. Lines may be missing from it.", self.baseFilename, error.strerror)

    def close(self) -> None:
        with suppress(OSError):  # for the lines that failed before
            super().close()


@contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
    handler.setFormatter(_PrintableFormatter("%(asctime)s: %(message)s", "%m/%d %I:%M:%S %p"))
    handler.addFilter(partial(_is_no_repeat, set()))
    log.addHandler(handler)
    try:
        with process_state.log_level(log, logging.DEBUG), process_state.attribute(log, "propagate", False):
            yield
    finally:
        log.removeHandler(handler)
        handler.close()


def _is_no_repeat(said: set[str], record: logging.LogRecord) -> bool:
    """A file is read many times, and what its reader says is shown once."""
    if not record.name.startswith(READERS):
        return True
    repeated = record.getMessage() in said
    said.add(record.getMessage())
    return not repeated


@contextmanager
def readers_warnings() -> Iterator[list[str]]:
    """Yield a list, which after the block holds the warnings that readers logged in it."""
    handler, found = BufferingHandler(sys.maxsize), list[str]()
    handler.setLevel(logging.WARNING)
    logging.getLogger(READERS).addHandler(handler)
    try:
        yield found
    finally:
        logging.getLogger(READERS).removeHandler(handler)
    found += dict.fromkeys(record.getMessage() for record in handler.buffer)


@contextmanager
def log_to_console(warnings_only: bool = False) -> Iterator[None]:
    with outliving_readers(), _attached(_ConsoleHandler(logging.WARNING if warnings_only else logging.INFO)):
        yield


def log_to_file(path: Path) -> AbstractContextManager[None]:
    """The file also gets the debug lines, which repeat each score in jiant's format, for grep."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return _attached(_FileHandler(path, encoding="utf-8", errors="backslashreplace"))


@contextmanager
def without_traceback(*kinds: type[BaseException]) -> Iterator[None]:
    """IPython shows only the message of such an error from the block, as the command line does."""
    try:
        yield
    except kinds as error:
        vars(error)["_render_traceback_"] = partial(list, [printable(f"{type(error).__name__}: {error}", keep="\n\t")])
        raise


def table(header: Sequence[str], rows: Iterable[Sequence[object]], width: int = 200) -> str:
    """A table as plain text. Floats get four decimals, and columns that hold numbers are set flush right."""
    rows = list(rows)
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, name in enumerate(header):
        numeric = any(isinstance(row[column], int | float) for row in rows)
        grid.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(_cell(value)) for value in row))
    return plain_text(grid, width)


def plain_text(grid: Table, width: int) -> str:
    text = io.StringIO()
    Console(file=text, width=width, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else printable(value, keep="\n")


class _Meter:
    """Counts work. Its speed leaves out the first advance, which may include compiling or warming up."""

    def __init__(self, total: int | None, done: int) -> None:
        self.total, self.at = total, done
        self.seconds = 0.0  # since the first advance
        self._first: tuple[float, int] | None = None
        self._examples = 0

    def add(self, units: int, examples: int) -> None:
        self.at += units
        if self._first is None:
            self._first = time.monotonic(), self.at
        else:
            self.seconds, self._examples = time.monotonic() - self._first[0], self._examples + examples

    def with_speed(self, note: str) -> str:
        speed = f"{self._examples / self.seconds:,.1f} examples/s" if self.seconds else ""
        return ", ".join(filter(None, (speed, note)))

    def summary(self, note: str) -> str:
        if self.total is None or self._first is None:
            return f"{self.at}, {self.with_speed(note)}"
        left = timedelta(seconds=round((self.total - self.at) * self.seconds / max(self.at - self._first[1], 1)))
        return f"{self.at}/{self.total}, {self.with_speed(note)}, {left} left"

    def bar(self) -> str:
        if not self.total:
            return ""
        return f"{'█' * (_NOTEBOOK_BAR_WIDTH * self.at // self.total):░<{_NOTEBOOK_BAR_WIDTH}} "


@contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(units, examples, note)`: a bar on a terminal or in a notebook, and a log line now and then."""
    handler = next((handler for handler in log.handlers if isinstance(handler, _ConsoleHandler)), None)
    bar = _terminal_bar(handler.console) if handler and handler.on_terminal else None
    row = bar.add_task(title, total=total, completed=done, note="") if bar else None
    notebook = handler if handler and handler.in_notebook else None
    meter, log_at, show_at = _Meter(total, done), FIRST_PROGRESS_SECONDS, NOTEBOOK_PROGRESS_SECONDS

    def advance(units: int, examples: int, note: str = "") -> None:
        nonlocal log_at, show_at
        meter.add(units, examples)
        if bar and row is not None:
            bar.update(row, completed=meter.at, note=meter.with_speed(note))
        if notebook and meter.seconds >= show_at:
            show_at = meter.seconds + NOTEBOOK_PROGRESS_SECONDS
            notebook.show_status(f"{title} {meter.bar()}{meter.summary(note)}")
        if meter.seconds >= log_at and meter.at != total:
            log_at = meter.seconds + PLAIN_PROGRESS_SECONDS
            log.log(logging.DEBUG if bar or notebook else logging.INFO, "%s: %s", title, meter.summary(note))

    try:
        with bar or nullcontext():
            yield advance
    finally:
        if notebook:
            notebook.show_status("")


def _terminal_bar(console: Console) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
    )
