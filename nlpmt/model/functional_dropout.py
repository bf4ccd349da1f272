"""Keys the random numbers of models that call torch's functions instead of `nn.Dropout` modules, as T5 and BART do."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nlpmt.model.randomness import current_keys, keyed_dropout


class KeyedFunctions(TorchFunctionMode):
    """Replaces functional dropout and LayerDrop's draw, in this thread. A call's place is its number in the pass.

    It adds a Python call to every torch operation, so the encoder enters it only for a model that needs it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._dropout = torch.compiler.disable(_dropout)  # its keys depend on each batch's lengths

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.dropout:
            func = self._dropout
        elif func is torch.rand and args in (([],), ((),)) and not kwargs:
            return _scalar()
        return func(*args, **(kwargs or {}))


def keyed_functions(wanted: bool) -> AbstractContextManager[Any]:
    return KeyedFunctions() if wanted else nullcontext()


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not training or p == 0:
        return input
    keys = current_keys()
    if keys is None or (rows := keys.rows(input.shape[:-1])) is None:
        return nn.functional.dropout(input, p, training, inplace)
    dropped = keyed_dropout(input, rows, keys.next_place("encoder.functional"), p)
    return input.copy_(dropped) if inplace else dropped


def _scalar() -> Tensor:
    """LayerDrop skips a layer for the whole batch, and so for all of its shards."""
    keys = current_keys()
    assert keys is not None, "the encoder runs inside using_keys"
    return torch.tensor(keys.shared_uniform("encoder.layerdrop"))
