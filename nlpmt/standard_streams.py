"""Lets work go on after the terminal or the pipe that it prints to has closed."""

import errno
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

log = logging.getLogger(__name__)


class _Guarded:
    """A text stream that leads to /dev/null from its first failed write on."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._given_up_on_error():
            self._stream.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        with self._given_up_on_error():
            self._stream.flush()

    @contextmanager
    def _given_up_on_error(self) -> Iterator[None]:
        """The descriptor is replaced, so that what is left in the buffer cannot fail at exit and change the status."""
        try:
            yield
        except OSError as error:
            with suppress(OSError), open(os.devnull, "wb") as nowhere:  # a stream may have no descriptor
                os.dup2(nowhere.fileno(), self._stream.fileno())
                log.debug(message := f"Nothing more can be printed ({error.strerror}), and the work goes on.")
                if error.errno not in (errno.EPIPE, errno.EIO):  # a file on a full disk, which someone will read
                    print(message, file=sys.stderr)


@contextmanager
def outliving_readers() -> Iterator[None]:
    """In the block, nothing that is printed raises OSError: neither the log, nor a progress bar, nor a plugin's."""
    with ExitStack() as stack:
        for name in ("stdout", "stderr"):
            if (stream := getattr(sys, name)) is not None:
                setattr(sys, name, guarded := _Guarded(stream))
                stack.callback(_restore, name, guarded)
        yield


def _restore(name: str, guarded: _Guarded) -> None:
    guarded.flush()
    if getattr(sys, name) is guarded:  # a plugin may have put its own there
        setattr(sys, name, guarded._stream)
