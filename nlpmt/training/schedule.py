"""The learning-rate schedule: a linear warm-up, and then a decay, each as transformers defines it."""

import math

from nlpmt.config import TrainOptions

_TIMESCALE = 10_000  # of `inverse_sqrt` without a warm-up


class Schedule:
    """The factor on the peak learning rate at each step."""

    def __init__(self, options: TrainOptions, last_step: int | None, val_interval: int) -> None:
        self.name = options.schedule
        self.horizon = (last_step or 0) if self.name else 0
        self.warmup: float = math.ceil(round(self.horizon * options.warmup_ratio, 9))
        if options.optimizer == "bert_adam":  # as in jiant, round up to a whole validation interval
            self.horizon = math.ceil(self.horizon / val_interval) * val_interval
            self.warmup = self.horizon * options.warmup_ratio

    def __call__(self, updates_made: int) -> float:
        if updates_made < self.warmup:
            return updates_made / self.warmup
        if self.name == "inverse_sqrt":
            timescale = self.warmup or _TIMESCALE
            return math.sqrt(timescale / (timescale + updates_made - self.warmup))
        if self.name == "constant" or not self.horizon:
            return 1.0
        left = max(0.0, (self.horizon - updates_made) / (self.horizon - self.warmup))
        return left if self.name == "linear" else (1 - math.cos(math.pi * left)) / 2
