"""Writes a run's curves to curves.jsonl, and hands them to its loggers, none of which can end or change the run."""

import copy
import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from textwrap import shorten
from typing import Any, Self

from nlpmt import process_state, storage
from nlpmt.config import Config, defining_settings
from nlpmt.console import log
from nlpmt.errors import RunError
from nlpmt.run_files import CURVES, RUN_ID, TENSORBOARD
from nlpmt.training.loggers.base import LOGGERS, Logger


class Loggers:
    """The loggers of one command, in the main process. They are closed with `results`, once that is set."""

    def __init__(self, config: Config, is_main: bool, resumes: bool) -> None:
        self.interval = config.log_interval
        self.results: Mapping[str, Any] | None = None
        self._config, self._run_dir, self._is_main, self._resumes = config, config.run_dir, is_main, resumes
        self._open: dict[str, Logger] = {}
        self._failed: set[str] = set()
        self._last_steps: dict[tuple[str, str], int] = {}  # by phase and curve

    def __enter__(self) -> Self:
        if self._is_main:
            config, run_id = self._config, self._resume()
            settings = {"exp_name": config.exp_name, "run_name": config.run_name, **defining_settings(config)}
            for name in dict.fromkeys(config.loggers):
                with self._guarded(name):
                    self._open[name] = LOGGERS[name](self._run_dir, run_id, copy.deepcopy(settings))
        return self

    def __exit__(self, *_: object) -> None:
        for name, logger in self._open.items():
            with self._guarded(name):
                logger.close(copy.deepcopy(self.results))

    def log(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        """After a crash, the steps since the last checkpoint are made again, and their points are left out."""
        new = {name: value for name, value in values.items() if step > self._last_steps.get((phase, name), -1)}
        if not (new and self._is_main):
            return
        storage.append_line(self._run_dir / CURVES, json.dumps({"phase": phase, "step": step, **new}))
        for name, logger in self._open.items():
            if name not in self._failed:
                with self._guarded(name):
                    logger.log(phase, step, dict(new))

    def _resume(self) -> str:
        """Find where each curve has got to, and return the run's id. A run that has stored nothing starts anew."""
        folder = self._run_dir
        if not self._resumes:
            for name in (RUN_ID, CURVES, TENSORBOARD):
                storage.remove(folder / name)
        for point in storage.mend_json_lines(folder / CURVES):
            self._last_steps |= {(point["phase"], name): point["step"] for name in point}
        with suppress(FileNotFoundError):
            return (folder / RUN_ID).read_text(encoding="utf-8").strip()
        storage.write_text(folder / RUN_ID, f"{(run_id := secrets.token_hex(8))}\n")
        return run_id

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        try:
            with process_state.random_generators():
                yield
        except Exception as error:
            if name not in self._failed:
                reason = str(error) if isinstance(error, RunError) else f"{type(error).__name__}: {error}"
                log.warning("The logger %s has failed, and the run goes on without it. %s", name, shorten(reason, 400))
            self._failed.add(name)
