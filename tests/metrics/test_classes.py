import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from nlpmt import ClassificationTask
from tests.metrics.feeding import cuts, fed, quick
from tests.tasks.bench import declare

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def classifier(classes):
    task = ClassificationTask()
    task.labels, task.metrics = tuple("abcd"[:classes]), ("accuracy", "precision", "recall", "f1", "acc_f1", "mcc")
    return task


@quick
@given(data=st.data(), classes=st.integers(2, 4), at=cuts)
def test_classification(data, classes, at):
    ids = st.integers(0, classes - 1)
    gold, predicted = zip(*data.draw(st.lists(st.tuples(ids, ids), min_size=1, max_size=30)), strict=True)
    how = {"zero_division": 0} | ({"average": "macro", "labels": range(classes)} if classes > 2 else {})
    accuracy, f1 = sk.accuracy_score(gold, predicted), sk.f1_score(gold, predicted, **how)
    assert fed(classifier(classes), torch.eye(classes)[list(predicted)], gold, at) == pytest.approx(
        {
            "accuracy": accuracy,
            "precision": sk.precision_score(gold, predicted, **how),
            "recall": sk.recall_score(gold, predicted, **how),
            "f1": f1,
            "acc_f1": (accuracy + f1) / 2,
            "mcc": sk.matthews_corrcoef(gold, predicted),
        }
    )


@quick
@given(data=st.data(), classes=st.integers(2, 6), at=cuts)
def test_a_declared_task_scores_as_scikit_learn_does_by_default(data, classes, at):
    names = tuple("abcdef"[:classes])
    ids = st.sampled_from(data.draw(st.lists(st.integers(0, classes - 1), min_size=1)))  # some classes are absent
    gold, predicted = zip(*data.draw(st.lists(st.tuples(ids, ids), min_size=1, max_size=30)), strict=True)
    positive = data.draw(st.none() | st.sampled_from(names))
    keys = {"labels": names, "metrics": ("precision", "recall", "f1", "macro_f1"), "positive_label": positive}
    task = declare("classification", train="a.csv", **keys)()
    scored = [names.index(positive)] if positive else [1] if classes == 2 else None
    expected = sk.precision_recall_fscore_support(gold, predicted, labels=scored, average="macro", zero_division=0)[:3]
    macro = sk.f1_score(gold, predicted, average="macro", zero_division=0)
    assert list(fed(task, torch.eye(classes)[list(predicted)], gold, at).values()) == pytest.approx([*expected, macro])
