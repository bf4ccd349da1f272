"""Defers Ctrl-C and SIGTERM until the run can save a checkpoint and stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from nlpmt.errors import Interrupted

SIGNALS = (signal.SIGINT, signal.SIGTERM)
DUPLICATE_SECONDS = 1.0  # a terminal and a launcher may both deliver one key press

_received: list[tuple[int, float]] = []


def pending() -> int:
    """The number of the signal that is being held back, or 0."""
    return _received[0][0] if _received else 0


@contextmanager
def deferred() -> Iterator[None]:
    """Hold signals back for `pending`. A second Ctrl-C stops at once."""

    def hold(signum: int, _: FrameType | None) -> None:
        if _received and signum == signal.SIGINT and time.monotonic() - _received[0][1] > DUPLICATE_SECONDS:
            raise Interrupted(signum)
        _received.append((signum, time.monotonic()))

    try:
        with handled_by(hold):
            yield
    finally:
        _received.clear()


def stop_at_once(signum: int, _: FrameType | None) -> None:
    """The handler for work that has nothing to save."""
    raise Interrupted(signum)


@contextmanager
def handled_by(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Install a handler for both signals. Python allows that on the main thread only; elsewhere this does nothing."""
    on_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in SIGNALS if on_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
