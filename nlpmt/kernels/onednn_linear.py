"""The linear layers' fp32 products through oneDNN, on the processors that torch's usual library, MKL, serves badly.

The choice follows the processor's make, never a timing, so that one machine always rounds in one way.
"""

import os
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.processor import cpuinfo

FEWEST_ROWS = 64  # below that, making a kernel for the shape costs more than it saves
_KEPT_KERNELS = 12  # those of one step


@cache
def onednn_is_faster() -> bool:
    """MKL leaves the AVX-512 of AMD's processors unused."""
    return (
        torch.backends.mkl.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and "AuthenticAMD" in cpuinfo()
    )


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """What `nn.functional.linear` gives, without a gradient."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows if context.needs_input_grad[1] else None, weight)
        return product(rows, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (for_rows, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        flat = gradient.flatten(0, -2)
        return (
            product(gradient, weight.T) if for_rows else None,
            flat.T @ rows.flatten(0, -2) if for_weight else None,  # oneDNN would copy to transpose, and gain nothing
            flat.sum(0) if for_bias else None,
        )


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        plain = input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if plain and input.numel() >= FEWEST_ROWS * self.in_features and not torch.compiler.is_compiling():
            return _Product.apply(input, self.weight, self.bias)
        return super().forward(input)


def speed_up(layers: nn.Module) -> None:
    """For a model that will run in fp32, before its first pass: oneDNN reads its limits when it first runs."""
    if not (torch.backends.mkldnn.enabled and onednn_is_faster()):
        return
    # It would keep 1,024 kernels of up to 1 MB, one for each shape, though a packed batch's seldom comes again.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(_KEPT_KERNELS))
    for module in layers.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
