"""The exceptions that the command line turns into an exit status."""

import difflib
import signal
from collections.abc import Iterable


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
    """Ctrl-C or SIGTERM stopped the run. `in_order` is true if it stopped cleanly, between two steps."""

    def __init__(self, signum: int, in_order: bool = False) -> None:
        super().__init__(signum)
        self.signum, self.in_order = signum, in_order

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.signum).name}. Repeat the command to resume."


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A "Did you mean" hint. With no close match, `otherwise`, or else a list of the valid words."""
    words = sorted(known)
    if near := difflib.get_close_matches(word, words, n=1):
        return f"Did you mean {near[0]!r}?"
    more = ", ..." if len(words) > 20 else ""
    return otherwise or f"Choose from: {', '.join(words[:20])}{more}."
