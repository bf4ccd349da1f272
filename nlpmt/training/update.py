"""Makes one update: computes each part's gradient, sums them, clips the sum and steps the optimizer."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nlpmt.config import TrainOptions
from nlpmt.errors import RunError
from nlpmt.model import MultiTaskModel
from nlpmt.parallel import Strategy
from nlpmt.parallel.threads import balanced, in_threads
from nlpmt.training.backprop import Backprop, Gradients, LossTerm, PartInputs
from nlpmt.training.optimizers import build_optimizer, scale_lr, step_in_threads

_ADVICE = "The checkpoints so far are intact. A lower lr, under a new run_name, often helps."


def add_gradients(sums: Gradients, gradients: Gradients) -> None:
    """Add to `sums`. `gradients` is emptied, to free its memory."""
    while gradients:
        weight, gradient = gradients.popitem()
        if weight in sums:
            dense_first = sorted((sums[weight], gradient), key=lambda tensor: tensor.is_sparse)
            gradient = dense_first[0].add_(dense_first[1])
        sums[weight] = gradient.coalesce() if gradient.is_sparse else gradient


class Updater:
    def __init__(self, model: MultiTaskModel, strategy: Strategy, options: TrainOptions) -> None:
        self.model, self.strategy = model, strategy
        self._weights = list(model.parameters())
        self.max_norm = options.max_grad_norm
        self.optimizer = build_optimizer(model, options)
        self.scaler = torch.amp.GradScaler(strategy.device.type, enabled=strategy.setup.precision == "fp16")
        self.backprop = Backprop(model, strategy, self.scaler)
        # With shards, torch's intra-op threads are off, so whole tensors are divided among our own threads.
        on_cpu, sharded = strategy.device.type == "cpu", bool(strategy.setup.shards)
        self._threads = strategy.setup.shards_at_once if on_cpu and sharded else None
        self._unchecked_norm: tuple[str, Tensor] | None = None
        self._checked_norm: float | None = None

    def __call__(self, parts: Sequence[PartInputs], rate: float, name: str = "an update") -> list[LossTerm]:
        """Make the update at `rate` times the peak learning rates, and return the loss terms of all its parts."""
        terms: list[LossTerm] = []
        sums: Gradients = {}
        for part in parts:
            own, gradients = self.backprop.gradient(part, part.scales)
            self.check()
            for term in own:
                if not math.isfinite(term.loss_sum):
                    raise RunError(
                        f"{name}: the loss{f' of {term.name}' * (len(own) > 1)} is {term.loss_sum}. {_ADVICE}"
                    )
            terms += own
            add_gradients(sums, gradients)
        if sums:
            for weight, gradient in sums.items():
                weight.grad = gradient
            self._unchecked_norm = name, self._step(rate)
            self.optimizer.zero_grad()
        return terms

    def check(self) -> None:
        """Raise if the last gradient was not finite. This syncs with the GPU, so it is put off until the next sync."""
        last, self._unchecked_norm = self._unchecked_norm, None
        if last is None:
            return
        norm = self._checked_norm = float(last[1])
        if not math.isfinite(norm) and (not self.scaler.is_enabled() or self.scaler.get_scale() < 1e-6):
            raise RunError(f"{last[0]}: the gradient's norm is {norm}. {_ADVICE}")

    def take_norm(self) -> float | None:
        """The norm, before clipping, that `check` has read since the last call. An update reads the one before it."""
        norm, self._checked_norm = self._checked_norm, None
        return norm

    def _step(self, rate: float) -> Tensor:
        """Clip the gradient and step, unless it overflowed in fp16. Returns its norm before clipping."""
        self.scaler.unscale_(self.optimizer)
        present = (parameter.grad for parameter in self._weights if parameter.grad is not None)
        norm = self._clip([gradient.values() if gradient.is_sparse else gradient for gradient in present])
        scale_lr(self.optimizer, rate)
        with self.backprop.embedding_grads.dense():
            if not self._threads:
                self.scaler.step(self.optimizer)
            elif norm.isfinite():
                step_in_threads(self.optimizer, self._threads)
        self.scaler.update()
        return norm

    def _clip(self, gradients: list[Tensor]) -> Tensor:
        threads = self._threads or 1
        groups = balanced(gradients, threads) if threads > 1 else [gradients]
        norms: dict[Tensor, Tensor] = {}
        for group, own in zip(groups, in_threads(torch._foreach_norm, groups, threads), strict=True):
            norms.update(zip(group, own, strict=True))
        norm = torch.stack([norms[gradient] for gradient in gradients]).norm()
        if self.max_norm and (not norm.is_cpu or norm > self.max_norm):
            factor = (self.max_norm / (norm + 1e-6)).clamp(max=1.0)
            in_threads(lambda group: torch._foreach_mul_(group, factor), groups, threads)
        return norm
