"""Runs the forward and backward passes of one update, and adds up the gradients of its loss terms."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from nlpmt.training.backprop import Backprop, Gradients, LossTerm, PartInputs


class Passes:
    """`check` gets each pass's terms and whether the update has several, and raises if training cannot go on."""

    def __init__(
        self, backprop: Backprop, parts: Sequence[PartInputs], check: Callable[[Sequence[LossTerm], bool], None]
    ) -> None:
        self.backprop, self.parts, self._check = backprop, parts, check
        self.scales = {name: scale for part in parts for name, scale in part.scales.items()}
        self.terms: dict[str, LossTerm] = {}  # those that a pass has given so far
        self.held: dict[str, Gradients] = {}  # of terms alone

    @property
    def counted(self) -> list[str]:
        """The terms that are not known to have a count of 0."""
        return [name for name in self.scales if name not in self.terms or self.terms[name].loss_count]

    def hold_gradients(self) -> None:
        """Compute each term's gradient in a pass of its own, and keep it for `weighted_sum`."""
        for part in self.parts:
            for name in part.scales:
                self._hold(part, name)

    def find_losses(self) -> None:
        """A part of one term is weighted after its pass. Several terms share a backward pass, which has to wait."""
        for part in self.parts:
            if len(part.scales) == 1:
                self._hold(part, *part.scales)
            else:
                self._record(self.backprop.losses(part))

    def losses(self, names: Iterable[str], terms: Mapping[str, LossTerm] | None = None) -> Tensor:
        """The scaled mean losses."""
        found = terms or self.terms
        means = [self.scales[name] * found[name].loss_sum / found[name].loss_count for name in names]
        return torch.tensor(means, dtype=torch.float64, device="cpu")

    def losses_again(self, names: Iterable[str]) -> Tensor:
        """`losses`, of the model as it is now."""
        return self.losses(names, {term.name: term for part in self.parts for term in self.backprop.losses(part)})

    def weighted_sum(self, weights: Mapping[str, float], only: Container[Tensor] | None = None) -> Gradients:
        """The gradient of the sum of the scaled losses, each times its weight, or else 1.

        In a held gradient, a weight applies to the parameters in `only`, if that is given.
        """
        sums: Gradients = {}
        for part in self.parts:
            if self.held.keys().isdisjoint(part.scales):
                own = {name: scale * weights.get(name, 1.0) for name, scale in part.scales.items()}
                _add(sums, self._gradient(part, own))
            for name in (name for name in part.scales if name in self.held):
                gradients = self.held.pop(name)
                weighted = [gradient for key, gradient in gradients.items() if only is None or key in only]
                if weighted and weights.get(name, 1.0) != 1:
                    torch._foreach_mul_(weighted, weights[name])
                _add(sums, gradients)
        return sums

    def _hold(self, part: PartInputs, name: str) -> None:
        self.held[name] = self._gradient(part, {name: part.scales[name]})

    def _gradient(self, part: PartInputs, weights: Mapping[str, float]) -> Gradients:
        terms, gradients = self.backprop.gradient(part, weights)
        self._record(terms)
        return gradients

    def _record(self, terms: Sequence[LossTerm]) -> None:
        self._check(terms, len(self.scales) > 1)
        self.terms |= {term.name: term for term in terms}


def _add(sums: Gradients, gradients: Gradients) -> None:
    """Add to `sums`. `gradients` is emptied, to free its memory."""
    while gradients:
        weight, gradient = gradients.popitem()
        if weight in sums:
            dense_first = sorted((sums[weight], gradient), key=lambda tensor: tensor.is_sparse)
            gradient = dense_first[0].add_(dense_first[1])
        sums[weight] = gradient.coalesce() if gradient.is_sparse else gradient
