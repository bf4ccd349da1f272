"""The balancers that weigh whole losses, and need no gradient of any term alone."""

import math
from typing import Any

import torch
from torch import Tensor

from nlpmt.config.schema import run_key
from nlpmt.errors import RunError
from nlpmt.training.balancers.base import Balancer, BalancerStep, register_balancer


class _Learnt(Balancer):
    """Learns a number for each term, from 0. Each has its own Adam, which waits while its term is not sampled."""

    lr: float = run_key(0.025, "The learning rate of the balancer's own Adam.", low=0)

    def _values(self, step: BalancerStep) -> Tensor:
        return torch.tensor([self.state.get(term, {}).get("value", 0.0) for term in step.terms], dtype=torch.float64)

    def _descend(self, step: BalancerStep, gradients: Tensor) -> None:
        for term, gradient in zip(step.terms, gradients.tolist(), strict=True):
            own = self.state.setdefault(term, {"value": 0.0, "exp_avg": 0.0, "exp_avg_sq": 0.0, "step": 0})
            own["step"] += 1
            own["exp_avg"] = 0.9 * own["exp_avg"] + 0.1 * gradient
            own["exp_avg_sq"] = 0.999 * own["exp_avg_sq"] + 0.001 * gradient * gradient
            root = math.sqrt(own["exp_avg_sq"] / (1 - 0.999 ** own["step"]))
            own["value"] -= self.lr * own["exp_avg"] / (1 - 0.9 ** own["step"]) / (root + 1e-8)


@register_balancer("uncertainty")
class Uncertainty(_Learnt):
    """Kendall et al. (2018): minimises the sum of exp(-s) * loss + s, over the model and each term's log-variance s."""

    def weights(self, step: BalancerStep) -> Tensor:
        return (-self._values(step)).exp()

    def update(self, step: BalancerStep) -> None:
        self._descend(step, (1 - self.weights(step) * step.losses) / 2)  # the paper's loss is half of ours


@register_balancer("famo")
class FAMO(_Learnt):
    """Liu et al. (2023): descends a mean of the log losses, weighted towards those that fall most slowly."""

    needs = ("losses", "losses_after")
    weight_decay: float = run_key(1e-3, "Pulls the logits of the weights towards 0.", low=0)

    def weights(self, step: BalancerStep) -> Tensor:
        weights = self._values(step).softmax(0) / self._positive(step, step.losses)
        return len(weights) * weights / weights.sum()

    def update(self, step: BalancerStep) -> None:
        logits = self._values(step)
        shares = logits.softmax(0)
        gains = self._positive(step, step.losses).log() - self._positive(step, step.losses_after).log()
        self._descend(step, shares * (gains - (shares * gains).sum()) + self.weight_decay * logits)

    @staticmethod
    def _positive(step: BalancerStep, losses: Tensor) -> Tensor:
        if (least := float(losses.min())) < 0:
            term = step.terms[int(losses.argmin())]
            raise RunError(f"famo takes the logarithm of each loss, but that of {term} is {least:g}. Use uncertainty.")
        return losses + 1e-8


@register_balancer("dwa")
class DynamicWeightAverage(Balancer):
    """Liu et al. (2019): a softmax over the ratio of each term's mean losses in its last two windows of steps."""

    temperature: float = run_key(2.0, "A higher one makes the weights more alike.", above=0)
    window: int | None = run_key(None, "Its steps; none is an epoch, or 1/20 of the phase if that is less.", low=1)

    def weights(self, step: BalancerStep) -> Tensor:
        histories = (self._history(term)["means"] for term in self.terms)
        ratios = [means[1] / means[0] if len(means) == 2 and means[0] else 1.0 for means in histories]
        weights = len(ratios) * (torch.tensor(ratios, dtype=torch.float64) / self.temperature).softmax(0)
        return weights[[self.terms.index(term) for term in step.terms]]

    def update(self, step: BalancerStep) -> None:
        for term, loss in zip(step.terms, step.losses.tolist(), strict=True):
            own = self._history(term)
            own["sum"], own["steps"] = own["sum"] + loss, own["steps"] + 1
        # fp16 may skip a window's last step, and then the next step ends the window.
        if (ended := (step.number + 1) // self._window()) > self.state.get("windows", 0):
            self.state["windows"] = ended
            for own in (own for own in map(self._history, self.terms) if own["steps"]):
                own.update(means=[*own["means"][-1:], own["sum"] / own["steps"]], sum=0.0, steps=0)

    def _history(self, term: str) -> dict[str, Any]:
        return self.state.setdefault("terms", {}).setdefault(term, {"means": [], "sum": 0.0, "steps": 0})

    def _window(self) -> int:
        """The paper's is an epoch, of 200. In fine-tuning, two epochs of equal weights would be most of the run."""
        twentieth = math.ceil(self.last_step / 20) if self.last_step else self.steps_per_epoch
        return self.window or min(self.steps_per_epoch, twentieth)


@register_balancer("rlw")
class RandomLossWeighting(Balancer):
    """Lin et al. (2022): a softmax of normal draws, the baseline that a balancer should beat."""

    def weights(self, step: BalancerStep) -> Tensor:
        return len(step.terms) * torch.randn(len(step.terms), dtype=torch.float64).softmax(0)
