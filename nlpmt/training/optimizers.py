"""Builds the optimizer, and converts its state to and from tensors."""

import copy
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn, optim

from nlpmt.config.schema import TrainOptions
from nlpmt.model import MultiTaskModel
from nlpmt.parallel.threads import balanced, in_threads

# Tensors are updated in buckets of at most this many elements, which bounds the temporaries. A GPU is limited by kernel
# launches, and a CPU by its cache. Neither limit affects the result.
BUCKET, BUCKET_ON_CPU = 1 << 26, 1 << 16


class BertAdam(optim.Optimizer):
    """Adam as BERT was trained: no bias correction, decoupled decay, and each tensor's gradient clipped to norm 1."""

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float = 0.01) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for bucket in _buckets(weight for weight in group["params"] if weight.grad is not None):
                self._update(bucket, group["lr"], group["weight_decay"])

    def _update(self, weights: list[Any], lr: float, weight_decay: float) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state.update(exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
        means, squares = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq"))
        gradients = _clipped_to_norm_one([weight.grad for weight in weights])
        torch._foreach_lerp_(means, gradients, 1 - 0.9)
        torch._foreach_mul_(squares, 0.999)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - 0.999)
        del gradients  # the roots take their memory
        roots = torch._foreach_sqrt(squares)
        torch._foreach_add_(roots, 1e-6)
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        torch._foreach_addcdiv_(weights, means, roots, -lr)


def _buckets(weights: Iterable[Tensor]) -> list[list[Tensor]]:
    """Lists of one dtype, with equal shapes next to each other. A tensor above the limit is alone in its list."""
    buckets: list[list[Tensor]] = []
    room = 0
    for weight in sorted(weights, key=lambda weight: (weight.element_size(), weight.shape)):
        if not buckets or weight.numel() > room or weight.dtype != buckets[-1][0].dtype:
            buckets.append([])
            room = BUCKET_ON_CPU if weight.is_cpu else BUCKET
        buckets[-1].append(weight)
        room -= weight.numel()
    return buckets


def _clipped_to_norm_one(gradients: list[Tensor]) -> list[Tensor]:
    """Neighbours of one shape are stacked and scaled together, without a host sync.

    `_foreach_mul_` by a list of 0-dim tensors would launch a kernel for each gradient, since their shapes differ.
    """
    factors = torch.stack(torch._foreach_norm(gradients)).add_(1e-6).reciprocal_().clamp_(max=1.0)
    # Stacking makes a gradient contiguous, so one with other strides stays alone, and keeps those of its weight.
    runs = [list(run) for _, run in groupby(gradients, lambda own: own.shape if own.is_contiguous() else id(own))]
    clipped: list[Tensor] = []
    for run, own in zip(runs, factors.split([len(run) for run in runs]), strict=True):
        if len(run) == 1:
            clipped.append(run[0].mul_(own[0]))
        else:
            clipped += torch.stack(run).mul_(own.view(-1, *[1] * run[0].ndim)).unbind()
    return clipped


class LazyAdam(optim.SparseAdam):
    """torch's SparseAdam for dense gradients: a row whose gradient is zero, as for an unused word, is left alone."""

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                weight.grad = weight.grad.to_sparse(min(1, weight.ndim))
        super().step()


_CLASSES: dict[str, Any] = {
    "adamw": partial(optim.AdamW, fused=True),
    "adam": partial(optim.Adam, amsgrad=True, fused=True),
    "bert_adam": BertAdam,
    "sgd": optim.SGD,
    "adagrad": optim.Adagrad,
    "adadelta": optim.Adadelta,
    "rmsprop": optim.RMSprop,
    "adamax": optim.Adamax,
    "averaged_sgd": optim.ASGD,
    "sparse_adam": LazyAdam,
}


def build_optimizer(model: MultiTaskModel, options: TrainOptions) -> optim.Optimizer:
    """Each parameter group has a `peak_lr`, which `scale_lr` multiplies by the schedule's factor."""
    groups: dict[tuple[float, float], list[tuple[str, nn.Parameter]]] = {}
    depths = model.encoder.depths() if options.layer_lr_decay < 1 else {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            uses_head_lr = not name.startswith("encoder.") and options.head_lr is not None
            decays = options.optimizer == "bert_adam" or (options.optimizer == "adamw" and weight.ndim > 1)
            lr = options.head_lr if uses_head_lr else options.lr * options.layer_lr_decay ** depths.get(weight, 0)
            groups.setdefault((lr or 0.0, options.weight_decay * decays), []).append((name, weight))
    optimizer = _CLASSES[options.optimizer](
        [{"params": named, "peak_lr": lr, "weight_decay": decay} for (lr, decay), named in groups.items()],
        lr=options.lr,
        **({"eps": options.adam_epsilon} if options.optimizer == "adamw" else {}),
    )
    optimizer.__class__ = _never_captured(type(optimizer))
    return optimizer


def _never_captured(cls: type) -> type:
    """torch's `step` asks whether a CUDA graph is being captured, which starts CUDA even for weights on the CPU."""
    checks = ("_accelerator_graph_capture_health_check", "_cuda_graph_capture_health_check")  # the older name
    return type(cls.__name__, (cls,), dict.fromkeys(checks, lambda self: None))


def scale_lr(optimizer: optim.Optimizer, factor: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * factor


def step_in_threads(optimizer: optim.Optimizer, threads: int) -> None:
    """`optimizer.step()`, with whole tensors divided among threads. No optimizer here mixes tensors."""

    def restricted_to(weights: set[Tensor]) -> optim.Optimizer:
        view = copy.copy(optimizer)  # it shares the state
        view.param_groups = [
            {**group, "params": [weight for weight in group["params"] if weight in weights]}
            for group in optimizer.param_groups
        ]
        return view

    weights = (weight for group in optimizer.param_groups for weight in group["params"] if weight.grad is not None)
    in_threads(lambda view: view.step(), [restricted_to(set(own)) for own in balanced(weights, threads)], threads)


def optimizer_tensors(optimizer: optim.Optimizer) -> dict[str, Tensor]:
    """The state dict, flattened to keys `parameter name/entry`. A key ending in `#` holds a Python number."""
    tensors = {}
    for group in optimizer.param_groups:
        for name, weight in zip(group["param_names"], group["params"], strict=True):
            for entry, value in optimizer.state.get(weight, {}).items():
                tensors[f"{name}/{entry}{'' if isinstance(value, Tensor) else '#'}"] = torch.as_tensor(value)
    return tensors


def restore_optimizer(optimizer: optim.Optimizer, tensors: Mapping[str, Tensor]) -> None:
    state_dict: dict[str, Any] = optimizer.state_dict() | {"state": {}}
    ids = {name: i for g in state_dict["param_groups"] for name, i in zip(g["param_names"], g["params"], strict=True)}
    for key, tensor in tensors.items():
        name, _, entry = key.rpartition("/")
        value = tensor.item() if entry.endswith("#") else tensor.clone()
        state_dict["state"].setdefault(ids[name], {})[entry.removesuffix("#")] = value
    optimizer.load_state_dict(state_dict)
