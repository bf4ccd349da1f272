"""One update of the weights: the gradient of each of its parts, their sum, clipping and the optimizer's step."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, size
from nlpmt.config import TrainOptions
from nlpmt.errors import RunError
from nlpmt.kernels.sparse_embedding_grads import Tables
from nlpmt.model.multitask import ForwardSpec, MultiTaskModel
from nlpmt.parallel import Strategy
from nlpmt.parallel.threads import balanced, in_threads
from nlpmt.training.optimizers import build_optimizer, set_rate, step_in_threads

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
    """The gradient of the update: the plain sum, in the order of the terms, whose own gradients it uses up."""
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
        self.max_norm = options.max_grad_norm
        self.optimizer = build_optimizer(model, options)
        self.scaler = torch.amp.GradScaler(strategy.device.type, enabled=strategy.setup.precision == "fp16")
        on_cpu, sharded = strategy.device.type == "cpu", bool(strategy.setup.shards)
        # DistributedDataParallel exchanges dense gradients, and a GPU makes one faster than it sorts a sparse one.
        self._tables = Tables(model if on_cpu and (sharded or strategy.replicas_are != "processes") else None)
        # With shards, no operation is divided among threads. They take whole tensors instead.
        self._threads = strategy.setup.shards_at_once if on_cpu and sharded else None
        self._unread_norm: tuple[str, Tensor] | None = None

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
            self._unread_norm = name, self._step(rate)
            self.optimizer.zero_grad()
        return results

    def check(self) -> None:
        """Raise if the last gradient was not finite. That waits for a GPU, so it is left until the host must anyway."""
        unread, self._unread_norm = self._unread_norm, None
        if unread and not unread[1].isfinite() and (not self.scaler.is_enabled() or self.scaler.get_scale() < 1e-6):
            raise RunError(f"{unread[0]}: the gradient's norm is {float(unread[1])}. {_ADVICE}")

    def accumulate(self, batches: Sequence[Batch], spec: ForwardSpec, loss_scale: float = 1.0) -> list[HeadOutput]:
        """Leave the gradient of `loss_scale` times the mean loss over all the batches, on this pass's weights alone."""
        assert len(batches) == 1 or not self.strategy.setup.shards, "the shards are those of the whole part"
        # The true divisor is known only after the last head has run. The number of examples stands in for it, and
        # for most heads is the same.
        examples = sum(map(size, batches))
        weight = self.scaler.scale(torch.full((), loss_scale / examples, device=self.strategy.device))
        results = [self.strategy.train(batch, spec, weight, batch is batches[-1]) for batch in batches]

        # Some wrappers give an idle head a gradient of zero and others none, and an optimizer tells the two apart.
        trainable = set(self.model.trainable_parameters(spec))
        count = sum(result.loss_count for result in results)
        for parameter in self._weights:
            if parameter not in trainable:
                parameter.grad = None
            elif parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            elif count and count != examples:
                parameter.grad.mul_(examples / count)
        return results

    def _term(self, part: PartInputs) -> LossTerm:
        # Shards are exchanged in a form that is fixed beforehand, and a tied head makes a table's gradient dense.
        tied = set(self.model.branch(part.spec.head).parameters()) if self.strategy.setup.shards else ()
        with self._tables.sparse(but=tied):
            results = self.accumulate(*part)
        gradient: dict[Tensor, Tensor] = {}
        for weight in self._weights:
            if weight.grad is not None:
                gradient[weight], weight.grad = weight.grad, None
        return LossTerm(results, gradient if any(result.loss_count for result in results) else {})

    def _step(self, rate: float) -> Tensor:
        """Clip the gradient and apply it; in fp16, unless it overflowed. Returns its norm from before."""
        self.scaler.unscale_(self.optimizer)
        present = (parameter.grad for parameter in self._weights if parameter.grad is not None)
        norm = self._clip([gradient.values() if gradient.is_sparse else gradient for gradient in present])
        set_rate(self.optimizer, rate)
        with self._tables.dense():
            if not self._threads:
                self.scaler.step(self.optimizer)
            elif norm.isfinite():
                step_in_threads(self.optimizer, self._threads)
        self.scaler.update()
        return norm

    def _clip(self, gradients: list[Tensor]) -> Tensor:
        threads = self._threads or 1
        groups = balanced(gradients, threads)
        if self._threads:
            norms: dict[Tensor, Tensor] = {}
            for group, own in zip(groups, in_threads(torch._foreach_norm, groups, threads), strict=True):
                norms |= dict(zip(group, own, strict=True))
            norm = torch.stack([norms[gradient] for gradient in gradients]).norm()
        else:
            norm = nn.utils.get_total_norm(gradients)
        if self.max_norm and (not norm.is_cpu or norm > self.max_norm):
            factor = (self.max_norm / (norm + 1e-6)).clamp(max=1.0)
            in_threads(lambda group: torch._foreach_mul_(group, factor), groups, threads)
        return norm
