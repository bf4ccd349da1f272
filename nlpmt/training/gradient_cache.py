"""A loss over the whole update, by gradient caching (Gao, Zhang, Han and Callan, 2021).

Every shard runs without gradients, the loss is differentiated at the gathered outputs, and each shard runs again with
its rows of that gradient. Dropout is keyed, so both passes draw the same masks.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from nlpmt.batch import Batch, HeadOutput, Outputs, Ragged, concatenate, gather, model_inputs, on_host, size, values_of
from nlpmt.errors import ConfigError
from nlpmt.model import ForwardSpec, MultiTaskModel
from nlpmt.model.multitask import GRADIENT_OF, require_zero
from nlpmt.model.randomness import generators_of, rng_state
from nlpmt.parallel import Strategy


class _Differentiated(NamedTuple):
    loss: HeadOutput  # without outputs
    by_output: Outputs
    by_weight: dict[str, Tensor]  # of the head's own


def train(
    model: MultiTaskModel,
    strategy: Strategy,
    batches: Sequence[Batch],
    spec: ForwardSpec,
    weight: Tensor,
    passes: Callable[[Sequence[Batch], ForwardSpec], list[HeadOutput]],
) -> list[HeadOutput]:
    """As `passes`, which accumulates the gradient of `weight` times a loss. The first result has the update's."""
    shards = strategy.setup.shards
    if len(batches) == 1 and (shards == 1 if shards else type(strategy) is Strategy):
        return passes(batches, replace(spec, whole_update=True))

    results = _repeatable_pass(strategy, batches, spec)
    found = strategy.on_main(lambda: _differentiate(model, spec.head, batches, results, strategy.device))
    replayed = [
        {**batch, **{GRADIENT_OF + name: column[start:end] for name, column in found.by_output.items()}}
        for batch, (start, end) in zip(batches, pairwise(accumulate(map(size, batches), initial=0)), strict=True)
    ]
    passes(replayed, replace(spec, loss_has_weights=bool(found.by_weight)))
    for name, gradient in found.by_weight.items():
        parameter = model.branch(spec.head).head.get_parameter(name)
        scaled = gradient.to(strategy.device) * weight
        parameter.grad = scaled if parameter.grad is None else scaled + parameter.grad
    return [gather([results[0], found.loss]), *results[1:]]


def forward(model: MultiTaskModel, strategy: Strategy, batches: Sequence[Batch], spec: ForwardSpec) -> list[HeadOutput]:
    """The results of `train`, without gradients."""
    results = [strategy.evaluate(batch, spec) for batch in batches]
    whole, outputs = concatenate(batches), gather(results).outputs
    loss = strategy.on_main(lambda: loss_of(model, spec.head, outputs, whole, strategy.device))
    return [gather([results[0], loss]), *results[1:]]


@torch.no_grad()
def loss_of(model: MultiTaskModel, head: str, outputs: Outputs, batch: Batch, device: torch.device) -> HeadOutput:
    """The loss over these examples as one update, without outputs."""
    placed = {name: column.to(device) for name, column in outputs.items()}
    return on_host(model.loss_over_update(head, placed, model_inputs(batch, device)))


def _repeatable_pass(strategy: Strategy, batches: Sequence[Batch], spec: ForwardSpec) -> list[HeadOutput]:
    """Leaves torch's generators as it found them, so that the replay also repeats dropout that is not keyed."""
    states = {generator: generator.get_state() for generator in generators_of(strategy.device)}
    before = rng_state(strategy.device)
    results = [strategy.evaluate(batch, spec) for batch in batches]
    setup = strategy.setup
    if setup.replicas > 1 and strategy.replicas_are == "threads" and rng_state(strategy.device) != before:
        raise ConfigError(
            f"The loss of {spec.head} is over the whole update, so each pass is run twice. Its dropout is not keyed by "
            f"example, and the threads of strategy = {setup.strategy} would not repeat it. Set strategy = ddp or "
            "single, or use only nn.Dropout modules with split_invariant = 1."
        )
    for generator, state in states.items():
        generator.set_state(state)
    return results


def _differentiate(
    model: MultiTaskModel, head: str, batches: Sequence[Batch], results: Sequence[HeadOutput], device: torch.device
) -> _Differentiated:
    outputs = {name: column.to(device) for name, column in gather(results).outputs.items()}
    leaves = {name: own.requires_grad_() for name in outputs if (own := values_of(outputs[name])).is_floating_point()}
    weights = {name: own for name, own in model.branch(head).head.named_parameters() if own.requires_grad}
    loss = model.loss_over_update(head, outputs, model_inputs(concatenate(batches), device))
    if not (isinstance(loss.loss_sum, Tensor) and loss.loss_sum.requires_grad):
        require_zero(loss.loss_sum, head)
        return _Differentiated(on_host(loss), {}, {})
    gradients = iter(torch.autograd.grad(loss.loss_sum, [*leaves.values(), *weights.values()], allow_unused=True))
    by_output, by_weight = (
        {name: found.cpu() for name in names if (found := next(gradients)) is not None} for names in (leaves, weights)
    )
    ragged = {name: outputs[name].like(own) for name, own in by_output.items() if isinstance(outputs[name], Ragged)}
    return _Differentiated(on_host(loss), {**by_output, **ragged}, by_weight)
