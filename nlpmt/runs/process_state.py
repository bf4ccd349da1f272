"""Saves and restores the global state of the process, so that a run leaves its caller's as it found it."""

import copy
import logging
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from nlpmt import interrupts

Setting = tuple[Callable[[], Any], Callable[[Any], object]]
"""A getter and its setter."""


@contextmanager
def preserved(environment: bool = True) -> Iterator[None]:
    """Undo a block's changes to random generators, logging, warnings, signals, threads and torch's flags.

    A library that is first imported inside the block keeps the loggers that it sets up.
    """
    with ExitStack() as stack:
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        stack.enter_context(torch.random.fork_rng(gpus))
        if gpus:
            stack.enter_context(torch.cuda.device(torch.cuda.current_device()))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        stack.enter_context(warnings.catch_warnings())
        stack.enter_context(interrupts.handlers_preserved())
        stack.enter_context(threadpool_limits())
        if environment:
            stack.enter_context(environment_preserved())
        for setting in (*_flags(), *_logging()):
            stack.enter_context(_restored(*setting))
        yield


@contextmanager
def environment_preserved() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


@contextmanager
def _restored(get: Callable[[], Any], put: Callable[[Any], object]) -> Iterator[None]:
    before = get()
    try:
        yield
    finally:
        if get() != before:  # some setters have side effects
            put(before)


def _attribute(owner: object, name: str) -> Setting:
    return lambda: copy.copy(getattr(owner, name)), lambda value: setattr(owner, name, value)


def _switch(if_true: Callable[[], None], if_false: Callable[[], None]) -> Callable[[bool], None]:
    return lambda value: if_true() if value else if_false()


def _flags() -> Iterator[Setting]:
    yield torch.get_num_threads, torch.set_num_threads
    yield torch.get_default_dtype, torch.set_default_dtype
    yield torch.is_grad_enabled, torch.set_grad_enabled
    yield (
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda flags: torch.use_deterministic_algorithms(flags[0], warn_only=flags[1]),
    )
    yield _attribute(torch.backends.cudnn, "benchmark")
    yield _attribute(torch.backends.cudnn, "deterministic")
    yield _attribute(sys, "excepthook")  # torch.distributed wraps it


def _logging() -> Iterator[Setting]:
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            yield _attribute(logger, "level")[0], logger.setLevel
            yield from (_attribute(logger, name) for name in ("handlers", "filters", "propagate", "disabled"))
    # The hub's comes first, and so is restored last: transformers' switch also sets it.
    if hub := sys.modules.get("huggingface_hub.utils"):
        yield hub.are_progress_bars_disabled, _switch(hub.disable_progress_bars, hub.enable_progress_bars)
    if bars := sys.modules.get("transformers.utils.logging"):
        yield bars.is_progress_bar_enabled, _switch(bars.enable_progress_bar, bars.disable_progress_bar)
