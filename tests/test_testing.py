"""`check_task` passes every built-in task, and fails each kind of fault."""

import pytest
import torch

from nlpmt import ClassificationTask, Example
from nlpmt.catalogue import task_classes
from nlpmt.testing import check_task
from tests import support
from tests.benchmarks.built_in import BUILT_IN, write_all_samples

ONE_OF_EACH_FAMILY = ["cola", "sts-b", "copa", "winograd-coreference", "multirc", "record", "qamr", "ccg"]


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return write_all_samples(tmp_path_factory.mktemp("samples"))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_task_passes(name, data_dir):
    assert check_task(name, data_dir)["loss"] < 0.6


@pytest.mark.parametrize("name", [*ONE_OF_EACH_FAMILY, "wikipedia_corpus_mlm"])
def test_each_family_reaches_its_best_score_and_the_same_files_on_one_and_two_replicas(name, data_dir, lab):
    task = task_classes({})[name]
    recipe = f'data_dir = "{data_dir}", pretrain_tasks = {name}, write_preds = train, batch_size = 16, lr = 4e-3'
    steps = 10 if "mlm" in name else 100  # new masks at every step cannot be learnt by heart
    limits = f"max_epochs = -1, max_steps = {steps}, val_interval = {steps}, max_length = 64"
    for run, devices in (("one", ""), ("two", "strategy = dp, replicas = 2")):
        metrics = lab.run(recipe, limits, devices, f"run_name = {run}")["tasks"][name]["train"]["metrics"]
        if "mlm" not in name:
            assert metrics[task().main_metric] == pytest.approx(1, abs=0.03 if name == "sts-b" else 0)
    support.assert_same_predictions(*(lab.predictions(name, run, "train") for run in ("one", "two")), 1e-3)


class Sound(ClassificationTask):
    labels = ("neg", "pos")

    def examples(self, split):
        return (Example(text=text, label=label) for text, label in support.sentences(8, 0))


def with_hook(hook):
    class Faulty(Sound):
        def build_head(self, backbone):
            head = super().build_head(backbone)
            head.register_forward_hook(lambda _, inputs, result: hook(self, inputs[1], result))
            return head

    return Faulty


class StuckAtZero(Sound):
    def tally(self, out, batch):
        return {"gold": batch["labels"].tolist(), "predicted": [-1] * len(batch["idx"])}


class NeverForgets(Sound):
    def get_metrics(self, reset=False):
        return super().get_metrics(False) | {"seen": len(self._tally["gold"])}


class ByBatch(Sound):
    def tally(self, out, batch):
        return {**super().tally(out, batch), "batches": [1]}

    def get_metrics(self, reset=False):
        return {"batches": len(self._tally["batches"])} | super().get_metrics(reset)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (
            with_hook(lambda task, batch, r: task.update_metrics(r.outputs, batch | {"labels": 1 - batch["labels"]})),
            "forward",
        ),
        (with_hook(lambda task, batch, r: r._replace(loss_sum=r.loss_sum / r.loss_count)), "gradient .* replicas"),
        (
            with_hook(lambda task, batch, r: r._replace(outputs={"logits": torch.rand(r.loss_count, 2)})),
            "output logits",
        ),
        (with_hook(lambda task, batch, r: r._replace(loss_sum=r.loss_sum * 0 + r.loss_count)), "does not fall"),
        (StuckAtZero, "the metrics do not show it"),
        (NeverForgets, "must forget"),
        (ByBatch, "in batches of 1"),
    ],
)
def test_a_fault_is_found(task, message):
    with pytest.raises(AssertionError, match=message):
        check_task(task, max_steps=60)
