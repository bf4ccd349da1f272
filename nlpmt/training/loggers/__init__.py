"""Sends a run's curves to TensorBoard and other trackers. Importing this registers the built-in loggers."""

from nlpmt.training.loggers import mlflow, tensorboard, wandb
from nlpmt.training.loggers.base import Logger, check_loggers, register_logger
from nlpmt.training.loggers.group import Loggers

__all__ = ["Logger", "Loggers", "check_loggers", "register_logger"]
