"""Compares one variant of a back end's operation, and its gradients, with the reference in fp64 on the CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nlpmt.kernels.masks import KeyedMask
from nlpmt.kernels.reference import Backend
from nlpmt.kernels.sequences import AttentionForm, Sequences

# For the largest error in a tensor, as a share of its largest entry.
TOLERANCES = {torch.float32: 5e-5, torch.float16: 5e-3, torch.bfloat16: 3e-2}
TF32_TOLERANCE = 1e-2
_LENGTHS = (37, 1, 139)
_RATE = 0.25

# Given a back end and the inputs on its device, computes the output.
Operation = Callable[..., Tensor]


class Variant(NamedTuple):
    """All that makes Triton compile an operation's kernels anew."""

    operation: str  # the name of a method of `Backend`
    device: torch.device
    dtype: torch.dtype
    width: int
    drops: bool = True
    banded: bool = False  # causal, or with a window
    tf32: bool = False
    bias: bool = False

    @property
    def tolerance(self) -> float:
        return TF32_TOLERANCE if self.tf32 else TOLERANCES[self.dtype]


def largest_error(backend: Backend, variant: Variant) -> float:
    """Runs in a new thread, which has none of the caller's autocast, `no_grad` or saved-tensor hooks."""

    def measure() -> float:
        # Otherwise the backward pass waits for the device's autograd thread, which may be the caller.
        with torch.autograd.set_multithreading_enabled(False):
            return compare(backend, variant.device, *_CASES[variant.operation](variant))

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(measure).result()


def compare(backend: Backend, device: torch.device, operation: Operation, inputs: Sequence[Tensor]) -> float:
    """The largest relative error in the output and the inputs' gradients. It is NaN if one of them holds a NaN."""
    found = _with_gradients(backend, operation, [tensor.to(device) for tensor in inputs])
    expected = _with_gradients(Backend(), operation, [tensor.double() for tensor in inputs])
    errors = [(own.cpu() - right).abs().max() / right.abs().max() for own, right in zip(found, expected, strict=True)]
    return float(torch.stack(errors).max())


def _with_gradients(backend: Backend, operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    output = operation(backend, *leaves)
    gradient = noise(*output.shape, seed=1).bfloat16().to(output)  # exact in every dtype
    return [output.detach(), *torch.autograd.grad(output, leaves, gradient)]


def noise(*shape: int, seed: int = 0) -> Tensor:
    """Normal numbers in fp32, drawn without torch's global RNG."""
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, dtype=np.float32))


def mask_for(x: Tensor, rate: float = _RATE) -> KeyedMask:
    """Arbitrary keys for the rows of `x`, which depend on its shape alone."""
    keys = np.random.default_rng(0).integers(-(1 << 63), 1 << 63, x.shape[:-1], dtype=np.int64)
    return KeyedMask(torch.from_numpy(keys).to(x.device), "probe", rate)


def _attention(variant: Variant) -> tuple[Operation, list[Tensor]]:
    scale = variant.width**-0.5
    forms = [AttentionForm(scale, causal=True), AttentionForm(scale, window=20)]

    def operation(backend: Backend, *states: Tensor) -> Tensor:
        query, key, value = torch.cat(states, dim=1).split([4, 2, 2], dim=1)
        within, mask = Sequences(np.array(_LENGTHS), query.device), mask_for(query) if variant.drops else None
        chosen = forms if variant.banded else [AttentionForm(scale)]
        return torch.stack([backend.attention(query, key, value, within, form, mask) for form in chosen])

    states = noise(sum(_LENGTHS), 8, variant.width).to(variant.dtype)
    return operation, list(states.split([4, 2, 2], dim=1))


def _dropout(variant: Variant) -> tuple[Operation, list[Tensor]]:
    """This kernel is compiled for the alignment of a width, so the probe takes one that needs several blocks."""
    return lambda backend, x: backend.dropout(x, mask_for(x)), [noise(21, 160 + variant.width).to(variant.dtype)]


def _dropout_add_norm(variant: Variant) -> tuple[Operation, list[Tensor]]:
    def operation(backend: Backend, x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        norm = nn.LayerNorm(variant.width, elementwise_affine=False)
        vars(norm).update(weight=weight, bias=bias)
        return backend.dropout_add_norm(x, residual, norm, mask_for(x) if variant.drops else None)

    x, residual = noise(2, 21, variant.width)
    parameters = [noise(variant.width, seed=seed) for seed in (2, 3)[: 1 + variant.bias]]
    return operation, [x.to(variant.dtype), residual + 1, *parameters]


_CASES = {"attention": _attention, "dropout": _dropout, "dropout_add_norm": _dropout_add_norm}
