"""The `Logger` base class, and the registry of loggers."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from nlpmt import extras
from nlpmt.config import Config
from nlpmt.errors import ConfigError, suggest
from nlpmt.registry import Registry

LoggerClass = TypeVar("LoggerClass", bound="type[Logger]")

LOGGERS: "Registry[Logger]" = Registry("logger")


class Logger:
    """Gets a run's curves and scores, in the main process. Each command that works on the run makes a new one.

    `run_id` stays the same when the run resumes. `settings` are its names and the keys that define it, as JSON values.
    """

    def __init__(self, run_dir: Path, run_id: str, settings: Mapping[str, Any]) -> None:
        self.run_dir, self.run_id, self.settings = run_dir, run_id, settings

    def log(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        """Take a point of each of the named curves. Each phase counts its own steps, and no point comes twice."""

    def close(self, results: Mapping[str, Any] | None) -> None:
        """The last call. It gets what results.json holds, or None if the run has stopped early."""


def register_logger(name: str) -> Callable[[LoggerClass], LoggerClass]:
    """A class decorator that lets the `loggers` key name a logger."""

    def register(cls: LoggerClass) -> LoggerClass:
        if not (isinstance(cls, type) and issubclass(cls, Logger)):
            raise ConfigError(f"register_logger({name!r}) needs a subclass of nlpmt.Logger.")
        LOGGERS.add(name, cls)
        return cls

    return register


def check_loggers(config: Config) -> None:
    """Refuse a logger that is unknown, or whose client is not installed."""
    for name in config.loggers:
        if name not in LOGGERS:
            raise ConfigError(f"loggers: there is no logger {name!r}. {suggest(name, LOGGERS)}")
        if name in ("wandb", "mlflow"):
            extras.require(f"The logger {name}", name)


def final_scores(results: Mapping[str, Any]) -> dict[str, float]:
    return {
        f"final/{split}/{task}/{metric}": value
        for task, splits in results["tasks"].items()
        for split, score in splits.items()
        for metric, value in score["metrics"].items()
    }
