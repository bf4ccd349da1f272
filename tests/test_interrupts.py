import os
import pty
import signal
import subprocess
import sys

import pytest

from nlpmt import interrupts, process_state
from tests import support

# Takes the terminal for its own, as a login shell does, and so gets the kernel's SIGHUP when it closes.
IN_A_TERMINAL = """
import fcntl, signal, sys, termios
from nlpmt import interrupts

fcntl.ioctl(0, termios.TIOCSCTTY)
with interrupts.deferred():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    print("ready", flush=True)
    signal.sigwait([signal.SIGHUP])
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.raise_signal(signal.SIGHUP)
    sys.exit(interrupts.pending())
"""


def handler_of(number, handler):
    return process_state.restored(lambda: signal.getsignal(number), lambda new: signal.signal(number, new), handler)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"])
@pytest.mark.parametrize("before", ["default", "ignored", "the caller's"])
def test_which_signals_are_taken_over(name, before):
    number, calls = signal.Signals[name], []
    handler = {"default": signal.SIG_DFL, "ignored": signal.SIG_IGN}.get(before, lambda *_: calls.append(name))
    with handler_of(number, handler):
        with interrupts.handled_by(interrupts.stop_at_once), interrupts.deferred():
            signal.raise_signal(number)
            held = interrupts.pending()
        assert signal.getsignal(number) == handler
    left = before == "the caller's" and name not in ("SIGINT", "SIGTERM")
    assert (held, calls) == (0 if left or before == "ignored" else number, [name] * left)


@pytest.mark.parametrize(("closes", "held"), [(True, 0), (False, signal.SIGHUP)])
def test_a_hangup_stops_work_unless_the_terminal_has_closed(closes, held):
    ours, its = pty.openpty()
    options = {"stdin": its, "stdout": subprocess.PIPE, "start_new_session": True, "cwd": support.ROOT}
    with subprocess.Popen([sys.executable, "-c", IN_A_TERMINAL], **options) as process:
        os.close(its)
        process.stdout.readline()
        os.close(ours) if closes else process.send_signal(signal.SIGHUP)
        assert process.wait(60) == held
    if not closes:
        os.close(ours)
