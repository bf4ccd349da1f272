import pytest
import torch

from nlpmt.data.example import Example
from nlpmt.errors import DataError
from nlpmt.kinds.multilabel import MultilabelTask
from tests.tasks.bench import Bench, forward

EXAMPLES = [
    Example(text=text, label=label)
    for text, label in (("good cat", ["pet", "joy"]), ("the", []), ("dog", ["pet", "PET"]), ("bad", []))
]


@pytest.mark.parametrize(("weights", "positive"), [(None, [1, 1]), ("balanced", [3, 1]), ({"pet": 5.0}, [1, 5])])
def test_the_loss_is_the_mean_over_labels(tiny_model, tmp_path, weights, positive):
    bench = Bench(MultilabelTask, EXAMPLES, tiny_model(), tmp_path, class_weights=weights)
    result = forward(bench.model(), bench.batch())
    shares, gold = result.outputs["logits"].sigmoid(), torch.tensor([[1, 1], [0, 0], [0, 1], [0, 0]])
    expected = -(torch.tensor(positive) * gold * shares.log() + (1 - gold) * (1 - shares).log()).mean()
    torch.testing.assert_close(result.loss_sum / result.loss_count, expected)


@pytest.mark.parametrize("batches", [[[0, 1, 2, 3]], [[3], [0, 2], [1]]])
def test_scores_and_predictions(tiny_model, tmp_path, batches):
    bench = Bench(MultilabelTask, EXAMPLES, tiny_model(), tmp_path)
    logits = torch.tensor([[-1.0, 2], [-1, -1], [-3, 1], [-1, 1]])
    for rows in batches:
        bench.task.update_metrics({"logits": logits[rows]}, bench.batch(rows))
    assert bench.task.get_metrics() == pytest.approx({"micro_f1": 2 / 3, "macro_f1": (0 + 4 / 5) / 2, "em": 2 / 4})
    lines = bench.task.prediction_lines({"logits": logits}, bench.batch())
    assert [(line["prediction"], line["label"]) for line in lines[:2]] == [(["pet"], ["joy", "pet"]), ([], [])]


@pytest.mark.parametrize(("label", "message"), [("pet", "list of names"), ([0, 1, 0], "row of flags")])
def test_a_label_in_another_form_is_refused(tiny_model, tmp_path, label, message):
    with pytest.raises(DataError, match=message):
        Bench(MultilabelTask, [Example(text="cat", label=label)], tiny_model(), tmp_path)
