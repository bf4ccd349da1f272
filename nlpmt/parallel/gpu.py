"""Starts CUDA on the chosen GPUs, explains why it cannot, and selects torch's kernels for the length of a block."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from nlpmt.errors import ConfigError, is_out_of_memory


def compute_capability(gpu: int) -> int:
    """Its major number. This starts the driver, but creates no context, and so takes none of the GPU's memory."""
    with _explaining_failure(gpu):
        return torch.cuda.get_device_capability(gpu)[0]


def start(gpu: int) -> None:
    """Run a first kernel, which fails if another process has the GPU to itself, or if torch was not built for it."""
    with _explaining_failure(gpu):
        torch.ones(1, device=f"cuda:{gpu}").item()


@contextmanager
def _explaining_failure(gpu: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        if is_out_of_memory(error):
            raise
        words = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"cuda: GPU {gpu} cannot start. Set cuda = -1 for the CPU, or list other GPUs. If the driver is too old or "
            f"the GPU is not supported, update the driver or install another build of torch than {torch.__version__}. "
            f"The error was: {words}"
        ) from error


@contextmanager
def kernel_settings(precision: str) -> Iterator[None]:
    """Keep SDPA off cuDNN, which builds a plan for each new shape, and switch TF32 on if `precision` asks for it.

    Both settings are global, so they hold in every thread. Only a block that has changed one restores it, so blocks
    that overlap in several threads still leave it as it was.
    """
    backend = torch.backends.cuda
    with ExitStack() as undo:
        if backend.cudnn_sdp_enabled():
            backend.enable_cudnn_sdp(False)
            undo.callback(backend.enable_cudnn_sdp, True)
        if precision == "tf32" and not tf32_is_on():
            _switch_tf32_on(undo)
        yield


def tf32_is_on() -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def _switch_tf32_on(undo: ExitStack) -> None:
    """torch has an old switch and a new one. Reading the old one raises if they disagree; setting it sets both."""
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision

    def restore_new_switch() -> None:
        matmul.fp32_precision = "none"  # inherit, since the getter does not tell an inherited value from its own
        if matmul.fp32_precision != before:
            matmul.fp32_precision = before

    undo.callback(restore_new_switch)
    try:
        undo.callback(setattr, matmul, "allow_tf32", matmul.allow_tf32)
    except RuntimeError:  # the caller has left the old one on, and the new one off
        matmul.fp32_precision = "tf32"
    else:
        matmul.allow_tf32 = True
