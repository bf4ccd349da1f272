"""Lets several processes work in short turns, one at a time, so that a machine whose speed drifts slows all alike.

A timed process prints how long its turn took, and waits for a line on its standard input. This file needs the standard
library alone, since the peer's process imports it too.
"""

import gc
import json
import os
import runpy
import subprocess
import sys
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

_MARK = "<end of turn>"


class Clock:
    """Times the turns, inside a timed process."""

    def __init__(self) -> None:
        self._started = time.perf_counter()

    def end_turn(self, stage: str) -> None:
        print(_MARK, stage, time.perf_counter() - self._started, flush=True)
        if not sys.stdin.readline():  # the parent has exited
            os._exit(1)
        self._started = time.perf_counter()


@dataclass
class Command:
    """Arguments for Python, and what to add to its environment."""

    arguments: Sequence[object]
    environment: Mapping[str, str] = field(default_factory=dict)


def chained(commands: Sequence[Command]) -> Command:
    """One process that runs the commands' scripts in order, in the environment of the first."""
    if len(commands) == 1:
        return commands[0]
    return Command([__file__, *(json.dumps(own.arguments, default=str) for own in commands)], commands[0].environment)


def _run_scripts(commands: Sequence[str]) -> None:
    for sys.argv in map(json.loads, commands):
        sys.path[0] = os.path.dirname(sys.argv[0])
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
        except SystemExit as ended:
            if ended.code:
                raise
        gc.collect()  # frees the script's model


class _TimedProcess:
    def __init__(self, name: str, command: Command) -> None:
        self.name = name
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self._last_lines: deque[str] = deque(maxlen=20)
        self.process = subprocess.Popen(
            [sys.executable, "-u", *map(str, command.arguments)],
            env={**os.environ, **command.environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def wait(self) -> bool:
        """Wait for the end of its turn. Returns whether it wants another."""
        for line in self.process.stdout or ():
            if _MARK in line:
                stage, seconds = line.partition(_MARK)[2].split()[:2]
                self.seconds[stage].append(float(seconds))
                return True
            self._last_lines.append(line)
        if self.process.wait():
            raise ChildProcessError(f"{self.name} failed:\n{''.join(self._last_lines)}")
        return False

    def take_turn(self) -> bool:
        print(file=self.process.stdin, flush=True)
        return self.wait()


def in_turns(commands: Mapping[str, Command]) -> dict[str, dict[str, list[float]]]:
    """The seconds of each command's turns, by stage. The first turns, which include start-up, run concurrently."""
    with ExitStack() as stack:
        children = []
        for name, command in commands.items():
            children.append(_TimedProcess(name, command))
            stack.enter_context(children[-1].process)
            stack.callback(children[-1].process.kill)
        waiting = [child for child in children if child.wait()]
        while waiting:
            waiting = [child for child in waiting if child.take_turn()]
        return {child.name: child.seconds for child in children}


if __name__ == "__main__":
    _run_scripts(sys.argv[1:])
