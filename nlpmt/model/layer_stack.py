"""Finds the stack of layers in a transformers model, and wraps their forward passes."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from nlpmt.model.functional_dropout import keyed_functions
from nlpmt.model.randomness import current_keys, using_keys


def layers_of(model: nn.Module) -> nn.ModuleList:
    """The stack of transformer layers: the list of modules that holds the most weights."""
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    return max(lists, key=lambda stack: sum(p.numel() for p in stack.parameters()), default=nn.ModuleList())


def wrap_forward(modules: Any, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Wrap `forward` in a subclass. State dict keys stay the same, and a DataParallel replica uses its own weights."""
    classes: set[Any] = set(map(type, modules))
    subclasses = {cls: type(cls.__name__, (cls,), {"forward": wrap(cls.forward)}) for cls in classes}
    for module in modules:
        module.__class__ = subclasses[type(module)]


def checkpoint_gradients(layers: nn.ModuleList, keys_functions: bool) -> None:
    """`keys_functions` says that the layers run inside `keyed_functions`."""
    wrap_forward(layers, functools.partial(_checkpointed, keys_functions))


def _checkpointed(keys_functions: bool, forward: Callable[..., Any]) -> Callable[..., Any]:
    def run(layer: nn.Module, *arguments: Any, **options: Any) -> Any:
        keys = current_keys()
        if keys is None or not (layer.training and torch.is_grad_enabled()):
            return forward(layer, *arguments, **options)
        # The backward pass recomputes the layer, perhaps on another thread, and must draw the same dropout masks.
        saved, first = keys.fork(), [keys]

        def with_keys(*inputs: Any) -> Any:
            with keyed_functions(keys_functions and not first), using_keys(first.pop() if first else saved.fork()):
                return forward(layer, *inputs, **options)

        return checkpoint(with_keys, *arguments, use_reentrant=False)

    return run
