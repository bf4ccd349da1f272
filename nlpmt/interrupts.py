"""Defers Ctrl-C, SIGTERM and their like until the run can save a checkpoint and stop."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from nlpmt.errors import Interrupted

_ALWAYS_MEAN_STOP = (signal.SIGINT, signal.SIGTERM)
SIGNALS = (*_ALWAYS_MEAN_STOP, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
DUPLICATE_SECONDS = 1.0  # a terminal and a launcher may both deliver one key press

Handler = Callable[[int, FrameType | None], None]

_received: list[tuple[int, float]] = []
_ON_TERMINAL = [descriptor for descriptor in range(3) if os.isatty(descriptor)]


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


def ignored() -> list[int]:
    """Those of `SIGNALS` that this process ignores, as it does SIGHUP under `nohup`."""
    return [number for number in SIGNALS if signal.getsignal(number) == signal.SIG_IGN]


@contextmanager
def handled_by(handler: Handler) -> Iterator[None]:
    """Install a handler for `SIGNALS`. Python allows that on the main thread only; elsewhere this does nothing."""
    on_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, _Own(handler)) for number in SIGNALS if on_main and _is_free(number)}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


class _Own:
    """A handler of ours. Work outlives its terminal, so it does not get the SIGHUP of one that has closed."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def __call__(self, signum: int, frame: FrameType | None) -> None:
        if signum != signal.SIGHUP or all(map(os.isatty, _ON_TERMINAL)):
            self._handler(signum, frame)


def _is_free(number: int) -> bool:
    """An ignored signal stays ignored, and one to which the calling program has given a meaning keeps that."""
    present = signal.getsignal(number)
    if present in (signal.SIG_IGN, None):  # None was installed from C, and cannot be put back
        return False
    return number in _ALWAYS_MEAN_STOP or present == signal.SIG_DFL or isinstance(present, _Own)
