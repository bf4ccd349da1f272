"""Chooses the back end for a device. Triton is imported only for a GPU."""

import os
import threading

import torch

from nlpmt.console import log
from nlpmt.errors import ConfigError
from nlpmt.kernels.blockwise import Blockwise
from nlpmt.kernels.probe import Variant
from nlpmt.kernels.reference import Backend

SWITCH = "NLPMT_KERNELS"
_TORCH = Blockwise()
_chosen: dict[torch.device, Backend] = {}
_choosing = threading.Lock()


def backend_for(device: torch.device) -> Backend:
    """Inside `torch.compile` it is always torch's, whose operations the compiler can fuse."""
    if device.type != "cuda" or torch.compiler.is_dynamo_compiling() or torch_is_forced():
        return _TORCH
    if device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if device not in _chosen:
        with _choosing:
            if device not in _chosen:
                _chosen[device] = _choose(device)
    return _chosen[device]


def describe(device: torch.device) -> str:
    """The back end that computes on the device, such as `torch` or `triton 3.6.0`. A run's bits depend on it."""
    return backend_for(device).name


def torch_is_forced() -> bool:
    """Whether the environment rules out Triton. Raises if its value is unknown."""
    choice = os.environ.get(SWITCH) or "auto"
    if choice not in ("auto", "torch"):
        raise ConfigError(f"The environment has {SWITCH}={choice}. Set it to auto or torch, or unset it.")
    return choice == "torch"


def _choose(device: torch.device) -> Backend:
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        log.info("The Triton kernels need an NVIDIA GPU of compute capability 8 or more, so %s uses torch's.", device)
        return _TORCH
    try:
        from nlpmt.kernels.triton_backend import TritonBackend
    except Exception as failure:  # a Triton that does not fit this torch or Python fails in many ways
        log.warning("Triton does not load (%s), so torch's slower operations take its place.", failure)
        return _TORCH
    # The smallest kernel shows whether any can be built here, so that `describe` is right before the first step.
    backend = TritonBackend()
    return backend if backend.passes(Variant("dropout", device, torch.float32, 8)) else _TORCH
