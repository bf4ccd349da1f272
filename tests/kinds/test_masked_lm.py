import math
import os
import signal

import pytest
import torch

from nlpmt.batch import on_host
from nlpmt.data.example import Example
from nlpmt.errors import ConfigError, Interrupted
from nlpmt.kinds.masked_lm import MaskedLMHead, MaskedLMTask
from nlpmt.model.layout import Layout
from nlpmt.model.randomness import DropoutKeys
from tests import support
from tests.tasks.bench import Bench, forward

EXAMPLES = [Example(text=text) for text, _ in support.sentences(8, "lm")]


def prepared(model, batch, key=0):
    layout = Layout(batch["sequence_lengths"], torch.device("cpu"), True)
    return model.branch("toy").head.prepare(batch, DropoutKeys(key, batch["position"], layout))


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta", "albert", "modernbert"])
def test_the_loss_is_that_of_the_pretrained_model(tiny_model, tmp_path, caplog, architecture):
    bench = Bench(MaskedLMTask, EXAMPLES, tiny_model(architecture), tmp_path)
    model, batch = bench.model(), bench.batch()
    stock, shown = bench.backbone.load("AutoModelForMaskedLM")[0], prepared(model, batch)
    expected = [
        stock(ids[None], labels=gold.masked_fill(~chosen, -100)[None]).loss * chosen.sum() if chosen.any() else 0.0
        for ids, gold, chosen in zip(shown["input_ids"], batch["input_ids"], shown["chosen"], strict=True)
    ]
    result = forward(model, batch)
    assert result.loss_count == result.outputs["counts"].sum() == shown["chosen"].values.sum() > 0
    torch.testing.assert_close(
        result.outputs["losses"], torch.tensor([float(torch.as_tensor(x).detach()) for x in expected])
    )
    embeddings = model.encoder.model.get_input_embeddings().weight
    assert any(weight is embeddings for weight in model.branch("toy").parameters())
    assert "no pretrained" not in caplog.text


def test_masks_have_the_usual_rates_and_spare_special_tokens(tiny_model, tmp_path):
    bench = Bench(MaskedLMTask, [Example(text="cat é " * 250)] * 160, tiny_model(), tmp_path)
    model, batch, stock = bench.model(), bench.batch(), bench.backbone.tokenizer
    shown, cat = prepared(model, batch), stock.vocab["cat"]
    before, after, chosen = batch["input_ids"].values, shown["input_ids"].values, shown["chosen"].values
    special = torch.isin(before, torch.tensor(stock.all_special_ids))
    assert not chosen[special].any() and torch.equal(before[~chosen], after[~chosen])
    assert chosen[~special].float().mean() == pytest.approx(0.15, abs=0.005)
    fates = after[chosen & (before == cat)]
    assert (fates == stock.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.015)
    assert (fates == cat).float().mean() == pytest.approx(0.1, abs=0.015)
    assert set(fates.tolist()) & set(stock.all_special_ids) == {stock.mask_token_id}
    assert not torch.equal(prepared(model, batch, key=1)["chosen"].values, chosen)


def test_shards_add_up_by_tokens_even_where_one_has_none(tiny_model, tmp_path):
    val = [Example(text="the cat sat " * 20), Example(text="we saw a good dog " * 45), Example(text="")]
    bench = Bench(MaskedLMTask, EXAMPLES, tiny_model(), tmp_path, val)
    model, seen = bench.model(), []
    for shards in ([[0, 1, 2]], [[0], [1], [2]]):
        model.zero_grad()
        results = [forward(model, bench.batch(rows)) for rows in shards]
        count = sum(result.loss_count for result in results)
        for rows, result in zip(shards, results, strict=True):
            (result.loss_sum / count).backward()
            bench.task.update_metrics(on_host(result).outputs, bench.batch(rows))
        loss = sum(on_host(result).loss_sum for result in results) / count
        assert bench.task.get_metrics(reset=True) == pytest.approx({"perplexity": math.exp(loss)}, rel=1e-5)
        seen.append((loss, {name: w.grad.clone() for name, w in model.named_parameters() if w.grad is not None}))
    assert results[1].loss_count > results[0].loss_count > results[2].loss_count == 0
    assert seen[0][0] == pytest.approx(seen[1][0], rel=1e-5)
    support.assert_same_tensors(seen[0][1], seen[1][1], 1e-5)
    assert not bench.task.higher_is_better


def test_a_long_text_loses_no_token(tiny_model, tmp_path):
    text = " ".join(support.PLAIN)
    bench = Bench(MaskedLMTask, [Example(text=text)], tiny_model(), tmp_path, max_length=8)
    assert bench.batch()["sequence_lengths"].tolist() == [[7, 7, 7, 7]]
    assert bench.backbone.tokenizer.decode(bench.batch()["input_ids"].values, skip_special_tokens=True) == text


def test_a_causal_model_is_refused(tiny_model, tmp_path):
    with pytest.raises(ConfigError, match="has no mask token"):
        Bench(MaskedLMTask, EXAMPLES, tiny_model("gpt2"), tmp_path).batch()


def test_a_model_with_no_such_head_in_transformers_is_refused(tiny_model):
    backbone = support.backbone(tiny_model("t5"), special_tokens=("<mask>",))
    backbone.tokenizer.mask_token = "<mask>"
    with pytest.raises(ConfigError, match="transformers has no AutoModelForMaskedLM for"):
        MaskedLMTask().build_head(backbone)


def test_a_checkpoint_without_the_head_gives_a_warning(tiny_model, tmp_path, caplog):
    backbone = support.backbone(tiny_model())
    backbone.load()[0].save_pretrained(tmp_path)
    backbone.tokenizer.save_pretrained(tmp_path)
    MaskedLMTask().build_head(support.backbone(tmp_path))
    assert "no pretrained language-model head" in caplog.text


def test_a_resumed_run_draws_the_same_masks(lab, monkeypatch):
    task = "tasks.lm { kind = masked_lm, train = mood/train.tsv, val = mood/val.tsv }, pretrain_tasks = lm"
    lab.run(task, "run_name = whole")
    prepare, steps = MaskedLMHead.prepare, []

    def stopping(head, batch, draws):
        steps.extend([None] * head.training)
        if head.training and len(steps) in (3, 6, 7):  # within an epoch, at its end, and just after a validation
            os.kill(os.getpid(), signal.SIGTERM)
        return prepare(head, batch, draws)

    monkeypatch.setattr(MaskedLMHead, "prepare", stopping)
    for _ in range(3):
        with pytest.raises(Interrupted):
            lab.run(task)
    lab.run(task)
    support.assert_same_tensors(lab.tensors(), lab.tensors("whole"))
