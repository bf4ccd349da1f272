import json

import pytest
import torch

from nlpmt import HeadOutput, Metric, Task
from nlpmt.training.tallies import Tallies

BATCH, RESULT = {"position": torch.arange(2)}, HeadOutput(3.0, 2.0, {})


class Counting(Task):
    metrics = ("distinct",)
    values = (("a", 1), frozenset({(1, 2)}), None, 0.1, True)

    def tally(self, out, batch):
        return {"seen": list(self.values), "nested": [{"tags": {("x", 0)}, 1: [2]}]}

    def available_metrics(self):
        return {"distinct": Metric(lambda tally: len(set(tally["seen"])) + len(tally["nested"]), high=99)}


class WithObjects(Counting):
    values = (range(2),)


class WithACounter(Counting):
    batches = 0

    def update_metrics(self, out, batch):
        super().update_metrics(out, batch)
        self.batches += 1

    def get_metrics(self, reset=False):
        return super().get_metrics(reset) | {"batches": self.batches}


def stopped_between_two_batches(kind):
    before, after = (Tallies({"t": kind()}, scores=True) for _ in range(2))
    before.add("t", [BATCH], [RESULT])
    after.load_state_dict(json.loads(json.dumps(before.state_dict())))
    after.add("t", [BATCH], [RESULT._replace(loss_sum=1.0)])
    return after.close()["t"]


def test_a_tally_of_plain_values_outlives_a_stop():
    score = stopped_between_two_batches(Counting)
    assert (score.n, score.metrics) == (4, {"distinct": 5 + 2, "loss": 1.0})


@pytest.mark.parametrize(
    ("kind", "metrics"), [(WithObjects, {"distinct": 1 + 1}), (WithACounter, {"distinct": 5 + 1, "batches": 1})]
)
def test_other_state_starts_again_and_n_says_so(kind, metrics):
    score = stopped_between_two_batches(kind)
    assert (score.n, score.metrics) == (2, metrics | {"loss": 0.5})
