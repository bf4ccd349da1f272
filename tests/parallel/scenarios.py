"""Checks that any strategy must pass. Tests run them in threads, and as a module in real worker processes."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

from nlpmt import ClassificationTask, Example, Head, HeadOutput, RegressionTask, Strategy, TaggingTask
from nlpmt.config import HeadOptions, TaskOptions, TrainOptions
from nlpmt.model.encoder import Encoder
from nlpmt.model.multitask import ForwardSpec, MultiTaskModel
from nlpmt.parallel import Setup
from nlpmt.tasks.preparation import TaskData
from nlpmt.training.evaluation import evaluate, in_batches
from nlpmt.training.update import Updater
from tests import support


class ScriptedHead(Head):
    """Says what its examples tell it to. Its loss is theirs too, times a weight that is 1."""

    def __init__(self, task):
        super().__init__()
        self.module = torch.nn.Linear(1, 1, bias=False)  # named like a wrapper's child on purpose
        torch.nn.init.ones_(self.module.weight)
        self.classes, self.seen = len(task.labels), task.seen

    def forward(self, encoded, batch):
        self.seen += batch["position"].tolist()
        says = batch["says"]
        logits = torch.eye(self.classes, device=says.device)[says.long()] if self.classes else says[:, None]
        return HeadOutput(self.module(batch["loss"][:, None]).sum(), batch["count"].sum(), {"logits": logits})


class Scripted:
    name = "scripted"

    def __init__(self, gold, says, losses=None, counts=None, batch_size=4):
        super().__init__(TaskOptions(batch_size=batch_size))
        self.rows = list(zip(gold, says, losses or [0] * len(gold), counts or [1] * len(gold), strict=True))
        self.seen, self.scored = [], []

    def examples(self, split):
        for i, (gold, says, loss, count) in enumerate(self.rows):
            meta = {"says": float(says), "loss": float(loss), "count": count}
            yield Example(text="good " * (1 + i * 7 % 5), label=gold, meta=meta)

    def encode(self, examples, tokenizer):
        features = super().encode(examples, tokenizer)
        for example, item in zip(examples, features, strict=True):
            item.tensors = {**item.tensors, **example.meta}
        return features

    def build_head(self, backbone):
        return ScriptedHead(self)

    def update_metrics(self, out, batch):
        assert not out["logits"].requires_grad and out["logits"].device.type == "cpu"
        self.scored += batch["idx"]
        super().update_metrics(out, batch)


class ScriptedClasses(Scripted, ClassificationTask):
    labels, metrics = ("0", "1"), ("accuracy", "f1")


class ScriptedNumbers(Scripted, RegressionTask):
    pass


class Moods(ClassificationTask):
    name, labels = "moods", ("neg", "pos")

    def examples(self, split):
        return (Example(text=text, label=label) for text, label in support.sentences(9, 1))


class Lengths(RegressionTask):
    name = "lengths"

    def examples(self, split):
        return (Example(text=text, text_b=mood, label=len(text) / 20) for text, mood in support.sentences(9, 2))


class Words(TaggingTask):
    name, labels = "words", ("short", "long")

    def examples(self, split):
        for text, _ in support.sentences(9, 3):
            yield Example(text=text.split(), label=[self.labels[len(word) > 3] for word in text.split()])


class Rig:
    def __init__(self, strategy, folder, cache):
        self.strategy, self.folder, self.cache = strategy, folder, cache
        self.backbone = support.backbone(folder)
        self.encoder = Encoder(self.backbone, 64)

    def build(self, *tasks, encoder=None):
        data = [TaskData(task, self.backbone, self.cache)["train"] for task in tasks]
        heads = {task.name: lambda task=task: task.build_head(self.backbone) for task in tasks}
        return MultiTaskModel(encoder or self.encoder, heads, 1, "fp32"), *data

    def score(self, task):
        model, data = self.build(task)
        self.strategy.prepare(model)
        score = evaluate(model, self.strategy, task, data)
        assert task.scored == (list(range(len(data))) if self.strategy.is_main else [])
        return score


def gradients(model, strategy, task, data, rows, batch_size):
    strategy.prepare(model.train())
    model.zero_grad()
    batches = [data.batch(part) for part in in_batches(np.arange(rows), rows if strategy.setup.shards else batch_size)]
    results = Updater(model, strategy, TrainOptions()).backprop.accumulate(batches, ForwardSpec(task, key=rows))
    loss = sum(result.loss_sum for result in results) / sum(result.loss_count for result in results)
    found = {name: p.grad.cpu().clone() for name, p in model.named_parameters() if p.grad is not None}
    strategy.release()
    return {"loss": torch.tensor(loss), **found}


def no_example_is_repeated_to_fill_a_shard(rig):
    score = rig.score(ScriptedClasses([1] * 5, [1, 0, 0, 0, 0]))
    assert (score.n, score.metrics["accuracy"]) == (5, 0.2)


def every_size_is_scored_once_and_the_work_is_divided(rig):
    for size in range(1, 18):
        task = ScriptedClasses([1] * size, [1] * size)
        assert rig.score(task).n == size
        everyones = [task.seen]
        if torch.distributed.is_initialized():
            torch.distributed.all_gather_object(everyones := [None] * rig.strategy.setup.replicas, task.seen)
        assert sorted(position for seen in everyones for position in seen) == list(range(size))
    assert all(everyones), "each worker had a share"


def nothing_is_averaged_before_the_gather(rig):
    assert rig.score(ScriptedClasses([1] * 9, [1] * 9, losses=range(9), batch_size=5)).metrics["loss"] == 4.0
    assert rig.score(ScriptedClasses([1, 1, 1, 0], [1, 0, 0, 0], batch_size=2)).metrics["f1"] == 0.5


def correlations_survive_tiny_shards_and_values(rig):
    for scale in (1, 1e-4):
        gold, says = ([scale * value for value in values] for values in ((1, 2, 3, 4), (1, 3, 2, 4)))
        metrics = rig.score(ScriptedNumbers(gold, says, batch_size=1)).metrics
        assert (metrics["pearsonr"], metrics["spearmanr"]) == pytest.approx((0.8, 0.8))


def the_divisor_is_the_count_over_the_whole_update(rig):
    # 1 token with loss 4, 9 tokens with loss 1, and an example with no labelled token.
    model, data = rig.build(ScriptedClasses([1] * 3, [1] * 3, losses=[4, 9, 0], counts=[1, 9, 0]))
    for batch_size in (1, 2, 3):
        found = gradients(model, rig.strategy, "scripted", data, 3, batch_size)
        assert float(found["loss"]) == pytest.approx(1.3)
        assert float(found["heads.task:scripted.head.module.weight"]) == pytest.approx(1.3)


def raw_gradients_are_those_of_one_device(rig):
    weighted = TaskOptions(head=HeadOptions(class_weights=(0.3, 2.0)))
    tasks = Moods(weighted), Lengths(), Words()
    for checkpointing in (False, True):
        encoder = Encoder(support.backbone(rig.folder, gradient_checkpointing=checkpointing), 64)
        model, *datasets = rig.build(*tasks, encoder=encoder)
        for task, data in zip(tasks, datasets, strict=True):
            for rows, batch_size in ((1, 1), (3, 3), (5, 5), (9, 9), (4, 1), (4, 2), (4, 3)):
                expected = gradients(model, Strategy(Setup()), task.name, data, rows, rows)
                found = gradients(model, rig.strategy, task.name, data, rows, batch_size)
                support.assert_same_tensors(found, expected, 2e-5)
                assert {name.split(".")[1] for name in found if name.startswith("heads")} == {f"task:{task.name}"}


def a_weight_may_reach_only_the_outputs(rig):
    model, data = rig.build(Moods())
    head = model.branch("moods").head
    head.temperature = torch.nn.Parameter(torch.ones(()))
    head.register_forward_hook(lambda own, _, r: r._replace(outputs={"logits": r.outputs["logits"] / own.temperature}))
    found = gradients(model, rig.strategy, "moods", data, 4, 4)
    support.assert_same_tensors(found, gradients(model, Strategy(Setup()), "moods", data, 4, 4), 2e-5)


def a_head_may_give_a_plain_zero_for_its_loss(rig):
    def only_from_position_2_on(head, inputs, result):
        return result if inputs[1]["position"].max() >= 2 else result._replace(loss_sum=0.0, loss_count=0.0)

    model, data = rig.build(ScriptedClasses([1] * 3, [1] * 3, losses=[0, 0, 6], counts=[0, 0, 2]))
    model.branch("scripted").head.register_forward_hook(only_from_position_2_on)
    for batch_size in (1, 3):
        found = gradients(model, rig.strategy, "scripted", data, 3, batch_size)
        assert float(found["heads.task:scripted.head.module.weight"]) == pytest.approx(3)


SCENARIOS = [
    a_head_may_give_a_plain_zero_for_its_loss,
    a_weight_may_reach_only_the_outputs,
    no_example_is_repeated_to_fill_a_shard,
    every_size_is_scored_once_and_the_work_is_divided,
    nothing_is_averaged_before_the_gather,
    correlations_survive_tiny_shards_and_values,
    the_divisor_is_the_count_over_the_whole_update,
    raw_gradients_are_those_of_one_device,
]


def accumulation_syncs_once(rig):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    model, data = rig.build(Moods())
    rig.strategy.prepare(model)
    syncs = []
    rig.strategy.wrapped.register_comm_hook(
        None, lambda state, bucket: syncs.append(bucket.is_last()) or allreduce_hook(state, bucket)
    )
    Updater(model, rig.strategy, TrainOptions()).backprop.accumulate(
        [data.batch([i, i + 1]) for i in (0, 2, 4)], ForwardSpec("moods")
    )
    assert syncs.count(True) == 1


def in_a_worker(folder, cuda):
    from nlpmt.config import DeviceOptions
    from nlpmt.parallel import DistributedStrategy, Machine, choose_setup

    setup = choose_setup(DeviceOptions(cuda=tuple(cuda)), Machine.detect(), {"ddp": "processes"})
    with DistributedStrategy(setup) as strategy, tempfile.TemporaryDirectory() as cache:
        for scenario in (*SCENARIOS, accumulation_syncs_once):
            scenario(Rig(strategy, folder, Path(cache)))
    return [scenario.__name__ for scenario in SCENARIOS]


if __name__ == "__main__":
    from nlpmt.parallel.launch import serve

    serve(in_a_worker)
