"""`check_task`: the checks that every built-in task passes, for the authors of plugins."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nlpmt.batch import Batch, Outputs, Ragged
from nlpmt.catalogue import create_tasks, task_classes
from nlpmt.config import EncoderOptions, TrainOptions
from nlpmt.config.keys import KINDS
from nlpmt.data import Example
from nlpmt.data.dataset import Dataset, write_dataset
from nlpmt.errors import ConfigError, RunError, suggest
from nlpmt.metrics import Metric, Tally
from nlpmt.metrics.numbers import REGRESSION_METRICS
from nlpmt.model import Backbone, Encoder, ForwardSpec, MultiTaskModel, seeded
from nlpmt.model.head import has_loss_over_update
from nlpmt.parallel import DataParallelStrategy, Setup, Strategy
from nlpmt.process_state import preserved
from nlpmt.runs.entry import Files, Overrides, load_config
from nlpmt.runs.predictions import StatsCollector
from nlpmt.tasks import Task
from nlpmt.tasks.preparation import TaskData
from nlpmt.tasks.tiny_backbone import strings_in, tiny_backbone
from nlpmt.training.backprop import PartInputs
from nlpmt.training.evaluation import Score, evaluate
from nlpmt.training.update import Updater

__all__ = ["check_task"]

_TOLERANCE = 1e-4
_OVERFITTED = 0.1  # of the first loss
_FALLEN = 0.9  # likewise
_STEPS_BETWEEN_LOOKS = 10


@preserved()
def check_task(
    task: str | type[Task] | Task,
    data_dir: str | Path = "data",
    *,
    input_module: str | Path | None = None,
    examples: int = 8,
    max_steps: int = 400,
    lr: float = 3e-3,
    replicas: int = 1,
    config_files: Files = (),
    overrides: Overrides = None,
) -> dict[str, float]:
    """Raise AssertionError, with the reason, unless the task keeps the framework's promises. Returns its final scores.

    `task` is a registered name, a class or an object. With `config_files` or `overrides`, as for `nlpmt.run`, it is the
    name of one of that config's tasks, which brings its own data and head settings.

    On its first training examples this checks that the forward pass leaves the metrics alone; that outputs and
    gradients, with dropout on, do not depend on the replica count, with any `loss_over_update` computed both in one
    pass and by gradient caching; that the examples can be overfitted (on `replicas` threads); that the metrics are in
    range, show it, and do not depend on batching; and, for a declared task, that a report can use its predictions.
    Without `input_module` it builds a tiny model, and needs no download.
    """
    if config_files or overrides:
        if task not in (tasks := create_tasks(load_config(config_files, overrides))):
            raise ConfigError(f"The config runs no task {task!r}. {suggest(str(task), tasks)}")
        task = tasks[str(task)]
    elif isinstance(task, type) and task in KINDS.values() and task.reads_file_sets and not task.file_sets:
        raise ConfigError(f"The kind {task.kind} has no data. Declare a task of it in config_files, and name that.")
    elif not isinstance(task, Task):
        task = (task_classes({})[task] if isinstance(task, str) else task)(data_dir=Path(data_dir))
    task.name = task.name or type(task).__name__
    split = "val" if task.diagnostic else "train"
    with tempfile.TemporaryDirectory() as scratch, seeded(0):
        folder = Path(scratch)
        rows = _sample(task, split, examples)
        trained, scored = (list(task._with_rows_joined(iter(rows), trains)) for trains in (True, False))
        named = set(strings_in([[row.text_b, row.choices] for row in rows]))
        corpus = [document for document in task._searched_documents() or () if document.idx in named]
        if input_module:
            backbone = Backbone(EncoderOptions(input_module=str(input_module)))
        else:
            backbone = tiny_backbone(folder / "model", task, trained)
        tokenizer = TaskData(task, backbone, folder).tokenizer

        def written(name: str, own: Sequence[Example]) -> Dataset:
            summary = write_dataset(folder / name, [(own, task.encode(own, tokenizer))])
            return Dataset(folder / name, replace(summary, labelled=True))

        data, batch = written("scored", scored), written("trained", trained).batch(np.arange(len(trained)))
        data.corpus = written("corpus", corpus) if corpus else None
        heads = {task.head_name: lambda: task.build_head(backbone)}
        bench = _Bench(task, data, batch, MultiTaskModel(Encoder(backbone, tokenizer.max_length), heads, 0, "fp32"))
        bench.check_replicas()
        scores = bench.overfit(max_steps, lr, replicas)
        bench.check_batching(scores)
        if task.declaration:
            collector = StatsCollector(task, partial(bench.require, False))
            collector.add(bench.lines)
            collector.stats(scores)
        return scores.metrics


def _sample(task: Task, split: str, count: int) -> list[Example]:
    """The first examples; for a task that needs several of each class, the first pairs of its first classes."""
    if not task._class_run_size(max(4, count)):
        return list(islice(task.checked_examples(split), count))
    classes = defaultdict(list)
    for example in task.checked_examples(split):
        classes[tuple(task.holdout_strata(example))].append(example)
    pairs = (own[at : at + 2] for at in range(0, count, 2) for own in classes.values() if own[at + 1 :])
    return list(islice(chain.from_iterable(pairs), max(4, count)))


class _Bench:
    """`data` is scored, and `batch` holds the same examples as they are trained on."""

    def __init__(self, task: Task, data: Dataset, batch: Batch, model: MultiTaskModel) -> None:
        self.task, self.data, self.batch, self.model = task, data, batch, model
        self.lines: list[dict[str, Any]] = []  # the predictions behind the last score

    def require(self, holds: bool, problem: str) -> None:
        if not holds:
            raise AssertionError(f"{self.task.name}: {problem}")

    def strategy(self, replicas: int) -> Strategy:
        kind = Strategy if replicas == 1 else DataParallelStrategy
        strategy = kind(Setup(replicas=replicas, devices=("cpu",) * replicas, threads=1))
        strategy.prepare(self.model)
        return strategy

    def score(self, replicas: int = 1, batch_size: int | None = None) -> Score:
        options = self.task.options
        in_one_update = replace(options.target_training, accumulation_steps=len(self.data))
        self.task.options = replace(options, batch_size=batch_size or len(self.data), target_training=in_one_update)
        self.lines = []

        def keep(out: Outputs, batch: Batch) -> None:
            self.lines += self.task.prediction_lines(out, batch)

        try:
            return evaluate(self.model, self.strategy(replicas), self.task, self.data, each_batch=keep)
        except RunError as error:
            raise AssertionError(str(error)) from error
        finally:
            self.task.options = options

    def check_replicas(self) -> None:
        first = self.strategy(1).evaluate(self.batch, ForwardSpec(self.task.head_name))
        self.task.update_metrics(first.outputs, self.batch)
        before, seen = self.task.get_metrics(), []
        self.model.train()
        for replicas in (1, 3):
            updater = Updater(self.model, self.strategy(replicas), TrainOptions())
            [result] = updater.backprop.accumulate([self.batch], ForwardSpec(self.task.head_name, key=1))
            gradients = {name: p.grad for name, p in self.model.named_parameters() if p.grad is not None}
            outputs = {name: out.values if isinstance(out, Ragged) else out for name, out in result.outputs.items()}
            seen.append({f"the output {name}": out for name, out in outputs.items()} | gradients)
            self.model.zero_grad()
        self.require(self.task.get_metrics(reset=True) == before, "the forward pass changes the metrics.")
        for name, alone in seen[0].items():
            shared = seen[1][name]
            scale = max(1.0, float(alone.nan_to_num(0, 0, 0).abs().max()) if alone.numel() else 0)
            self.require(
                alone.shape == shared.shape and torch.allclose(alone, shared, 0, _TOLERANCE * scale),
                f"{name if name.startswith('the') else 'the gradient of ' + name} depends on the number of replicas. "
                "A head returns a loss sum with its count, treats each example alone, and draws through nn.Dropout. "
                "A loss that compares examples belongs in its loss_over_update, which draws nothing.",
            )

    def overfit(self, max_steps: int, lr: float, replicas: int) -> Score:
        updater = Updater(self.model, self.strategy(replicas), TrainOptions(lr=lr))
        first = last = self.score()
        # A contrastive loss has a floor above 0, such as the log of the number of positives.
        has_floor = has_loss_over_update(self.model.branch(self.task.head_name).head)
        ceiling = (_FALLEN if has_floor else _OVERFITTED) * first.metrics["loss"]
        for step in range(1, max_steps + 1):
            self.model.eval()  # no dropout, and the key of evaluation: the very batch that is scored is learnt
            part = PartInputs([self.batch], ForwardSpec(self.task.head_name), {self.task.name: 1.0})
            updater([part], min(1.0, step / _STEPS_BETWEEN_LOOKS))
            if step % _STEPS_BETWEEN_LOOKS == 0:
                last = self.score()
                if last.metrics["loss"] <= ceiling and self.shows_it(first, last):
                    return last
        fell = last.metrics["loss"] <= ceiling
        problem = "the loss falls, but the metrics do not show it" if fell else "the loss does not fall far enough"
        change = f"from {first.metrics} to {last.metrics} in {max_steps} steps"
        raise AssertionError(f"{self.task.name}: {problem}: {change}.")

    def shows_it(self, first: Score, last: Score) -> bool:
        """A validation metric with a best value comes near it, and any other improves."""
        name, sign = self.task.main_metric, 1 if self.task.higher_is_better else -1
        self.require(name in last.metrics, f"the validation metric {name!r} is not among {list(last.metrics)}.")
        declared = self.task.available_metrics().get(name)
        if declared and sign > 0 and math.isfinite(declared.high):
            # With one class among the examples, a correlation or an F1 stays at 0 however well they are learnt.
            best = max(last.metrics[name], last.metrics.get("accuracy", 0))
            if last.metrics[name] > first.metrics[name]:  # ties in the gold scores keep Spearman's correlation below 1
                best = max(best, last.metrics.get("pearsonr", 0))
            return best >= _highest(declared, last.tally) - 0.01
        return sign * last.metrics[name] > sign * first.metrics[name] or last.metrics[name] == 1

    def check_batching(self, expected: Score) -> None:
        lines = self.lines
        for replicas, batch_size in ((1, None), (1, 1), (1, 3), (2, 3), (3, None)):
            found = self.score(replicas, batch_size)
            how = f"in batches of {batch_size or len(self.data)} on {replicas} replicas"
            self.require(
                _close(found.metrics, expected.metrics),
                f"the metrics are {found.metrics} {how}, and were {expected.metrics}. They must be computed over "
                "all examples at once, and get_metrics(reset=True) must forget them.",
            )
            self.require(_close(self.lines, lines), f"the predictions change {how}.")


def _highest(metric: Metric, tally: Tally) -> float:
    """Real numbers in the best order still break the ties among the gold scores."""
    if metric is not REGRESSION_METRICS["spearmanr"] or len(set(gold := tally["gold"])) < 2:
        return metric.high
    return metric.scores("", {"gold": gold, "predicted": np.argsort(np.argsort(gold)).tolist()})[""]


def _close(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping):
        return first.keys() == second.keys() and all(_close(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_close, first, second))
    if isinstance(first, float | np.floating):
        return math.isclose(first, second, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    return bool(first == second)
