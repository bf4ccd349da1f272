"""Changes the global state of the process for the length of a block, and restores it, also after an error."""

import copy
import logging
import os
import random
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

Scoped = AbstractContextManager[None]


@contextmanager
def restored(get: Callable[[], Any], put: Callable[[Any], object], *value: object) -> Iterator[None]:
    """Restore a setting after the block, given its getter and its setter. With a `value`, set it meanwhile."""
    before = get()
    try:
        if value:
            put(*value)
        yield
    finally:
        if get() != before:  # some setters have side effects
            put(before)


def attribute(owner: object, name: str, *value: object) -> Scoped:
    return restored(lambda: copy.copy(getattr(owner, name)), partial(setattr, owner, name), *value)


def log_level(logger: logging.Logger, *value: int) -> Scoped:
    return restored(lambda: logger.level, logger.setLevel, *value)


def environment() -> Scoped:
    def put(variables: dict[str, str]) -> None:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)

    return restored(os.environ.copy, put)


def deterministic_algorithms(*value: tuple[bool, bool]) -> Scoped:
    """The value is whether torch uses them, and whether it only warns where it has none."""
    import torch

    return restored(
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda flags: torch.use_deterministic_algorithms(flags[0], warn_only=flags[1]),
        *value,
    )


@contextmanager
def preserved(with_environment: bool = True) -> Iterator[None]:
    """Undo whatever a block does to the settings below. A library that it is first to import keeps its loggers."""
    with ExitStack() as stack:
        for setting in (*_computing(), *_reporting(), *[environment()] * with_environment):
            stack.enter_context(setting)
        yield


@contextmanager
def random_generators() -> Iterator[None]:
    """Undo what a block draws from the global generators of Python, NumPy and torch."""
    import numpy as np
    import torch

    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(gpus), restored(random.getstate, random.setstate), ExitStack() as stack:
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))  # arrays, which `!=` cannot compare
        yield


def _computing() -> Iterator[AbstractContextManager[Any]]:
    import torch
    from threadpoolctl import threadpool_limits

    if torch.cuda.is_initialized():
        yield torch.cuda.device(torch.cuda.current_device())
    yield random_generators()
    yield threadpool_limits()
    yield restored(torch.get_num_threads, torch.set_num_threads)
    yield restored(torch.get_default_dtype, torch.set_default_dtype)
    yield deterministic_algorithms()
    yield from (attribute(torch.backends.cudnn, name) for name in ("benchmark", "deterministic"))


def _reporting() -> Iterator[AbstractContextManager[Any]]:
    yield warnings.catch_warnings()
    yield attribute(sys, "excepthook")  # torch.distributed wraps it
    for number in signal.valid_signals() if threading.current_thread() is threading.main_thread() else ():
        if signal.getsignal(number) is not None:  # a handler that was installed from C cannot be put back
            yield restored(partial(signal.getsignal, number), partial(signal.signal, number))
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            yield log_level(logger)
            yield from (attribute(logger, name) for name in ("handlers", "filters", "propagate", "disabled"))
    # The hub's come first, and so are restored last: transformers' switch also sets them.
    if hub := sys.modules.get("huggingface_hub.utils"):
        switch = {True: hub.disable_progress_bars, False: hub.enable_progress_bars}
        yield restored(hub.are_progress_bars_disabled, lambda disabled: switch[disabled]())
    if own := sys.modules.get("transformers.utils.logging"):
        yield progress_bars(own)


def progress_bars(hf_logging: Any, *value: bool) -> Scoped:
    switch = {True: hf_logging.enable_progress_bar, False: hf_logging.disable_progress_bar}
    return restored(hf_logging.is_progress_bar_enabled, lambda enabled: switch[enabled](), *value)
