"""Hands a run's curves and scores to all of its loggers."""

import secrets
from collections.abc import Mapping
from typing import Any, Self

from nlpmt.config import Config, defining_settings
from nlpmt.training.loggers.base import LOGGERS, Logger


class Loggers:
    """The loggers of one command, in the main process. They are closed with `results`, once that is set."""

    def __init__(self, config: Config, is_main: bool) -> None:
        self.config, self.interval = config, config.log_interval
        self.results: Mapping[str, Any] | None = None
        self._names = config.loggers if is_main else ()
        self._open: list[Logger] = []

    def __enter__(self) -> Self:
        settings = defining_settings(self.config)
        self._open = [LOGGERS[name](self.config.run_dir, secrets.token_hex(8), settings) for name in self._names]
        return self

    def __exit__(self, *_: object) -> None:
        for logger in self._open:
            logger.close(self.results)

    def log(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        for logger in self._open:
            logger.log(phase, step, values)
