import pytest
import torch

from nlpmt.data.example import Example
from nlpmt.errors import DataError
from nlpmt.kinds.regression import RegressionTask
from tests.tasks.bench import Bench, forward

GOLD = [4.5, 0.0, -2.0]
EXAMPLES = [Example(text=text, label=label) for text, label in zip(("good cat", "the", "bad"), GOLD, strict=True)]


def test_the_head_learns_the_scaled_label_and_predicts_the_label(tiny_model, tmp_path):
    results = {}
    for scale in (1, 5):
        bench = Bench(RegressionTask, EXAMPLES, tiny_model(), tmp_path, label_scale=scale)
        results[scale] = forward(bench.model(), bench.batch())
    learnt = results[1].outputs["logits"].flatten()
    for scale, result in results.items():
        torch.testing.assert_close(result.outputs["logits"].flatten(), scale * learnt)
        expected = torch.nn.functional.mse_loss(learnt, torch.tensor(GOLD) / scale)
        torch.testing.assert_close(result.loss_sum / result.loss_count, expected)


@pytest.mark.parametrize(("label", "message"), [("many", "not a number"), ("inf", "not a finite number")])
def test_a_label_that_is_no_number_is_refused(tiny_model, tmp_path, label, message):
    with pytest.raises(DataError, match=message):
        Bench(RegressionTask, [Example(text="cat", label=label)], tiny_model(), tmp_path).batch()


@pytest.mark.parametrize(
    ("labels", "scale", "advice"),
    [
        ([1e5, 7e5], 1, "toy.label_scale = 5e+05."),
        ([1e5, 7e5], 5e5, None),
        ([-0.001, 0.001], 1, "toy.label_scale = 0.001."),
        ([0, 5], 1, None),
        ([0, 5], 1000, "toy.label_scale = 4."),
        ([0, 0], 1, None),
    ],
)
def test_labels_far_from_their_scale_are_warned_of(tiny_model, tmp_path, caplog, labels, scale, advice):
    examples = [Example(text="cat", label=label) for label in labels]
    Bench(RegressionTask, examples, tiny_model(), tmp_path, label_scale=scale).data["train"]
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [warning.rpartition("Set ")[2] for warning in warnings] == [advice] * bool(advice)
