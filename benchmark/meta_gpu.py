"""Makes torch's meta device, which computes nothing, issue the operations that a GPU would, and counts them."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

META = torch.device("meta")

# CUDA's autocast policy, from the manual of torch.amp, for the functions that a transformer may call.
_IN_16_BITS = {"linear", "matmul", "mm", "bmm", "mv", "addmm", "baddbmm", "einsum", "scaled_dot_product_attention"}
_IN_FP32 = {
    *("layer_norm", "native_layer_norm", "softmax", "log_softmax", "logsumexp", "cross_entropy", "nll_loss"),
    *("mse_loss", "sum", "cumsum", "prod", "norm", "exp", "log", "pow", "rsqrt", "reciprocal"),
}


class Count(TorchDispatchMode):
    """Counts the operations that launch a kernel or copy to the device, and watches the storages that they allocate.

    Views, empty allocations and work on the host do not count.
    """

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()
        self._sizes: dict[StorageWeakRef, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        given, name = _storages((args, kwargs)), func.overloadpacket.__name__
        allocated = {storage: size for storage, size in _storages(result).items() if storage not in given}
        self._sizes |= allocated
        writes = given and func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        if writes or (any(allocated.values()) and "empty" not in name):
            self.operations[name] += 1
        return result

    def launch(self, kernel: Any, *_: Any, **__: Any) -> None:
        """Stands in for the launch of a Triton kernel."""
        self.operations[f"triton {kernel.fn.__name__}"] += 1

    def live_bytes(self) -> int:
        """The size of the storages that anything still holds, be it autograd, an attribute of `ctx` or a cache."""
        gc.collect()
        return sum(size for storage, size in self._sizes.items() if not storage.expired())


def _storages(values: Any) -> dict[StorageWeakRef, int]:
    storages = (leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and leaf.is_meta)
    return {StorageWeakRef(storage): storage.nbytes() for storage in storages}


@contextmanager
def as_gpu() -> Iterator[None]:
    """Within this, meta tensors get CUDA's autocast, and its fused kernels for dropout and attention."""

    def as_cuda(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda device_type="cuda": function("cuda" if device_type == "meta" else device_type)

    names = ("is_autocast_enabled", "get_autocast_dtype")
    queries: dict[str, Any] = {name: as_cuda(getattr(torch, name)) for name in names}
    with mock.patch.multiple(torch, autocast=_autocast, **queries), _CudaPolicy():
        yield


@contextmanager
def _autocast(device_type: str, dtype: torch.dtype | None = None, enabled: bool = True, **_: Any) -> Iterator[None]:
    before = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", enabled)
    torch.set_autocast_dtype("cuda", dtype or before[1])
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", before[0])
        torch.set_autocast_dtype("cuda", before[1])


class _CudaPolicy(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        exempt = any(kwargs.get(option) is not None for option in ("out", "dtype"))
        if torch.is_autocast_enabled("cuda") and name in _IN_16_BITS | _IN_FP32 and not exempt:
            dtype = torch.float32 if name in _IN_FP32 else torch.get_autocast_dtype("cuda")
            args, kwargs = tree_map_only(
                Tensor, lambda x: x.to(dtype) if x.is_meta and x.is_floating_point() else x, (args, kwargs)
            )
        fused: dict[str, Callable[..., Tensor]] = {"dropout": _dropout, "scaled_dot_product_attention": _attention}
        return fused.get(name, func)(*args, **kwargs)


def _dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return torch.native_dropout(x, p, True)[0] if training and p else x


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """The flash kernel, or with a mask the memory-efficient one, which takes it as a bias."""
    if attn_mask is None:
        return torch._scaled_dot_product_flash_attention(query, key, value, dropout_p, is_causal, scale=scale)[0]
    if attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, query.new_full((), -torch.inf))
    bias = attn_mask.expand(*query.shape[:-1], key.shape[-2])
    return torch._scaled_dot_product_efficient_attention(query, key, value, bias, True, dropout_p, scale=scale)[0]
