"""The counts of operations and of saved activations, and the generated text on which they are taken."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from benchmark import classes, common, generated, memory, operations
from benchmark.meta_gpu import META
from benchmark.operations import FALLBACK, STOCK, TRITON
from nlpmt import UserError
from nlpmt.config import EncoderOptions
from nlpmt.model.backbone import Backbone

SMALL = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 256, "vocab_size": 1200}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return operations.Models(tmp_path_factory.mktemp("counted"), 2048, num_hidden_layers=4, **SMALL)


def test_a_linear_layer_with_dropout_costs_what_it_would_on_a_gpu():
    layer, x = nn.Linear(8, 16, device=META), torch.empty(4, 8, device=META, requires_grad=True)

    def loss():
        with torch.autocast("meta", torch.bfloat16):
            return nn.functional.dropout(layer(x), 0.1).T.sum()

    x.register_post_accumulate_grad_hook(lambda own: setattr(own, "grad", None))
    found = operations.cost(layer, loss)
    # Four casts: of the input, the weight, the bias, and to fp32 for the sum. Each has one in the backward pass.
    forward = {"_to_copy": 8, "addmm": 1, "native_dropout": 1, "sum": 2}
    assert found.by_name == forward | {"ones_like": 1, "native_dropout_backward": 1, "mm": 2}
    assert found.saved_bytes == 2 * 4 * 8 + 2 * 8 * 16 + 4 * 16 + 4, "the input, the weight, the mask and the loss"


def test_a_tensor_kept_on_ctx_counts_once_and_whole():
    class Hides(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.views = x.new_empty(1000)[:10].split(5)
            return x.sum()

        @staticmethod
        def backward(ctx, gradient):
            return gradient.expand(3)

    layer = nn.LayerNorm(3, device=META)
    assert operations.cost(layer, lambda: Hides.apply(layer.weight)).saved_bytes == 4 * 1000 + 4


def test_nlpmt_issues_no_more_operations_than_stock(models):
    pytest.importorskip("triton")
    costs = models.costs(32, "rte")
    assert costs[TRITON].operations <= costs[STOCK].operations
    assert [side for side, own in costs.items() if any("triton" in name for name in own.by_name)] == [TRITON]
    assert f"| 32 × rte | {costs[STOCK].operations} |" in operations.tables({"32 × rte": costs})[0]


def test_saved_activations_are_linear_in_the_length_and_near_stocks(models):
    short, long = models.costs(4, "512"), models.costs(1, "2048")
    for side in long.keys() & {TRITON, FALLBACK}:
        assert long[side].saved_bytes <= 1.02 * short[side].saved_bytes, "they have equal numbers of tokens"
        assert long[side].saved_bytes <= 1.1 * long[STOCK].saved_bytes


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
@pytest.mark.parametrize("name", ["cola", "rte", "100"])
def test_generated_text_has_the_lengths_asked_for(name, architecture, tiny_model):
    tokenizer = Backbone(EncoderOptions(input_module=str(tiny_model(architecture)))).tokenizer
    examples = generated.examples(name, 50, tokenizer)
    found = [len(tokenizer(example.text, example.text_b)["input_ids"]) for example in examples]
    assert found == generated.lengths(name, 50) and (examples[0].text_b is not None) == (name == "rte")


@pytest.mark.parametrize(("name", "mean"), [("cola", 11.3), ("sts-b", 27.8), ("mrpc", 53.2), ("rte", 70.2)])
def test_generated_lengths_have_the_mean_of_the_real_training_split(name, mean):
    assert np.mean(generated.lengths(name, 5000)) == pytest.approx(mean, rel=0.015)


@pytest.mark.parametrize("name", ["mnli", "2", "-5"])
def test_what_cannot_be_generated_is_refused(name):
    with pytest.raises(UserError, match="Choose cola, sts-b, mrpc, rte, or a length of 4 or more"):
        generated.lengths(name, 1)


def test_memory_is_compared_between_runs_with_and_without_attention_dropout(tmp_path, monkeypatch, capsys):
    seen = []

    def in_this_process(script, *arguments):
        from nlpmt import cli

        assert cli.main(list(arguments)) == 0
        [folder] = (path for path in tmp_path.iterdir())
        seen.append(json.loads((folder / "model/config.json").read_text())["attention_probs_dropout_prob"])

    monkeypatch.setattr(memory, "run_python", in_this_process)
    monkeypatch.setattr(memory, "BERT_TINY", SMALL | {"num_hidden_layers": 1})
    memory.main(["--lengths=16", "--batch_size=2", f"--out={tmp_path}"])
    peaks = json.loads((tmp_path / "memory.json").read_text())["peak_bytes"]["16"]
    assert seen == [0.1, 0.0] and f" | {peaks['with'] / peaks['without']:.2f} |" in capsys.readouterr().out
    assert "| 8 × 4,096 | 3.00 | 2.00 | 1.50 |" in memory.table({4096: {"with": 3e9, "without": 2e9}}, 8)


def test_runs_with_more_classes_are_measured(tmp_path, monkeypatch):
    def in_this_process(script, *arguments):
        from nlpmt import cli

        assert cli.main(list(arguments)) == 0
        return common.Process([(2.0, "Done!")])

    monkeypatch.setattr(classes, "run_python", in_this_process)
    monkeypatch.setattr(classes, "BERT_TINY", SMALL | {"num_hidden_layers": 1})
    classes.main(["--classes", "5", "50", "--train=50", "--val=4", f"--out={tmp_path}"])
    few, many, cut = (run["file_bytes"] for run in json.loads((tmp_path / "classes.json").read_text())["runs"])
    assert many > 3 * max(few, cut)
