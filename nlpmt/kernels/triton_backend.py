"""The back end for NVIDIA's GPUs: Triton kernels, each used only once a probe has found it right."""

import subprocess
import threading

import torch
import triton
from torch import Tensor, nn

from nlpmt.console import log
from nlpmt.errors import RunError, is_out_of_memory
from nlpmt.kernels import probe, triton_attention, triton_dropout, triton_norm
from nlpmt.kernels.blockwise import Blockwise
from nlpmt.kernels.masks import KeyedMask
from nlpmt.kernels.probe import Variant
from nlpmt.kernels.reference import Backend
from nlpmt.kernels.sequences import AttentionForm, Sequences

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_probing = threading.Lock()  # replicas may be threads


class Kernels(Backend):
    """The kernels as they are, with no probe and no fallback."""

    def attention(
        self, query: Tensor, key: Tensor, value: Tensor, within: Sequences, form: AttentionForm, mask: KeyedMask | None
    ) -> Tensor:
        return triton_attention.attention(query, key, value, within, form, mask, _uses_tf32(query))

    def dropout(self, x: Tensor, mask: KeyedMask) -> Tensor:
        return triton_dropout.dropout(x, mask)

    def dropout_add_norm(self, x: Tensor, residual: Tensor, norm: nn.LayerNorm, mask: KeyedMask | None) -> Tensor:
        return triton_norm.dropout_add_norm(x, residual, norm, mask)


class TritonBackend(Blockwise):
    """A kernel checks no bounds, so any input that is not as it expects goes to the torch back end."""

    name = f"triton {triton.__version__}"

    def __init__(self) -> None:
        super().__init__()
        self._kernels = Kernels()
        self._problems: dict[Variant, str | None] = {}

    def attention(
        self, query: Tensor, key: Tensor, value: Tensor, within: Sequences, form: AttentionForm, mask: KeyedMask | None
    ) -> Tensor:
        tokens, heads, width = query.shape
        covered = (
            _covers(query, mask)
            and width <= triton_attention.MAX_WIDTH
            and query.dtype == key.dtype == value.dtype
            and key.shape == value.shape == (len(within.positions), key.shape[1], width)
            and tokens == key.shape[0]
            and heads % key.shape[1] == 0
        )
        banded = bool(form.causal or form.window)
        variant = Variant("attention", query.device, query.dtype, width, bool(mask), banded, _uses_tf32(query))
        if covered and self._may_use(variant):
            return self._kernels.attention(query, key, value, within, form, mask)
        return super().attention(query, key, value, within, form, mask)

    def dropout(self, x: Tensor, mask: KeyedMask) -> Tensor:
        if _covers(x, mask) and self._may_use(
            Variant("dropout", x.device, x.dtype, triton_dropout.unit_of(x.shape[-1]))
        ):
            return self._kernels.dropout(x, mask)
        return super().dropout(x, mask)

    def dropout_add_norm(self, x: Tensor, residual: Tensor, norm: nn.LayerNorm, mask: KeyedMask | None) -> Tensor:
        covered = (
            _covers(x, mask)
            and _is_plain(norm)
            and x.dim() == 2
            and x.shape == residual.shape == (x.shape[0], *norm.normalized_shape)
            and triton_norm.MIN_WIDTH <= x.shape[1] <= triton_norm.MAX_WIDTH
            and residual.dtype == torch.float32
        )
        if covered and self._may_use(
            Variant("dropout_add_norm", x.device, x.dtype, x.shape[1], bool(mask), bias=norm.bias is not None)
        ):
            return self._kernels.dropout_add_norm(x, residual, norm, mask)
        return super().dropout_add_norm(x, residual, norm, mask)

    def passes(self, variant: Variant) -> bool:
        """Whether the variant compiles, runs and agrees with the reference. It is probed once."""
        if variant not in self._problems:
            with _probing:
                if variant not in self._problems:
                    problem = self._problems[variant] = _problem_of(self._kernels, variant)
                    if problem:
                        log.warning("%s, so torch's slower operations take its place.", problem)
        return self._problems[variant] is None

    def _may_use(self, variant: Variant) -> bool:
        if self.passes(variant):
            return True
        if torch.are_deterministic_algorithms_enabled():  # as with `shards`: another replica's probe may have passed
            raise RunError(
                f"{self._problems[variant]}. A fallback on some replicas alone would break the equal bits of shards. "
                "Set NLPMT_KERNELS=torch in the environment of each, and repeat the command."
            )
        return False


def _covers(x: Tensor, mask: KeyedMask | None) -> bool:
    return x.dtype in _DTYPES and x.numel() > 0 and (mask is None or mask.rows.shape == x.shape[:-1])


def _is_plain(norm: nn.LayerNorm) -> bool:
    if type(norm).forward is not nn.LayerNorm.forward or (weight := norm.weight) is None:
        return False
    return all(own is None or (own.dtype == torch.float32 and own.is_contiguous()) for own in (weight, norm.bias))


def _uses_tf32(x: Tensor) -> bool:
    return x.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"


def _problem_of(kernels: Backend, variant: Variant) -> str | None:
    try:
        error = probe.largest_error(kernels, variant)
        if error <= variant.tolerance:
            return None
        cause = f"it is off by {error:.1e}, where {variant.tolerance:.0e} is allowed"
    except Exception as failure:  # Triton's errors have no common base
        if is_out_of_memory(failure):
            raise  # no fault of the kernel
        log.debug("The probe of %s failed.", variant, exc_info=True)
        cause = f"{type(failure).__name__}: {str(failure).strip().rpartition(chr(10))[2][:200]}"
        if isinstance(failure, subprocess.CalledProcessError):
            cause += "; Triton needs a C compiler and Python's headers, as in the package python3-dev"
    return f"The Triton kernel for {variant.operation} in {variant.dtype} does not work on {variant.device} ({cause})"
