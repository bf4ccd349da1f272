"""Prints the log, tables and progress bars. No text is read as rich's markup."""

import io
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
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

log = logging.getLogger("nlpmt")
log.addHandler(logging.NullHandler())

READERS = "nlpmt.data.readers"  # the logger above theirs
PLAIN_PROGRESS_SECONDS = 30.0
_console = Console(markup=False, highlight=False, emoji=False)


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n\t")


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        if record.levelno < logging.ERROR:  # the command line prints errors, on standard error
            _console.print(self.format(record), style=style, soft_wrap=True)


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


def log_to_console(warnings_only: bool = False) -> AbstractContextManager[None]:
    return _attached(_ConsoleHandler(logging.WARNING if warnings_only else logging.INFO))


def log_to_file(path: Path) -> AbstractContextManager[None]:
    """The file also gets the debug lines, which repeat each score in jiant's format, for grep."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return _attached(logging.FileHandler(path, encoding="utf-8", errors="backslashreplace"))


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
    Console(file=text, width=width, color_system=None).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else printable(value, keep="\n")


@contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(units, examples, note)`: a bar on a terminal, and elsewhere a log line now and then."""
    started = reported = time.monotonic()
    at, seen = done, 0
    drawn = _console.is_terminal and any(isinstance(handler, _ConsoleHandler) for handler in log.handlers)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeRemainingColumn(),
        console=_console,
        transient=True,
        refresh_per_second=4,
    )
    row = bar.add_task(title, total=total, completed=done, note="")

    def advance(units: int, examples: int, note: str = "") -> None:
        nonlocal at, seen, reported
        at, seen, now = at + units, seen + examples, time.monotonic()
        elapsed = max(now - started, 1e-9)
        note = f"{seen / elapsed:,.1f} examples/s" + (note and f", {note}")
        if drawn:
            bar.update(row, completed=at, note=note)
        elif now - reported >= PLAIN_PROGRESS_SECONDS:
            reported = now
            if total is None:
                log.info("%s: %d, %s", title, at, note)
            else:
                left = timedelta(seconds=round((total - at) * elapsed / (at - done)))
                log.info("%s: %d/%d, %s, %s left", title, at, total, note, left)

    with bar if drawn else nullcontext():
        yield advance
