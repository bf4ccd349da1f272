"""Plugins for the tests of whole runs: a task that misbehaves on request, and some strategies."""

import os
import random
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

from nlpmt import (
    ClassificationTask,
    DataParallelStrategy,
    DistributedStrategy,
    Example,
    Strategy,
    register_strategy,
    register_task,
)
from nlpmt.batch import cut_by_length, take

RANK = os.environ.get("RANK", "0")
# FAULT = "what:when:rank", where `when` is setup, eval or a number of training passes.
WHAT, WHEN, WHO = os.environ.get("FAULT", "::").split(":")

if folder := os.environ.get("PID_FOLDER"):
    (Path(folder) / str(os.getpid())).touch()


def fault(when):
    if (str(when), RANK) != (WHEN, WHO):
        return
    if WHAT == "raise":
        raise ValueError(f"planted in {when}")
    if WHAT == "allocate":
        torch.empty(1 << 60, dtype=torch.uint8)
    if WHAT == "exit":
        os._exit(0)
    if WHAT == "hang":
        time.sleep(600)
    target, _, name = WHAT.partition("-")
    os.kill(os.getppid() if target == "parent" else os.getpid(), getattr(signal, name))
    if WHAT == "parent-SIGKILL":
        time.sleep(600)  # or it could finish the phase before it notices


@register_task("moody")
class Moody(ClassificationTask):
    """100 rows. Worker 1 also uses up global random numbers, which must not matter."""

    labels = ("neg", "pos")
    passes = 0

    def examples(self, split):
        for i in range(100 if split == "train" else 9):
            yield Example(text=f"{'the ' * (i % 7)}{('bad', 'good')[i % 2]} film {i}", label=self.labels[i % 2])

    def build_head(self, backbone):
        def meddle(head, inputs):
            if RANK == "1":
                torch.rand(3), random.random()
            self.passes += head.training
            fault(self.passes if head.training else "eval")

        fault("setup")
        head = super().build_head(backbone)
        head.register_forward_pre_hook(meddle)
        return head


@register_strategy("by-hand")
class ByHand(DistributedStrategy):
    """Sums the gradients itself, with no wrapper."""

    def wrap(self, model):
        return model

    def backward(self, shard, work, weight, last):
        result = self.model(shard, work)
        (result.loss_sum * weight).backward()
        for parameter in self.model.parameters() if last else ():
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            dist.all_reduce(parameter.grad)
        return result


@register_strategy("first-half")
class FirstHalf(DataParallelStrategy):
    """Faulty: only half of each batch reaches the gradient."""

    def train(self, batch, work, weight, last):
        half = (len(batch["idx"]) + 1) // 2
        super().train({name: column[:half] for name, column in batch.items()}, work, weight, last)
        return self.evaluate(batch, work)


@register_strategy("watched", shards=True)
class Watched(DataParallelStrategy):
    """Leaves the computing to its base class, and so keeps the bits."""

    def train(self, batch, work, weight, last):
        print(f"training on {len(batch['idx'])} examples")
        return super().train(batch, work, weight, last)


@register_strategy("left-to-right", shards=True)
class LeftToRight(Strategy):
    """Faulty with shards: it computes the right ones, but adds each to the sum of those before."""

    def train(self, batch, work, weight, last):
        for rows in cut_by_length(batch, self.setup.shards):
            (self.forward(take(batch, rows), work).loss_sum * weight).backward()
        return self.evaluate(batch, work)
