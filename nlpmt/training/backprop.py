"""Computes the loss terms of one part of an update, and the gradient of their weighted sum, over all replicas."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlpmt.batch import Batch, HeadOutput, size, take
from nlpmt.joint_batch import LOSSES, by_head, rows_of
from nlpmt.kernels.sparse_embedding_grads import SparseEmbeddingGrads
from nlpmt.model import ForwardSpec, MultiTaskModel
from nlpmt.model.head import has_loss_over_update
from nlpmt.model.randomness import generators_of
from nlpmt.parallel import Strategy
from nlpmt.training import gradient_cache

Gradients = dict[Tensor, Tensor]  # by weight


class PartInputs(NamedTuple):
    """One task's examples in an update. With `shards` they are one batch, which the strategy cuts."""

    batches: Sequence[Batch]
    spec: ForwardSpec
    scales: Mapping[str, float]  # what multiplies each loss term: the task's one, or that of each of its heads


class LossTerm(NamedTuple):
    """One task's or head's loss in an update, with its batches and their results. A head may have none."""

    name: str
    batches: list[Batch]
    results: list[HeadOutput]

    @property
    def loss_sum(self) -> float:
        return sum(float(result.loss_sum) for result in self.results)

    @property
    def loss_count(self) -> float:
        return sum(float(result.loss_count) for result in self.results)


class Backprop:
    def __init__(self, model: MultiTaskModel, strategy: Strategy, scaler: torch.amp.GradScaler) -> None:
        self.model, self.strategy, self.scaler = model, strategy, scaler
        self._weights = list(model.parameters())
        self._trainable: dict[tuple[object, ...], set[Tensor]] = {}
        self._counted: set[str] = set()  # the heads whose loss count has been seen to differ from their examples
        # DDP all-reduces dense gradients, and on a GPU a dense gradient is faster than coalescing a sparse one.
        sparse = strategy.device.type == "cpu" and (strategy.setup.shards or strategy.replicas_are != "processes")
        self.embedding_grads = SparseEmbeddingGrads(model if sparse else None)

    def gradient(self, part: PartInputs, weights: Mapping[str, float]) -> tuple[list[LossTerm], Gradients]:
        """The part's terms that `weights` names, and the gradient of the weighted sum of their means, from one pass.

        A term whose count is 0 adds nothing, not even zeros. In fp16 the gradient is still multiplied by the scale.
        """
        if part.spec.heads:
            return self._of_heads(part, {name: weights[name] for name in part.scales if name in weights})
        [name] = part.scales
        with self._sparse_embeddings(part.spec):
            term = LossTerm(name, list(part.batches), self.accumulate(part.batches, part.spec, weights[name]))
        gradients = self._take_gradients()
        return [term], gradients if term.loss_count else {}

    def losses(self, part: PartInputs) -> list[LossTerm]:
        """The part's terms from a forward pass alone, with the dropout of `gradient`."""
        if self._is_over_update(part.spec):
            results = gradient_cache.forward(self.model, self.strategy, part.batches, part.spec)
        else:
            results = [self.strategy.evaluate(batch, part.spec) for batch in part.batches]
        if part.spec.heads:
            return _terms(part.batches, results, part.spec.heads)
        return [LossTerm(name, list(part.batches), results) for name in part.scales]

    def accumulate(self, batches: Sequence[Batch], spec: ForwardSpec, loss_scale: float = 1.0) -> list[HeadOutput]:
        """Set `.grad` to the gradient of `loss_scale` times the mean loss over the batches, for what `spec` trains."""
        # The loss count is known only after the last forward pass. Divide by the number of examples, which for most
        # heads is the same, and correct it below.
        examples = sum(map(size, batches))
        results = self._train(batches, spec, loss_scale / examples)
        gradients, count = self._keep_gradients(spec), sum(result.loss_count for result in results)
        if gradients and count and count != examples:
            torch._foreach_mul_(gradients, examples / count)
        return results

    def _of_heads(self, part: PartInputs, weights: Mapping[str, float]) -> tuple[list[LossTerm], Gradients]:
        """The heads share one backward pass, so each one's count must be known before it, and is checked after it."""
        names, batches = tuple(weights), _with_examples_of(part.batches, list(weights))
        if not batches:
            return [LossTerm(name, [], []) for name in names], {}
        examples = {name: float(sum(rows_of(batch, name).sum() for batch in batches)) for name in names}
        spec = replace(part.spec, heads=names)
        # Whether a pass is counted first or repeated must not show in the masks of dropout that is not keyed.
        states = {generator: generator.get_state() for generator in generators_of(self.strategy.device)}

        def attempt(counts: Mapping[str, float]) -> tuple[list[LossTerm], Gradients]:
            for generator, state in states.items():
                generator.set_state(state)
            scales = tuple(weights[name] / counts[name] if counts[name] else 0.0 for name in names)
            with self._sparse_embeddings(spec):
                results = self._train(batches, replace(spec, scales=scales), 1.0)
                learning = tuple(name for name in names if counts[name])
                self._keep_gradients(replace(spec, heads=learning or names))
            gradients = self._take_gradients()
            return _terms(batches, results, names), gradients if learning else {}

        expected = examples | self._counts(batches, spec)
        terms, gradients = attempt(expected)
        if (counts := {term.name: term.loss_count for term in terms}) == expected:
            return terms, gradients
        self._counted.update(name for name in names if counts[name] != examples[name])
        del gradients
        return attempt(counts)

    def _counts(self, batches: Sequence[Batch], spec: ForwardSpec) -> dict[str, float]:
        """A count follows from the labels, so the heads can give it without the encoder."""
        if not (names := tuple(name for name in spec.heads if name in self._counted)):
            return {}
        counting = replace(spec, heads=names, only_counts=True)
        found = sum(self.strategy.evaluate(batch, counting).outputs[LOSSES].numpy().sum(0)[:, 1] for batch in batches)
        return dict(zip(names, np.asarray(found).tolist(), strict=True))

    def _train(self, batches: Sequence[Batch], spec: ForwardSpec, factor: float) -> list[HeadOutput]:
        assert len(batches) == 1 or not self.strategy.setup.shards, "the shards are those of the whole part"
        weight = self.scaler.scale(torch.full((), factor, device=self.strategy.device))
        passes = partial(self._passes, weight)
        if self._is_over_update(spec):
            return gradient_cache.train(self.model, self.strategy, batches, spec, weight, passes)
        return passes(batches, spec)

    def _passes(self, weight: Tensor, batches: Sequence[Batch], spec: ForwardSpec) -> list[HeadOutput]:
        results = []
        for number, batch in enumerate(batches):
            if number:
                self.embedding_grads.bound()
            results.append(self.strategy.train(batch, spec, weight, batch is batches[-1]))
        return results

    def _is_over_update(self, spec: ForwardSpec) -> bool:
        return not spec.heads and has_loss_over_update(self.model.branch(spec.head).head)

    def _keep_gradients(self, spec: ForwardSpec) -> list[Tensor]:
        """Some wrappers give an idle head a zero gradient and others None, which an optimizer treats differently."""
        trainable, gradients = self._trained_by(spec), []
        for parameter in self._weights:
            if not (parameter.requires_grad and parameter in trainable):
                parameter.grad = None
            elif (gradient := parameter.grad) is None:
                parameter.grad = torch.zeros_like(parameter)
            else:
                gradients.append(gradient)
        return gradients

    def _trained_by(self, spec: ForwardSpec) -> set[Tensor]:
        """Cached, since a walk over the modules takes a millisecond, in which a GPU would be idle."""
        singles = [(head, spec.train_encoder) for head in spec.branches]
        for head, train_encoder in set(singles) - self._trainable.keys():
            found = self.model.trainable_parameters(ForwardSpec(head, train_encoder=train_encoder))
            self._trainable[head, train_encoder] = set(found)
        return set().union(*(self._trainable[single] for single in singles))

    def _sparse_embeddings(self, spec: ForwardSpec) -> AbstractContextManager[None]:
        # With shards, each gradient must be known in advance to be sparse or dense, and a tied embedding's is dense.
        heads = spec.branches if self.strategy.setup.shards else ()
        return self.embedding_grads.sparse(
            exclude={own for head in heads for own in self.model.branch(head).parameters()}
        )

    def _take_gradients(self) -> Gradients:
        gradients: Gradients = {}
        for weight in self._weights:
            if weight.grad is not None:
                gradients[weight], weight.grad = weight.grad, None
        return gradients


def _with_examples_of(batches: Sequence[Batch], heads: Sequence[str]) -> list[Batch]:
    """Without the examples that only other heads have."""
    masks = (np.any([rows_of(batch, head) for head in heads], axis=0) for batch in batches)
    pairs = zip(batches, masks, strict=True)
    return [batch if mask.all() else take(batch, np.flatnonzero(mask)) for batch, mask in pairs if mask.any()]


def _terms(batches: Sequence[Batch], results: Sequence[HeadOutput], heads: Sequence[str]) -> list[LossTerm]:
    terms = {name: LossTerm(name, [], []) for name in heads}
    for batch, result in zip(batches, results, strict=True):
        for name, (own, found) in by_head(batch, result.outputs, heads).items():
            terms[name].batches.append(own)
            terms[name].results.append(found)
    return list(terms.values())
