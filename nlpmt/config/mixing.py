"""jiant's ways to mix tasks: how often each is drawn, and how its loss is scaled. Tasks come in alphabetical order."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

from nlpmt.config.hocon.scanner import NUMBER
from nlpmt.errors import ConfigError, suggest

# Keeps a task drawable once all the tasks that dwarf it have finished their epochs.
SMALLEST_SHARE = 1e-300


def _log(count: int) -> float:
    """ln 1 is 0, which would silence a task or divide by zero; so 1 counts as 2."""
    return math.log(max(count, 2))


_WEIGHTS: dict[str, Callable[[int, int], float]] = {
    "uniform": lambda examples, steps: 1,
    "proportional": lambda examples, steps: examples,
    "proportional_log_example": lambda examples, steps: _log(examples),
    "proportional_log_batch": lambda examples, steps: _log(steps),
    "inverse": lambda examples, steps: 1 / examples,
    "inverse_log_example": lambda examples, steps: 1 / _log(examples),
    "inverse_log_batch": lambda examples, steps: 1 / _log(steps),
}
_SCALES: dict[str, Callable[[int], float]] = {
    "uniform": lambda examples: 1,
    "max_proportional": lambda examples: examples,
    "max_proportional_log": _log,
    "max_inverse": lambda examples: 1 / examples,
    "max_inverse_log": lambda examples: 1 / _log(examples),
}


def task_weights(method: str, examples: Sequence[int], steps_per_epoch: Sequence[int]) -> list[float]:
    """The probability that a step goes to each task."""
    sizes = [max(count, 1) for count in examples]
    weights: Sequence[float]
    if method in _WEIGHTS:
        weights = [_WEIGHTS[method](size, steps) for size, steps in zip(sizes, steps_per_epoch, strict=True)]
    elif (power := _parameter(method, "power_")) is not None:
        weights = _powers(sizes, power)
    elif (temperature := _parameter(method, "softmax_")) is not None and temperature > 0:
        weights = [math.exp((size - max(sizes)) / temperature) for size in sizes]
    elif (cap := _parameter(method, "examples_proportional_mixingK=")) is not None and cap > 0:
        weights = [min(size, cap) for size in sizes]
    else:
        forms = ("power_<p>", "softmax_<T>", "examples_proportional_mixingK=<K>")
        raise _unknown("weighting_method", method, _WEIGHTS, forms, "T and K are above 0")
    total = math.fsum(weights)
    return [max(weight / total, SMALLEST_SHARE) for weight in weights]


def loss_scales(method: str, examples: Sequence[int]) -> list[float]:
    """The factor on each task's loss; the largest is 1."""
    sizes = [max(count, 1) for count in examples]
    scales: Sequence[float]
    if method in _SCALES:
        scales = [_SCALES[method](size) for size in sizes]
    elif (power := _parameter(method, "max_power_")) is not None:
        scales = _powers(sizes, power)
    elif re.fullmatch(r"max_epoch(_[1-9][0-9]{0,8})+", method):
        scales = [int(epochs) for epochs in method.split("_")[2:]]
        if len(sizes) <= 1:
            return [1.0] * len(sizes)
        if len(scales) != len(sizes):
            raise ConfigError(
                f"scaling_method = {method} has {len(scales)} numbers for {len(sizes)} pretraining tasks. "
                "Give one per task, in alphabetical order."
            )
    else:
        forms = ("max_power_<p>", "max_epoch_<e1>_<e2>")
        raise _unknown("scaling_method", method, _SCALES, forms, "each e is a whole number above 0")
    return [max(scale / max(scales), SMALLEST_SHARE) for scale in scales]


def _parameter(method: str, prefix: str) -> float | None:
    text = method[len(prefix) :]
    if method.startswith(prefix) and NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return None


def _powers(sizes: Sequence[int], power: float) -> list[float]:
    """Each size to the power, over the largest such result, which avoids overflow."""
    return [(size / max(sizes)) ** power if power >= 0 else (min(sizes) / size) ** -power for size in sizes]


def _unknown(key: str, method: str, plain: Mapping[str, object], forms: Sequence[str], rule: str) -> ConfigError:
    return ConfigError(
        f"{key} cannot be {method!r}. {suggest(method, [*plain, *forms])} In <...> goes a number; {rule}."
    )
