"""Sets torch and BLAS to be deterministic, for the length of a run with `shards`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.utils.deterministic
from threadpoolctl import threadpool_limits

from nlpmt.errors import ConfigError
from nlpmt.parallel.threads import torch_threads
from nlpmt.process_state import attribute, deterministic_algorithms

CUBLAS_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
_FIXED_WORKSPACES = (":4096:8", ":16:8")  # the two under which cuBLAS promises to repeat itself


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """One thread for each operation of torch and of the metrics, and on a GPU no kernel with atomic adds."""
    import scipy.linalg  # noqa: F401  (it brings its own BLAS, which can be limited only once it is loaded)

    with ExitStack() as stack:
        stack.enter_context(torch_threads(1))
        stack.enter_context(threadpool_limits(1, "blas"))
        if device.type == "cuda":
            _fix_gpu_kernels(stack)
        yield


def _fix_gpu_kernels(undo: ExitStack) -> None:
    if CUBLAS_WORKSPACE not in os.environ:
        os.environ[CUBLAS_WORKSPACE] = _FIXED_WORKSPACES[0]
        undo.callback(os.environ.pop, CUBLAS_WORKSPACE)
    elif (workspace := os.environ[CUBLAS_WORKSPACE]) not in _FIXED_WORKSPACES:
        raise ConfigError(
            f"shards needs cuBLAS's fixed workspace, but the environment has {CUBLAS_WORKSPACE}={workspace}. "
            f"Unset it, or set it to {' or '.join(_FIXED_WORKSPACES)}."
        )
    undo.enter_context(deterministic_algorithms((True, False)))
    undo.enter_context(attribute(torch.backends.cudnn, "benchmark", False))  # it picks kernels by timing them
    # This would fill every new tensor, though none is read before it is written.
    undo.enter_context(attribute(torch.utils.deterministic, "fill_uninitialized_memory", False))
