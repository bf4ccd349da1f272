"""Makes one update: computes each task's gradient, sums them, clips the sum and steps the optimizer."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from nlpmt.batch import Batch, HeadOutput, size
from nlpmt.config import TrainOptions
from nlpmt.errors import RunError
from nlpmt.kernels.sparse_embedding_grads import SparseEmbeddingGrads
from nlpmt.model import ForwardSpec, MultiTaskModel
from nlpmt.parallel import Strategy
from nlpmt.parallel.threads import balanced, in_threads
from nlpmt.training.optimizers import build_optimizer, scale_lr, step_in_threads

_ADVICE = "The checkpoints so far are intact. A lower lr, under a new run_name, often helps."


class PartInputs(NamedTuple):
    """One task's examples in an update. With `shards` they are one batch, which the strategy cuts."""

    batches: Sequence[Batch]
    spec: ForwardSpec
    loss_scale: float = 1.0


class LossTerm(NamedTuple):
    """One head's loss in an update. The gradient is that of its mean over the whole update, on all replicas."""

    results: list[HeadOutput]  # of each batch
    gradient: dict[Tensor, Tensor]  # by weight; empty if the count is 0


def add_terms(terms: Iterable[LossTerm]) -> dict[Tensor, Tensor]:
    """Sum the terms' gradients, in order. Each term's `gradient` is emptied, to free its memory."""
    sums: dict[Tensor, Tensor] = {}
    for term in terms:
        while term.gradient:
            weight, gradient = term.gradient.popitem()
            if weight in sums:
                dense_first = sorted((sums[weight], gradient), key=lambda tensor: tensor.is_sparse)
                gradient = dense_first[0].add_(dense_first[1])
            sums[weight] = gradient.coalesce() if gradient.is_sparse else gradient
    return sums


class Updater:
    def __init__(self, model: MultiTaskModel, strategy: Strategy, options: TrainOptions) -> None:
        self.model, self.strategy = model, strategy
        self._weights = list(model.parameters())
        self._trainable: dict[ForwardSpec, set[Tensor]] = {}
        self.max_norm = options.max_grad_norm
        self.optimizer = build_optimizer(model, options)
        self.scaler = torch.amp.GradScaler(strategy.device.type, enabled=strategy.setup.precision == "fp16")
        on_cpu, sharded = strategy.device.type == "cpu", bool(strategy.setup.shards)
        # DDP all-reduces dense gradients, and on a GPU a dense gradient is faster than coalescing a sparse one.
        sparse = on_cpu and (sharded or strategy.replicas_are != "processes")
        self._embedding_grads = SparseEmbeddingGrads(model if sparse else None)
        # With shards, torch's intra-op threads are off, so whole tensors are divided among our own threads.
        self._threads = strategy.setup.shards_at_once if on_cpu and sharded else None
        self._unchecked_norm: tuple[str, Tensor] | None = None
        self._checked_norm: float | None = None

    def __call__(self, parts: Sequence[PartInputs], rate: float, name: str = "an update") -> list[list[HeadOutput]]:
        """Make the update at `rate` times the peak learning rates, and return the results of each part's batches."""
        results: list[list[HeadOutput]] = []

        def terms() -> Iterator[LossTerm]:
            for part in parts:
                term = self._term(part)
                self.check()
                if not math.isfinite(loss := sum(result.loss_sum for result in term.results)):
                    raise RunError(f"{name}: the loss is {loss}. {_ADVICE}")
                results.append(term.results)
                yield term

        if gradients := add_terms(terms()):
            for weight, gradient in gradients.items():
                weight.grad = gradient
            self._unchecked_norm = name, self._step(rate)
            self.optimizer.zero_grad()
        return results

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

    def accumulate(self, batches: Sequence[Batch], spec: ForwardSpec, loss_scale: float = 1.0) -> list[HeadOutput]:
        """Set `.grad` to the gradient of `loss_scale` times the mean loss over the batches, for what `spec` trains."""
        assert len(batches) == 1 or not self.strategy.setup.shards, "the shards are those of the whole part"
        # The loss count is known only after the last forward pass. Divide by the number of examples, which for most
        # heads is the same, and correct it below.
        examples = sum(map(size, batches))
        weight = self.scaler.scale(torch.full((), loss_scale / examples, device=self.strategy.device))
        results = [self.strategy.train(batch, spec, weight, batch is batches[-1]) for batch in batches]

        # Some wrappers give an idle head a zero gradient and others None, which an optimizer treats differently.
        trainable, gradients = self._trained_by(spec), []
        for parameter in self._weights:
            if not (parameter.requires_grad and parameter in trainable):
                parameter.grad = None
            elif (gradient := parameter.grad) is None:
                parameter.grad = torch.zeros_like(parameter)
            else:
                gradients.append(gradient)
        count = sum(result.loss_count for result in results)
        if gradients and count and count != examples:
            torch._foreach_mul_(gradients, examples / count)
        return results

    def _trained_by(self, spec: ForwardSpec) -> set[Tensor]:
        """Cached, since a walk over the modules takes a millisecond, in which a GPU would be idle."""
        if (unkeyed := replace(spec, key=0)) not in self._trainable:
            self._trainable[unkeyed] = set(self.model.trainable_parameters(spec))
        return self._trainable[unkeyed]

    def _term(self, part: PartInputs) -> LossTerm:
        # With shards, each gradient must be known in advance to be sparse or dense, and a tied embedding's is dense.
        tied = set(self.model.branch(part.spec.head).parameters()) if self.strategy.setup.shards else ()
        with self._embedding_grads.sparse(exclude=tied):
            results = self.accumulate(*part)
        gradient: dict[Tensor, Tensor] = {}
        for weight in self._weights:
            if weight.grad is not None:
                gradient[weight], weight.grad = weight.grad, None
        return LossTerm(results, gradient if any(result.loss_count for result in results) else {})

    def _step(self, rate: float) -> Tensor:
        """Clip the gradient and step, unless it overflowed in fp16. Returns its norm before clipping."""
        self.scaler.unscale_(self.optimizer)
        present = (parameter.grad for parameter in self._weights if parameter.grad is not None)
        norm = self._clip([gradient.values() if gradient.is_sparse else gradient for gradient in present])
        scale_lr(self.optimizer, rate)
        with self._embedding_grads.dense():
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
