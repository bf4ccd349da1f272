import math

import numpy as np
import pytest
import torch

import nlpmt
from nlpmt import UserError
from nlpmt.kinds.metric_learning import neighbours, supervised_contrastive
from nlpmt.kinds.shared import contrastive, search
from nlpmt.metrics.ranking import NEIGHBOUR_METRICS
from nlpmt.testing import check_task
from nlpmt.training.trainer import Trainer
from tests import support

TASK = "tasks.near { kind = metric_learning, train = near.tsv, val = far.tsv }, target_tasks = near"
AS_IS = "do_target_task_training = 0, tasks.near.train = none"
normalize = torch.nn.functional.normalize


@pytest.fixture
def near(lab):
    """Sorted by class, which is the telling word. The validation file has classes of its own."""
    for name, classes in (("near", support.GOOD), ("far", support.BAD)):
        rows = [(f"{other} {word}", word) for word in classes for other in support.PLAIN[:7]]
        support.write_tsv(lab.data / f"{name}.tsv", ("text", "label"), rows)
    return lab


def by_the_library(vectors, labels):
    from pytorch_metric_learning.distances import CosineSimilarity
    from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
    from pytorch_metric_learning.utils.inference import CustomKNN

    class Calculator(AccuracyCalculator):
        def calculate_recall_at_10(self, knn_labels, query_labels, not_lone_query_mask, **_):
            return (knn_labels[:, :10] == query_labels[:, None]).any(1)[not_lone_query_mask].double().mean().item()

        def requires_knn(self):
            return [*super().requires_knn(), "recall_at_10"]

    names = {"precision_at_1": "recall_at_1", "recall_at_10": "recall_at_10"}
    names["mean_average_precision_at_r"] = "map_at_r"
    calculator = Calculator(tuple(names), knn_func=CustomKNN(CosineSimilarity()), kmeans_func=object)
    return {names[name]: value for name, value in calculator.get_accuracy(vectors, labels).items()}


def drawn(seed):
    chance = torch.Generator().manual_seed(seed)
    labels = torch.randint(2 + seed, (20 + 2 * seed,), generator=chance)
    vectors = torch.randn(len(labels), 6, generator=chance) + torch.randn(40, 6, generator=chance)[labels]
    return vectors.double(), labels


@pytest.mark.parametrize("seed", range(20))
def test_the_metrics_are_those_of_pytorch_metric_learning(seed, monkeypatch):
    monkeypatch.setitem(search._SCORES_AT_ONCE, "cpu", 2048 * (1 + seed))
    vectors, labels = drawn(seed)
    tally = {name: own.tolist() for name, own in neighbours(vectors, labels, normalize, torch.device("cpu")).items()}
    found = {name: metric.compute(tally) for name, metric in NEIGHBOUR_METRICS.items()}
    assert found == pytest.approx(by_the_library(vectors, labels), abs=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_so_are_the_loss_and_its_gradient(seed, monkeypatch):
    from pytorch_metric_learning.losses import SupConLoss

    monkeypatch.setattr(contrastive, "_SCORES_AT_ONCE", 30 * 4**seed)
    vectors, labels = drawn(seed)
    total, count = supervised_contrastive(normalize(vectors.requires_grad_()), labels, torch.arange(len(labels)), 0.2)
    expected = SupConLoss(temperature=0.2)(vectors, labels)
    torch.testing.assert_close(total / count, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, vectors) for loss in (total / count, expected)))


def test_a_duplicate_is_neither_a_positive_nor_a_negative():
    vectors, labels, texts = torch.eye(2)[[0, 0, 0, 1, 1]], torch.tensor([1, 1, 2, 1, 2]), torch.tensor([7, 7, 7, 8, 9])
    total, count = supervised_contrastive(vectors, labels, texts, 1.0)
    # The copies each see two texts at 0. The others see three at 0 and one at 1, and their positives are at 0.
    assert count == 5 and float(total) == pytest.approx(3 * math.log(2) + 2 * math.log(3 + math.e))
    total, count = supervised_contrastive(vectors[:2].requires_grad_(), labels[:2], texts[:2], 1.0)
    assert (total.item(), count) == (0, 0)


def test_as_it_stands_a_model_gets_the_scores_of_its_stock_vectors_and_predicts_them(near, tiny_model):
    import transformers

    with (near.data / "far.tsv").open("a") as file:
        file.write("the cat\talone\n")
    scores = near.run(TASK, AS_IS)["tasks"]["near"]["val"]
    lines = near.predictions("near")
    model, tokenizer = (
        own.from_pretrained(tiny_model()) for own in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    with torch.no_grad():
        stock = torch.cat([model(**tokenizer(line["text"], return_tensors="pt"))[0].mean(1) for line in lines])
    torch.testing.assert_close(torch.tensor([line["prediction"] for line in lines]), stock)
    labels = torch.tensor(np.unique([line["label"] for line in lines], return_inverse=True)[1])
    assert scores["n"] == 22 and scores["metrics"].pop("loss") > 0
    assert scores["metrics"] == pytest.approx(by_the_library(stock, labels), abs=1e-6)
    assert "1 of 22 val texts are alone in their class" in near.log() and "nearest" not in lines[-1]
    assert all((line["rank"] == 1) == (line["nearest"]["label"] == line["label"]) for line in lines[:-1])

    run = nlpmt.load(near.run_dir())
    torch.testing.assert_close(torch.tensor(run.predict("near", "the cat")[0]["prediction"]), stock[-1])
    with pytest.warns(UserWarning, match="alone in their class"):
        assert run.evaluate("near", near.data / "far.tsv")["metrics"]["map_at_r"] == scores["metrics"]["map_at_r"]


def test_each_update_holds_runs_of_several_classes_and_training_helps(near, monkeypatch):
    seen, step = [], Trainer._step
    monkeypatch.setattr(Trainer, "_step", lambda own, update: seen.append(update[0].positions) or step(own, update))
    same = "tasks.near.val = near.tsv"
    trained = near.run(
        TASK, same, "batch_size = 3, accumulation_steps = 4, max_epochs = 20, lr = 1e-2", "near.val_interval = 40"
    )
    assert all(min(np.unique(positions // 7, return_counts=True)[1]) >= 3 for positions in seen)
    before = near.run(TASK, same, AS_IS, "run_name = before")
    assert trained["tasks"]["near"]["val"]["metrics"]["map_at_r"] > 0.95
    assert before["tasks"]["near"]["val"]["metrics"]["map_at_r"] < 0.8


def test_check_task_finds_several_classes_in_a_sorted_file(near):
    assert check_task("near", config_files=near.config, overrides=TASK)["recall_at_1"] == 1


@pytest.mark.parametrize(
    ("file", "labels", "settings", "message"),
    [
        ("near", "aaaa", "", "has only one class"),
        ("near", "abcd", "", r"near\.tsv: no two of the training texts have the same class"),
        ("far", "abcd", "", r"far\.tsv: no two of the scored texts have the same class"),
        ("far", "aabb", "val_data_limit = 1", "raise val_data_limit"),
        ("far", "aabb", "batch_size = 3", "needs two examples each of two classes, and has 3"),
    ],
)
def test_what_cannot_be_learnt_or_scored_is_refused(file, labels, settings, message, near):
    support.write_tsv(near.data / f"{file}.tsv", ("text", "label"), list(zip(support.PLAIN, labels, strict=False)))
    with pytest.raises(UserError, match=message):
        near.run(TASK, settings)


def test_a_frozen_encoder_leaves_nothing_to_train(near):
    with pytest.raises(UserError, match="target-near has no weight to train"):
        near.run(TASK, "transfer_paradigm = frozen, allow_untrained_encoder_parameters = 1")
