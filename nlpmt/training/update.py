"""Makes one update: sums or balances the gradients of its loss terms, clips the result and steps the optimizer."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from nlpmt.config import TrainOptions
from nlpmt.errors import RunError
from nlpmt.model import MultiTaskModel
from nlpmt.parallel import Strategy
from nlpmt.parallel.threads import balanced, in_threads
from nlpmt.training.backprop import Backprop, LossTerm, PartInputs
from nlpmt.training.balancers.balancing import Balancing
from nlpmt.training.optimizers import build_optimizer, scale_lr, step_in_threads
from nlpmt.training.passes import Passes

_ADVICE = "The checkpoints so far are intact. A lower lr, under a new run_name, often helps."


class Updater:
    def __init__(
        self, model: MultiTaskModel, strategy: Strategy, options: TrainOptions, balancing: Balancing | None = None
    ) -> None:
        self.model, self.strategy, self.balancing = model, strategy, balancing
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

    def __call__(
        self, parts: Sequence[PartInputs], rate: float, name: str = "an update", number: int = 0
    ) -> list[LossTerm]:
        """Make the update at `rate` times the peak learning rates, and return the loss terms of all its parts.

        `number` counts the phase's updates, from 0.
        """
        passes, balancing = Passes(self.backprop, parts, partial(self._check_pass, name)), self.balancing
        sums = balancing.gradient(passes, number, self._threads or 1) if balancing else passes.weighted_sum({})
        if sums:
            for weight in list(sums):
                weight.grad = sums.pop(weight)
            self._unchecked_norm = name, (norm := self._step(rate))
            self.optimizer.zero_grad()
            # Only fp16 goes on after a gradient that is not finite, so only there is it worth a wait for the GPU.
            if balancing and (not self.scaler.is_enabled() or norm.isfinite()):
                balancing.update(passes)
        return [passes.terms[term] for term in passes.scales]

    def _check_pass(self, name: str, terms: Sequence[LossTerm], among_several: bool) -> None:
        self.check()
        for term in terms:
            if not math.isfinite(term.loss_sum):
                raise RunError(f"{name}: the loss{f' of {term.name}' * among_several} is {term.loss_sum}. {_ADVICE}")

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
