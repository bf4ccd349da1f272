"""The exceptions that the command line turns into an exit status."""

import difflib
import errno
import re
import signal
from collections.abc import Iterable

MEMORY_NOTE = "Memory ran out"
# Only torch's GPU allocator has a class for it. CUDA, its libraries and the CPU allocator raise any RuntimeError.
_NO_MEMORY = re.compile(r"out of memory|_ALLOC_FAILED|can(no|')t allocate memory|not enough memory|bad_alloc", re.I)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_ON_GPU = re.compile(r"CUDA|Cuda|CUBLAS|CUDNN|NCCL|HIP")


class UserError(Exception):
    """A mistake that the user can fix. The message names the file, line or key, and the remedy."""


class ConfigError(UserError):
    """A setting is unknown, malformed or in conflict with another."""


class DataError(UserError):
    """A data file is missing or cannot be read."""


class BadRow(DataError):
    """One record is malformed; the rest of its file may be valid, so `skip_bad_rows` can skip it."""


class RunError(Exception):
    """The run cannot go on, for a reason that the message states in full: no traceback is needed."""


class Interrupted(BaseException):
    """Ctrl-C or another signal stopped the run. `in_order` is true if it stopped cleanly, between two steps."""

    def __init__(self, signum: int, in_order: bool = False) -> None:
        super().__init__(signum)
        self.signum, self.in_order = signum, in_order

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.signum).name}. Repeat the command to resume."


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):
        return type(error).__name__ == "OutOfMemoryError" or bool(_NO_MEMORY.search(str(error)))
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def is_out_of_gpu_memory(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and is_out_of_memory(error) and bool(_ON_GPU.search(_own_words(error)))


def out_of_memory_message(error: BaseException) -> str:
    """One line, with the advice that `training.memory` has noted on the error."""
    notes = [note for note in getattr(error, "__notes__", ()) if MEMORY_NOTE in note] or [f"{MEMORY_NOTE}."]
    words = _own_words(error)
    return f"{notes[0]} The error was: {words}" if words else notes[0]


def _own_words(error: BaseException) -> str:
    """Without the traceback that DataParallel puts in front, or the allocator's statistics and debugging hints."""
    lines = str(error).splitlines() or [""]
    line = next(filter(_NO_MEMORY.search, reversed(lines)), lines[0])
    return re.sub(r"^\[enforce fail .*?== 0\. | Of the allocated memory.*", "", line)


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A "Did you mean" hint. With no close match, `otherwise`, or else a list of the valid words."""
    words = sorted(known)
    if near := difflib.get_close_matches(word, words, n=1):
        return f"Did you mean {near[0]!r}?"
    more = ", ..." if len(words) > 20 else ""
    return otherwise or f"Choose from: {printable(', '.join(words[:20]))}{more}."


def printable(text: object, keep: str = "") -> str:
    """Control codes, line ends and marks that reverse the text are spelled out, except those in `keep`."""
    return _UNPRINTABLE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], str(text))
