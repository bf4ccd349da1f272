import random

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score

from nlpmt.metrics.sets import PackedSet, label_set, set_metrics
from nlpmt.training.tallies import _from_json, _to_json


@pytest.mark.parametrize("rate", [0, 0.1, 0.5])
def test_sets_score_as_scikit_learn_does(rate):
    chance = random.Random(rate)
    gold, predicted = ([[chance.random() < rate for _ in range(4)] + [False] for _ in range(30)] for _ in range(2))
    tally = {
        name: [{label for label, flag in enumerate(row) if flag} for row in rows]
        for name, rows in (("gold", gold), ("predicted", predicted))
    }
    assert {name: metric.compute(tally) for name, metric in set_metrics(5).items()} == pytest.approx(
        {
            "micro_f1": f1_score(gold, predicted, average="micro", zero_division=0),
            "macro_f1": f1_score(gold, predicted, average="macro", zero_division=0),
            "em": accuracy_score(gold, predicted),
            "precision": precision_score(gold, predicted, average="micro", zero_division=0),
            "recall": recall_score(gold, predicted, average="micro", zero_division=0),
        }
    )


def test_large_sets_are_packed_and_score_alike():
    gold, predicted = np.random.default_rng(0).random((2, 9, 300)) < np.array([0.01, 0.5, 0.9] * 3)[:, None]
    tally = {"gold": list(map(label_set, gold)), "predicted": _from_json(_to_json(list(map(label_set, predicted))))}
    assert {type(own) for own in tally["predicted"]} == {set, PackedSet}
    assert tally["predicted"] == [set(np.flatnonzero(row).tolist()) for row in predicted]
    for average in ("micro", "macro"):
        metric, expected = (
            set_metrics(300)[f"{average}_f1"],
            f1_score(gold, predicted, average=average, zero_division=0),
        )
        assert [metric.compute(tally), metric.statistics(tally).value()] == pytest.approx([expected] * 2)
