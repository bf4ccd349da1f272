"""Runs the fp32 matmuls of linear layers through oneDNN on CPUs where torch's default, MKL, is slow.

The choice depends on the CPU's vendor, never on a timing, so that a machine always rounds in the same way.
"""

import os
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.processor import cpuinfo

MIN_ROWS = 64  # for fewer, compiling a kernel for the shape costs more than it saves
_CACHED_KERNELS = 12  # enough for one step


@cache
def onednn_is_faster() -> bool:
    """MKL leaves the AVX-512 of AMD's processors unused."""
    return (
        torch.backends.mkl.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and "AuthenticAMD" in cpuinfo()
    )


def linear_forward(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """What `nn.functional.linear` gives, without a gradient."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _weight_gradient(gradient: Tensor, rows: Tensor) -> Tensor:
    """`gradient.T @ rows`. oneDNN copies its first operand to transpose it, so the narrower one goes first."""
    if gradient.shape[1] <= rows.shape[1]:
        return linear_forward(gradient.T, rows.T)
    return linear_forward(rows.T, gradient.T).T.contiguous()


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weight)
        return linear_forward(rows, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (for_rows, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        flat = gradient.flatten(0, -2)
        return (
            linear_forward(gradient, weight.T) if for_rows else None,
            _weight_gradient(flat, rows.flatten(0, -2)) if for_weight else None,
            flat.sum(0) if for_bias else None,
        )


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    cpu_fp32 = rows.is_cpu and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if cpu_fp32 and rows.numel() >= MIN_ROWS * weight.shape[1] and not torch.compiler.is_compiling():
        return _LinearFunction.apply(rows, weight, bias)
    return nn.functional.linear(rows, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def speed_up(layers: nn.Module) -> None:
    """Switch an fp32 model to oneDNN. Call it before the first forward pass, when oneDNN reads its cache limits."""
    if not (torch.backends.mkldnn.enabled and onednn_is_faster()):
        return
    # By default it caches 1,024 kernels of up to 1 MB, one per shape, though packed batches seldom repeat a shape.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(_CACHED_KERNELS))
    for module in layers.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
