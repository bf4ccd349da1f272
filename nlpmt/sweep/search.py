"""Samples hyperparameters with Optuna, in rounds.

A round is chosen from the seed and the scores of the rounds before it, never from which job ends first. So the run
folders are the whole state: a repeated command asks for the same trials again, and finds them finished.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from nlpmt.config.hocon.nodes import Node, Text
from nlpmt.console import log
from nlpmt.sweep.spec import Axis, Point, SearchOptions
from nlpmt.training.progress import MainScore, comparable_values, scale_warnings


@dataclass
class Trial:
    number: int
    point: Point  # the sampled keys
    score: float | None = None


class Search:
    """One Optuna study, for one point of the grid."""

    def __init__(self, fixed: Point, space: Sequence[Axis], options: SearchOptions, dec_val_scale: float) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.fixed, self._space, self._options, self._scale = fixed, space, options, dec_val_scale
        self.trials: list[Trial] = []
        if options.sampler == "tpe":
            # Optuna's constant-liar option stops parallel trials from sampling the same point.
            # Both options are given, since their defaults differ between versions.
            sampler: Any = optuna.samplers.TPESampler(seed=options.seed, constant_liar=True, multivariate=True)
        else:
            sampler = optuna.samplers.RandomSampler(seed=options.seed)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def ask(self) -> list[Trial]:
        """The next round; none when all trials have been asked for."""
        count = min(self._options.round_size, self._options.trials - len(self.trials))
        for _ in range(count):
            trial = self._study.ask()
            self.trials.append(Trial(trial.number, {axis.path: _sample(trial, axis) for axis in self._space}))
        return self.trials[len(self.trials) - count :]

    def tell(self, trial: Trial, seeds: Sequence[Mapping[str, MainScore]]) -> None:
        """`seeds` holds the scores of each of the trial's runs; a run that did not finish has none."""
        import optuna

        if seeds and all(seeds):
            if not self.best():
                for warning in scale_warnings(seeds[0], self._scale).values():
                    log.warning("%s", warning)
            trial.score = fmean(value for run in seeds for value in comparable_values(run, self._scale).values())
            self._study.tell(trial.number, trial.score)
        else:
            self._study.tell(trial.number, state=optuna.trial.TrialState.FAIL)

    def best(self) -> Trial | None:
        return max((t for t in self.trials if t.score is not None), key=lambda t: t.score or 0.0, default=None)


def _sample(trial: Any, axis: Axis) -> Node:
    if (bounds := axis.bounds) is None:
        return axis.values[trial.suggest_categorical(axis.label, range(len(axis.values)))]
    low, high = bounds.low, bounds.high
    if axis.integer:
        text = str(trial.suggest_int(axis.label, int(low), int(high), log=bounds.log, step=int(bounds.step or 1)))
    else:
        value = trial.suggest_float(axis.label, low, high, log=bounds.log, step=bounds.step)
        # Rounded to three digits to be readable, or to more where the range is narrow.
        digits = 12 if bounds.step else 3 + max(0, round(math.log10(max(-low, high) / (high - low))))
        text = repr(min(max(float(f"{value:.{digits}g}"), low), high))
    return Text(text, False, axis.origin)
