import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from nlpmt import Metric, RunError


@pytest.mark.parametrize("value", [1.0167, -0.1, float("nan")])
def test_a_score_outside_its_range_is_an_error(value):
    with pytest.raises(RunError, match="outside its range"):
        Metric(lambda tally: value).scores("accuracy", {})


def test_a_function_of_sums_resamples_as_the_score_itself_does():
    chance = np.random.default_rng(0)
    gold = chance.integers(4, size=400)
    predicted = np.where(chance.random(400) < 0.6, gold, chance.integers(4, size=400))

    def kappa(table):
        return (np.trace(table) - (agree := table.sum(0) @ table.sum(1) / table.sum())) / (table.sum() - agree)

    metric = Metric.from_sums(lambda tally: [np.outer(*np.eye(4)[pair]) for pair in tally["pairs"]], kappa, low=-1)
    tally = {"pairs": np.transpose([gold, predicted]).tolist()}
    statistics, expected = metric.statistics(tally), cohen_kappa_score(gold, predicted)
    assert (metric.compute(tally), statistics.value()) == pytest.approx((expected, expected))
    for rows in chance.integers(400, size=(20, 400)):  # its standard error is about 0.03
        found = statistics.score((statistics.matrix.T @ np.bincount(rows, minlength=400))[None])
        assert found[0] == pytest.approx(cohen_kappa_score(gold[rows], predicted[rows]), abs=0.004)
