"""Runs a phase's balancer: gives it what it needs of each update, and applies the weights that it returns."""

import json
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlpmt import process_state
from nlpmt.errors import RunError
from nlpmt.hashing import stable_key
from nlpmt.model import MultiTaskModel
from nlpmt.parallel import Strategy
from nlpmt.training.backprop import Gradients
from nlpmt.training.balancers.base import Balancer, BalancerStep
from nlpmt.training.balancers.gram import gram_matrix
from nlpmt.training.passes import Passes


class Balance(NamedTuple):
    """What a balancer did in one update. The two terms of a pair are in alphabetical order."""

    weights: dict[str, float]
    cosines: dict[tuple[str, str], float]


class Balancing:
    """Every process runs the balancer, on losses and gradients that are already summed over the replicas."""

    def __init__(self, name: str, balancer: Balancer, key: int, model: MultiTaskModel, strategy: Strategy) -> None:
        self._name, self._balancer, self._key, self._strategy = name, balancer, key, strategy
        self._shared = dict.fromkeys(weight for weight in model.encoder.parameters() if weight.requires_grad)
        self._weighed: tuple[BalancerStep, Balance] | None = None
        self._balance: Balance | None = None
        self._state_is_checked = False

    def gradient(self, passes: Passes, number: int, threads: int) -> Gradients:
        """The balanced gradient of the phase's update with this number."""
        self._weighed, needs, known = None, self._balancer.needs, {}
        if "gram" in needs:
            if not (self._shared and passes.parts[0].spec.train_encoder):
                return passes.weighted_sum({})
            passes.hold_gradients()
        elif "losses" in needs:
            passes.find_losses()
        if not (names := passes.counted):
            return {}
        if passes.terms:
            known["losses"] = passes.losses(names)
        if "gram" in needs:
            gram = gram_matrix([[passes.held[name][weight] for name in names] for weight in self._shared], threads)
            if not gram.isfinite().all():  # nor then is the sum, which fp16 skips and any other precision refuses
                return passes.weighted_sum({})
            known["gram"] = gram / passes.backprop.scaler.get_scale() ** 2
        step = BalancerStep(number, names, **known)
        cosines = _cosines(names, step.gram) if "gram" in needs else {}
        self._weighed = step, Balance(weights := self._weights(step), cosines)
        return passes.weighted_sum(weights, self._shared if "gram" in needs else None)

    def update(self, passes: Passes) -> None:
        """Call after the optimizer has stepped on that gradient."""
        if not self._weighed:
            return
        (step, (weights, cosines)), names = self._weighed, passes.counted
        known = {"losses": passes.losses(names)} | ({"gram": step.gram} if "gram" in self._balancer.needs else {})
        if "losses_after" in self._balancer.needs:
            known["losses_after"] = passes.losses_again(names)
        with self._seeded(step.number, "update"):
            self._balancer.update(BalancerStep(step.number, names, **known))
        self._balance = Balance({name: weights[name] for name in names}, cosines)
        if not self._state_is_checked:  # rather than at the first checkpoint
            self.state_dict()

    def take_balance(self) -> Balance | None:
        """That of the update since the last call, if the balancer weighed it and the optimizer made it."""
        balance, self._balance = self._balance, None
        return balance

    def state_dict(self) -> dict[str, Any]:
        state, self._state_is_checked = self._balancer.state, True
        try:
            survives = repr(json.loads(json.dumps(state))) == repr(state)
        except (TypeError, ValueError):
            survives = False
        if not survives:
            raise RunError(
                f"The state of the balancer {self._name} would not come back from a checkpoint as it is. Keep to "
                "Python's numbers, text, lists, and dicts with text as keys; `tolist()` converts a tensor."
            )
        return {"state": state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._balancer.state = state["state"]

    def _weights(self, step: BalancerStep) -> dict[str, float]:
        with self._seeded(step.number, "weights"):
            given = self._balancer.weights(step)
        try:
            weights = dict(zip(step.terms, torch.as_tensor(given, dtype=torch.float64).tolist(), strict=True))
            valid = all(map(math.isfinite, weights.values()))
        except (TypeError, ValueError, RuntimeError):
            valid = False
        if not valid:
            raise RunError(
                f"The balancer {self._name} must give a finite weight for each of {', '.join(step.terms)}, but at "
                f"step {step.number + 1} it gave {given!r}. The checkpoints so far are intact."
            )
        # A solver may round differently on another machine, and the replicas' weights would drift apart.
        return self._strategy.on_main(lambda: weights)

    @contextmanager
    def _seeded(self, number: int, call: str) -> Iterator[None]:
        key = stable_key(self._key, number, call)
        with process_state.random_generators():
            torch.default_generator.manual_seed(key)
            np.random.seed(key % 2**32)
            random.seed(key)
            yield


def _cosines(names: Sequence[str], gram: Tensor) -> dict[tuple[str, str], float]:
    """A gradient of zero has none."""
    dots, place = gram.tolist(), {name: at for at, name in enumerate(names)}
    norms = {name: math.sqrt(dots[at][at]) for name, at in place.items() if dots[at][at] > 0}
    pairs = combinations(sorted(norms), 2)
    return {(a, b): max(-1.0, min(1.0, dots[place[a]][place[b]] / norms[a] / norms[b])) for a, b in pairs}
