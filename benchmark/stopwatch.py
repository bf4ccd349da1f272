"""A plugin that makes nlpmt work in turns: `TURN_STEPS` steps at a time, then its final evaluation `REPEATS` times.

A turn runs from the end of one step to the end of another, so that all that the loop does is counted.
"""

import os
from typing import Any

import torch

from benchmark.turns import Clock
from nlpmt.runs import phases
from nlpmt.training.trainer import Trainer

_clock, _step, _evaluate = Clock(), Trainer._step, phases.evaluate_together


def _end_turn(stage: str) -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    if os.environ.get("RANK", "0") == "0":  # the other workers wait for this one before their next step
        _clock.end_turn(stage)


def _timed_step(trainer: Trainer, *arguments: Any) -> str:
    loss = _step(trainer, *arguments)
    if trainer.progress.step % int(os.environ["TURN_STEPS"]) == 0:
        _end_turn("training")
    return loss


def _timed_evaluation(*arguments: Any, **options: Any) -> Any:
    _end_turn("saving")
    # Every pass makes the prediction lines, and the last also writes them.
    unwritten = options | {
        "each_batch": {task.name: task.prediction_lines for task in arguments[2] if options["each_batch"]}
    }
    for left in reversed(range(int(os.environ["REPEATS"]))):
        score = _evaluate(*arguments, **(unwritten if left else options))
        _end_turn("evaluation")
    return score


Trainer._step = _timed_step  # type: ignore[assignment]
phases.evaluate_together = _timed_evaluation
