import json
import math

import pytest
import torch
import transformers
from tokenizers import processors

from nlpmt import CausalLMTask, Example
from nlpmt.data.by_sequence import SequenceSplit
from nlpmt.errors import ConfigError
from nlpmt.kinds.shared import token_loss
from nlpmt.model import Backbone
from nlpmt.parallel import Setup, Strategy
from nlpmt.testing import check_task
from nlpmt.training import evaluation
from tests import support
from tests.tasks.bench import Bench, forward

BOOK = " ".join(text for text, _ in support.sentences(12, "book"))
TEXTS = ["the cat sat", BOOK, "a", "we saw a good film , Zoë"]
BEGIN, END = 0, 2
HEADS = {"num_key_value_heads": 1, "head_dim": 16}
DECODERS = {
    "gpt2": {},
    "llama": {},
    "qwen3": {"tie_word_embeddings": True},
    "gemma2": {**HEADS, "final_logit_softcapping": 2.0, "sliding_window": 6},
    "cohere": {"logit_scale": 0.25},
    "granite": {"logits_scaling": 3.0},
}


def decoder(folder, architecture, adds_begin=False, special=None, **changes):
    tokenizer = support.byte_tokenizer(False, **{"eos_token": "</s>"} if special is None else special)
    if adds_begin:
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", "<s> $A <s> $B", [("<s>", BEGIN)]
        )
    return support.build_model(folder, architecture, tokenizer, **DECODERS.get(architecture, {}) | changes)


def bench(model, cache, texts=TEXTS, members=None, **settings):
    examples = [Example(text=text) for text in texts]
    return Bench(CausalLMTask, examples[:1], model, cache, examples, members, **settings)


def stock_of(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


def stock_nll(model, context, targets):
    """The stock model's own summed loss for `targets`."""
    labels = torch.tensor([[-100] * len(context) + targets])
    with torch.no_grad():
        return float(model(torch.tensor([context + targets]), labels=labels).loss) * len(targets)


@pytest.mark.parametrize("architecture", DECODERS)
def test_the_loss_and_its_gradient_are_the_stock_models(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr(token_loss, "BLOCK_TOKENS", 16)
    own = bench(folder := decoder(tmp_path / "model", architecture), tmp_path)
    (stock, tokenizer), model = stock_of(folder), own.model()
    rows = [torch.tensor([[END, *ids]]) for ids in tokenizer(TEXTS)["input_ids"]]
    expected = torch.stack([stock(ids, labels=ids).loss * (ids.numel() - 1) for ids in rows])
    result = forward(model, own.batch())
    assert result.outputs["tokens"].tolist() == [ids.numel() - 1 for ids in rows]
    assert result.loss_count == result.outputs["tokens"].sum()
    torch.testing.assert_close(result.outputs["nll"].float(), expected.detach())
    (result.loss_sum + expected.sum()).backward()
    ours = model.encoder.model.get_input_embeddings(), model.branch("toy").head.output.layers.lm_head
    for layer, theirs in zip(ours, (stock.get_input_embeddings(), stock.lm_head), strict=True):
        torch.testing.assert_close(layer.weight.grad, theirs.weight.grad, atol=1e-4, rtol=1e-4)
    assert (ours[0].weight is ours[1].weight) == stock.config.tie_word_embeddings


# The text is "abcdefghij". "^" is the start token, "$" the end, and what follows "|" is scored.
@pytest.mark.parametrize(
    ("adds_begin", "members", "expected"),
    [
        (False, {}, "^|abcd d|efgh fgh|ij"),
        (False, {"stride": 3}, "^|abcd cd|efg fg|hij"),
        (False, {"end_of_text": True}, "^|abcd d|efgh gh|ij$"),
        (True, {}, "^|abcd ^d|efg ^g|hij"),
        (True, {"stride": 2, "end_of_text": True}, "^|abcd ^cd|ef ^ef|gh ^gh|ij ^hij|$"),
    ],
)
def test_what_each_token_of_a_long_text_is_predicted_from(tmp_path, adds_begin, members, expected):
    letters = dict(zip("abcdefghij", "!#%&()*+-/", strict=True))  # each is a token
    folder = decoder(tmp_path / "model", "gpt2", adds_begin)
    own, (stock, tokenizer) = (
        bench(folder, tmp_path, ["".join(letters.values())], members, max_length=4),
        stock_of(folder),
    )
    ids = {name: tokenizer.vocab[mark] for name, mark in letters.items()} | {
        "^": BEGIN if adds_begin else END,
        "$": END,
    }
    windows = [[[ids[name] for name in side] for side in window.split("|")] for window in expected.split()]
    result = forward(own.model(), own.batch())
    assert result.loss_count == 10 + members.get("end_of_text", 0)
    assert result.outputs["nll"].item() == pytest.approx(sum(stock_nll(stock, *window) for window in windows))


@pytest.mark.parametrize("adds_begin", [False, True])
def test_texts_of_every_length_have_each_token_scored_once(tmp_path, adds_begin):
    folder, texts = decoder(tmp_path / "model", "gpt2", adds_begin), ["!#%&()*+-/:;=?@"[:size] for size in range(1, 16)]
    for length, stride in ((2, None), (3, 1), (5, None), (5, 2)):
        own = bench(folder, tmp_path / f"{length}-{stride}", [*texts, ""], {"stride": stride}, max_length=length)
        for number, text in enumerate([*texts, ""]):
            batch, found = own.batch([number]), []
            inputs = batch["input_ids"].values.split(batch["sequence_lengths"].values.tolist())
            for ids, count, last in zip(inputs, batch["scored"].values, batch["following"].values, strict=True):
                assert len(ids) <= length
                found += [*ids.tolist(), int(last)][len(ids) + 1 - count :]
            assert own.backbone.tokenizer.convert_ids_to_tokens(found) == list(text)


def test_evaluation_spreads_a_long_text_over_passes(tiny_model, tmp_path, monkeypatch):
    metrics = ("perplexity", "word_perplexity", "bits_per_byte")
    own = bench(tiny_model("gpt2"), tmp_path, [*TEXTS, ""], {"metrics": metrics}, max_length=8)
    model, strategy, passes, lines = own.model(), Strategy(Setup()), [], []
    whole = forward(model, own.batch()).outputs
    monkeypatch.setitem(evaluation.TOKENS_PER_PASS, "cpu", 16)
    model.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0]["input_ids"].values)))
    strategy.prepare(model)
    score = evaluation.evaluate(
        model, strategy, own.task, own.data["val"], each_batch=lambda *both: lines.extend(own.task.predict(*both))
    )
    assert max(passes) < 16 + 8 < whole["tokens"].max() / 3
    assert [-line["log_likelihood"] for line in lines] == pytest.approx(whole["nll"].tolist())
    assert lines[-1] == {"prediction": None, "log_likelihood": 0, "tokens": 0}
    nll, tokens, joined = float(whole["nll"].sum()), int(whole["tokens"].sum()), " ".join(TEXTS)
    assert score.n == 5
    assert score.metrics == pytest.approx(
        {
            "perplexity": math.exp(nll / tokens),
            "word_perplexity": math.exp(nll / len(joined.split())),
            "bits_per_byte": nll / math.log(2) / len("".join(TEXTS).encode()),
            "loss": nll / tokens,
        },
        rel=1e-5,
    )


def test_training_draws_windows_and_a_fraction_keeps_whole_texts(tiny_model, tmp_path):
    own = bench(tiny_model("gpt2"), tmp_path, [*TEXTS, f"{BOOK} again"], max_length=8)
    data, whole = own.data["val"], own.batch()
    windows = whole["input_ids"].values.split(whole["sequence_lengths"].values.tolist())
    owners, rows = whole["sequence_lengths"].rows().tolist(), SequenceSplit(data)
    order = [len(rows) - 1, 3, 0, 2, len(rows) - 4]
    batch = rows.batch(order)
    assert len(rows) == len(windows) > 20 and batch["position"].tolist() == order
    assert batch["input_ids"].tolist() == [windows[at].tolist() for at in order]
    assert batch["following"].values.tolist() == whole["following"].values[order].tolist()
    assert batch["idx"] == [owners[at] for at in order]
    assert 0 < len(kept := data.fraction(0.5)) < len(data)
    assert rows.fraction(0.5).tolist() == [at for at, owner in enumerate(owners) if owner in kept]


@pytest.mark.parametrize(
    ("architecture", "changes", "options", "message"),
    [
        ("bert", {}, {}, "attends in both directions"),
        ("distilbert", {}, {}, "attends in both directions"),
        ("xlnet", {}, {}, "attends in both directions"),
        ("llama", {"is_causal": False}, {}, "attends in both directions"),
        ("gemma2", {"use_bidirectional_attention": True}, {}, "attends in both directions"),
        ("t5", {}, {}, "has an encoder and a decoder"),
        ("gpt2", {}, {"transformers_max_layer": 1}, "transformers_max_layer = 1 leaves out"),
        ("gpt2", {}, {"transformers_output_mode": "mix"}, "transformers_output_mode cannot be mix"),
        ("gpt2", {"special": {}}, {}, "has no bos_token or eos_token"),
    ],
)
def test_a_model_is_refused_without_its_weights(lab, architecture, changes, options, message):
    folder = decoder(lab.folder / "model", architecture, **changes)
    (folder / "model.safetensors").unlink()
    task = f'tasks.lm {{ kind = causal_lm, train = mood/train.tsv, val = 0.2 }}, input_module = "{folder}"'
    with pytest.raises(ConfigError, match=message):
        lab.run(task, "pretrain_tasks = lm", *(f"{key} = {value}" for key, value in options.items()))


def test_a_stride_beyond_the_window_is_refused(tiny_model, tmp_path):
    with pytest.raises(ConfigError, match="stride = 9 would skip tokens, since a window holds 8"):
        bench(tiny_model("gpt2"), tmp_path, members={"stride": 9}, max_length=8)


def test_a_model_that_was_saved_without_its_output_layer_is_refused(tmp_path):
    transformers.AutoModel.from_pretrained(folder := decoder(tmp_path, "llama")).save_pretrained(folder)
    with pytest.raises(ConfigError, match="saved without its output layer"):
        CausalLMTask().build_head(support.backbone(folder))


def soft_cap(model, inputs, output):
    output.logits = (output.logits / 1000).tanh() * 1000  # it moves this model's own logits by less than 1e-5


def look_ahead(model, inputs, output):
    output.logits += 0.01 * output.logits.flip(1)


@pytest.mark.parametrize(("hook", "message"), [(soft_cap, "cannot repeat"), (look_ahead, "sees the token")])
def test_the_probe_finds_what_a_config_does_not_show(tiny_model, monkeypatch, hook, message):
    model = stock_of(tiny_model("gpt2"))[0]
    model.register_forward_hook(hook)
    monkeypatch.setattr(Backbone, "load", lambda *_: (model, set()))
    with pytest.raises(ConfigError, match=message):
        CausalLMTask().build_head(support.backbone(tiny_model("gpt2")))


def test_it_passes_check_task(tmp_path):
    texts = [" ".join(text for text, _ in support.sentences(3, seed)) for seed in range(4)]
    (tmp_path / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    task = "tasks.lm { kind = causal_lm, train = texts.jsonl, val = texts.jsonl, end_of_text = 1, max_length = 12 }"
    assert check_task("lm", overrides=f'{task}, data_dir = "{tmp_path}", target_tasks = lm')["perplexity"] < 2


@pytest.mark.parametrize(("architecture", "warned"), [("llama", True), ("gpt2", False)])
def test_a_trained_decoder_with_the_untrained_output_layer_is_warned_of(architecture, warned, lab, tmp_path):
    task = "{ kind = causal_lm, train = mood/train.tsv, val = mood/val.tsv }"
    model = f'input_module = "{decoder(tmp_path / "model", architecture)}", tasks.one {task}, tasks.other {task}'
    recipe = "pretrain_tasks = one, target_tasks = other, do_target_task_training = 0, max_steps = 3"
    results = lab.run(model, recipe)
    trained = results["phases"][0]["selected_metrics"]["one"]["perplexity"]
    assert (results["tasks"]["other"]["val"]["metrics"]["perplexity"] != trained) == warned
    assert ("To take that of one too, set other.use_classifier = one." in lab.log()) == warned
