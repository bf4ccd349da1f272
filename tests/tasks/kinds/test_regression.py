import pytest
import torch

from nlpmt.data.example import Example
from nlpmt.errors import DataError
from nlpmt.tasks.kinds.regression import RegressionTask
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
