import os
import pty
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from nlpmt import console
from nlpmt.console import log

# Waits for its reader to go away, and then prints in every way that a run does.
WORK = """
import sys, time
from pathlib import Path
from nlpmt import console

with console.log_to_console(), console.log_to_file(Path(sys.argv[1])), console.progress("steps", 3) as advance:
    console.log.info("ready")
    sys.stdin.read()
    time.sleep(float(sys.argv[2]))
    for step in range(3):
        print("a plugin's words")
        print("its warning", file=sys.stderr)
        console.log.info("step %d", step)
        advance(1, 1)
    print("left in the buffer")
"""


def messages(text):
    return [line.partition("M: ")[2] for line in text.splitlines()]


@pytest.mark.parametrize(
    ("open_ends", "pause"), [(os.pipe, 0), (pty.openpty, 0), (pty.openpty, 0.4)], ids=["pipe", "terminal", "bar first"]
)
def test_work_outlives_its_reader(open_ends, pause, tmp_path):
    reader, writer = open_ends()
    command = [sys.executable, "-c", WORK, tmp_path / "log.log", str(pause)]
    environment = os.environ | {"TERM": "xterm", "PYTHONUNBUFFERED": ""}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=writer, stderr=writer, env=environment) as process:
        os.close(writer)
        with open(reader, "rb") as shown:
            assert any(b"ready" in line for line in shown)
    assert process.returncode == 0
    lines = messages((tmp_path / "log.log").read_text())
    assert [line for line in lines if "Nothing more can be printed" not in line] == [
        "ready",
        "step 0",
        "step 1",
        "step 2",
    ]


def test_output_to_a_full_disk_is_given_up_with_a_word(monkeypatch, capsys):
    with open("/dev/full", "w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        with console.log_to_console():
            log.info("one")
            log.info("two")
    assert capsys.readouterr().err == "Nothing more can be printed (No space left on device), and the work goes on.\n"


def test_a_log_on_a_full_disk_gives_one_warning(capsys):
    with console.log_to_console(), console.log_to_file(Path("/dev/full")):
        log.info("one")
        log.info("two")
    out, errors = capsys.readouterr()
    warning = "Cannot write to /dev/full: No space left on device. Lines may be missing from it."
    assert (messages(out), errors) == (["one", warning, "two"], "")


def train(monkeypatch, seconds):
    """Steps of 8 examples that take these times."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(console, "time", clock)
    with console.progress("pretrain", 110, done=10) as advance:
        for step in seconds:
            clock.now += step
            advance(1, 8, "loss 1")


def test_the_first_estimate_is_early_and_leaves_out_the_first_step(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as under a notebook's kernel, which makes no terminal of a pipe
    with console.log_to_console():
        train(monkeypatch, [100, *[0.5] * 99])
    assert messages(capsys.readouterr().out) == [
        "pretrain: 17/110, 16.0 examples/s, loss 1, 0:00:46 left",
        "pretrain: 77/110, 16.0 examples/s, loss 1, 0:00:16 left",
    ]


def test_a_notebook_gets_one_line_that_is_written_over_and_the_file_its_estimates(monkeypatch, capsys, tmp_path):
    with console.log_to_console(), console.log_to_file(tmp_path / "log.log"):
        log.handlers[-2].in_notebook = True
        train(monkeypatch, [0.25] * 49)
    _, *drawn, blank, rest = capsys.readouterr().out.split("\r")
    assert (
        len(drawn) == 12 and drawn[-1] == "pretrain ██████████░░░░░░░░░░ 59/110, 32.0 examples/s, loss 1, 0:00:13 left"
    )
    assert (blank, rest) == (" " * len(drawn[-1]), "")
    assert messages((tmp_path / "log.log").read_text()) == ["pretrain: 23/110, 32.0 examples/s, loss 1, 0:00:22 left"]
