"""Runs tests of Triton kernels on the CPU, in Triton's interpreter, and again on a GPU.

Triton reads `TRITON_INTERPRET` when it is imported, so the interpreter has a process of its own. There it is made
stricter than a GPU: a kernel may touch only the entries of the tensors that it was given, and must not write one twice,
and fresh memory holds NaN.
"""

import functools
import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch

from nlpmt.kernels import triton_launch


@functools.cache
def _worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)


def stop():
    _worker().shutdown()
    _worker.cache_clear()


def on_both(test):
    """Gives the test a `device`. Its other arguments must be picklable."""

    @pytest.mark.parametrize(
        "device", [pytest.param("cpu", id="interpreter"), pytest.param("cuda", marks=pytest.mark.gpu)]
    )
    @functools.wraps(test)
    def run(device, **arguments):
        if device == "cuda":
            test(torch.device("cuda", 0), **arguments)
        else:
            _worker().submit(_call, test.__module__, test.__name__, arguments).result()

    return run


def _call(module, name, arguments):
    getattr(importlib.import_module(module), name).__wrapped__(torch.device("cpu"), **arguments)


def _addresses(tensor):
    offsets = sum(
        np.ix_(*(np.arange(size) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)))
    )
    return tensor.data_ptr() + np.ravel(offsets) * tensor.element_size()


def _start():
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder as Builder
    from triton.runtime.interpreter import TensorHandle

    load, store, dot = Builder.create_masked_load, Builder.create_masked_store, Builder.create_dot
    launch, reads, writes = triton_launch.launch, [], []

    def recording(access, record, mask_at):
        def recorded(self, pointers, *rest):
            record.append(pointers.data[rest[mask_at].data].astype(np.int64))
            return access(self, pointers, *rest)

        return recorded

    def widened(tile):
        """The interpreter would multiply the bit patterns of bf16."""
        is_bf16 = tile.dtype == tl.bfloat16
        return TensorHandle((tile.data.astype(np.uint32) << 16).view(np.float32), tl.float32) if is_bf16 else tile

    def checked_launch(kernel, grid, *args, **options):
        reads.clear(), writes.clear()
        launch(kernel, grid, *args, **options)
        given = np.concatenate([_addresses(arg) for arg in args if isinstance(arg, torch.Tensor)])
        assert np.isin(np.concatenate(reads + writes), given).all(), "out of bounds"
        written = np.concatenate(writes)
        assert len(np.unique(written)) == len(written), "written twice"

    Builder.create_masked_load, Builder.create_masked_store = recording(load, reads, 0), recording(store, writes, 1)
    Builder.create_dot = lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest)
    triton_launch.launch = checked_launch
    new_empty = torch.Tensor.new_empty
    torch.Tensor.new_empty = lambda *given, **options: _spoiled(new_empty(*given, **options))


def _spoiled(tensor):
    return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor
