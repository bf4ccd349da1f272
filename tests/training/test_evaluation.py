import numpy as np
import pytest
import torch

from nlpmt import Strategy
from nlpmt.batch import model_inputs
from nlpmt.config import TaskOptions
from nlpmt.model.multitask import ForwardSpec
from nlpmt.parallel import Setup
from nlpmt.training import evaluation
from tests import support
from tests.parallel.scenarios import Moods, Rig, Words


@pytest.mark.parametrize("kind", [Moods, Words])
def test_examples_run_by_length_and_come_back_in_order(kind, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "SORTED_BATCHES", 3)
    monkeypatch.setitem(evaluation.TOKENS_PER_PASS, "cpu", 20)
    task, strategy = kind(TaskOptions(batch_size=2)), Strategy(Setup())
    model, data = Rig(strategy, tiny_model(), tmp_path).build(task)
    strategy.prepare(model.eval())
    expected = []
    for batch in (data.batch([position]) for position in range(len(data))):
        with torch.no_grad():
            out = model(model_inputs(batch, strategy.device), ForwardSpec(task.name)).outputs
        expected += task.prediction_lines(out, batch)

    passes = []
    model.register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0]["input_ids"].lengths.tolist()))
    lines = []
    evaluation.evaluate(
        model, strategy, task, data, each_batch=lambda *both: lines.extend(task.prediction_lines(*both))
    )
    support.assert_same_predictions(lines, expected)
    lengths = data.batch(np.arange(len(data)))["input_ids"].lengths.split(6)
    assert [n for one in passes for n in one] == [n for part in lengths for n in sorted(part.tolist(), reverse=True)]
    assert len(passes) > len(lengths) > 1
