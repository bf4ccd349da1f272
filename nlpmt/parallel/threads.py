"""Runs jobs in parallel, each on one thread, so that the number of cores does not change any rounding.

torch would divide each operation among its threads instead, and the order of a sum would follow their number.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

from nlpmt.process_state import Scoped, restored

Job = TypeVar("Job")
Result = TypeVar("Result")


def set_torch_threads(count: int) -> None:
    """How many threads torch gives to each operation of the calling thread."""
    torch.get_num_threads()  # a thread's first call would otherwise undo the next line
    torch.set_num_threads(count)


def torch_threads(count: int) -> Scoped:
    return restored(torch.get_num_threads, torch.set_num_threads, count)


def without_autocast_cache() -> Scoped:
    """Threads share that cache. The gradients of a shared cast are added in 16 bits, in whichever order they come."""
    return restored(torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled, False)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Reused, since the matrix libraries set up buffers for each new thread."""
    return ThreadPoolExecutor(threads, "nlpmt", set_torch_threads, (1,))


def in_threads(function: Callable[[Job], Result], jobs: Sequence[Job], threads: int) -> list[Result]:
    """The result of each job. They start in order, and none is still running when this returns or raises."""
    if min(threads, len(jobs)) <= 1:
        return [function(job) for job in jobs]
    futures = [_pool(threads).submit(function, job) for job in jobs]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])


def balanced(tensors: Iterable[Tensor], count: int) -> list[list[Tensor]]:
    """The tensors in at most `count` lists, with about as many elements in each."""
    lists: list[list[Tensor]] = [[] for _ in range(count)]
    loads = [0] * count
    for tensor in sorted(tensors, key=Tensor.numel, reverse=True):
        lightest = loads.index(min(loads))
        lists[lightest].append(tensor)
        loads[lightest] += tensor.numel()
    return [own for own in lists if own]
