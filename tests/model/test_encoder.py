from functools import partial

import pytest
import torch
import transformers

from nlpmt import ClassificationTask, Example, UserError
from nlpmt.batch import Ragged, cut, gather, on_host
from nlpmt.config import HeadOptions, TaskOptions
from nlpmt.kernels import length_groups
from nlpmt.model.encoder import Encoder
from nlpmt.model.multitask import ForwardSpec, MultiTaskModel
from nlpmt.tasks.preparation import TaskData
from tests import support
from tests.support import ARCHITECTURES

TEXTS = [
    "good",
    "the cat sat on the mat and we saw a very awful film but it was not bad",
    "a </s> dog",
    "it is poor",
] * 2


class Toy(ClassificationTask):
    name, labels = "toy", ("a", "b", "c")

    def examples(self, split):
        for number, text in enumerate(TEXTS):
            yield Example(text=text, text_b="we saw it" if number > 4 else None, label="abc"[number % 3])


@pytest.fixture(autouse=True)
def several_attention_groups(monkeypatch):
    monkeypatch.setattr(length_groups, "GROUP_COST", 20)


def build(folder, cache, head=None, precision="fp32", **options):
    backbone = support.backbone(folder, **options)
    task = Toy(TaskOptions(head=head or HeadOptions()))
    batch = TaskData(task, backbone, cache)["train"].batch(range(len(TEXTS)))
    model = MultiTaskModel(Encoder(backbone, 256), {"toy": lambda: task.build_head(backbone)}, 1, precision)
    return model, {name: column for name, column in batch.items() if not isinstance(column, list)}


def step(model, batch, parts=1, key=7):
    model.zero_grad()
    results = [model(shard, ForwardSpec("toy", key)) for shard in cut(batch, parts)]
    sum(result.loss_sum for result in results).backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {"logits": gather([on_host(result) for result in results]).outputs["logits"], **gradients}


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "llama"])
def test_packed_padded_sharded_and_checkpointed_agree_with_dropout_on(architecture, tiny_model, tmp_path):
    model, batch = build(tiny_model(architecture), tmp_path)
    assert model.encoder.packed and not model.encoder.uses_global_rng
    assert model.encoder.has_cls_only_path == (architecture in ("bert", "distilbert", "roberta"))
    expected = step(model.train(), batch)
    assert not torch.allclose(expected["logits"], step(model, batch, key=8)["logits"], atol=1e-3)
    support.assert_same_tensors(step(model, batch, parts=3), expected, 2e-5)
    padded, _ = build(tiny_model(architecture), tmp_path, packing="off")
    assert not padded.encoder.packed
    support.assert_same_tensors(step(padded.train(), batch), expected, 2e-5)
    checkpointed, _ = build(tiny_model(architecture), tmp_path, gradient_checkpointing=True)
    support.assert_same_tensors(step(checkpointed.train(), batch), expected, 1e-6)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logits_and_gradients_are_those_of_the_stock_classifier(architecture, tiny_model, tmp_path):
    folder = tiny_model(architecture)
    model, batch = build(folder, tmp_path)
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3).eval()
    base = {id(p) for name, p in stock.base_model.named_parameters() if "pooler" not in name}
    theirs, ours = [p for p in stock.parameters() if id(p) not in base], list(model.branch("toy").parameters())
    if architecture in ("bert", "albert", "modernbert"):
        assert torch.equal(theirs[0], ours[0]), "the pretrained pooler or transform is used"
    for target, source in zip(theirs, ours, strict=True):
        target.data.copy_(source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    alone = [tokenizer(e.text, e.text_b, return_tensors="pt") for e in Toy().examples("train")]
    logits = torch.cat([stock(**inputs).logits for inputs in alone])
    torch.nn.functional.cross_entropy(logits, batch["labels"], reduction="sum").backward()

    found = step(model.eval(), batch)
    torch.testing.assert_close(found["logits"], logits.detach(), atol=1e-5, rtol=0)
    for name, parameter in stock.base_model.named_parameters():
        if "pooler" not in name:
            torch.testing.assert_close(found[f"encoder.model.{name}"], parameter.grad, atol=5e-5, rtol=0)


@pytest.mark.parametrize("architecture", ["bert", "distilbert"])
def test_the_short_last_layer_is_the_whole_one_with_biases_and_dropout(architecture, tiny_model, tmp_path):
    model, batch = build(tiny_model(architecture), tmp_path)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.data = torch.randn(weight.shape, generator=torch.Generator().manual_seed(len(name))) / 3
    assert model.encoder.has_cls_only_path
    short = step(model.train(), batch)
    model.encoder.has_cls_only_path = False
    support.assert_same_tensors(short, step(model, batch), 2e-5)


@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_compiled_layers_give_the_same_step(architecture, tiny_model, tmp_path, monkeypatch):
    """The graphs are traced as ever, and then run as they are, so that no C++ compiler is needed."""
    graphs = []
    backend = {"backend": lambda graph, _: graphs.append(graph) or graph.forward}
    monkeypatch.setattr(torch, "compile", partial(torch.compile, **backend))
    plain, batch = build(tiny_model(architecture), tmp_path)
    compiled, _ = build(tiny_model(architecture), tmp_path, compile=True)
    support.assert_same_tensors(step(compiled.train(), batch, parts=2), step(plain.train(), batch), 2e-5)
    assert graphs


def test_checkpointing_saves_fewer_activations(tiny_model, tmp_path):
    def saved(**options):
        model, batch = build(tiny_model("albert"), tmp_path, **options)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            model.train()(batch, ForwardSpec("toy"))
        return sum(sizes)

    assert saved(gradient_checkpointing=True) < saved() / 4


def test_a_model_that_fails_the_probe_runs_padded_and_is_named(lab, tiny_model):
    results = lab.run(f'pretrain_tasks = mood, max_steps = 2, input_module = "{tiny_model("mpnet")}"')
    assert results["setup"]["packed"] is False
    assert "runs padded, because it cannot run packed" in lab.log()


def test_a_padded_model_still_has_keyed_dropout(tiny_model, tmp_path):
    model, batch = build(tiny_model("mpnet"), tmp_path)
    support.assert_same_tensors(step(model.train(), batch, parts=3), step(model, batch), 2e-5)


def test_randomness_out_of_reach_is_named_in_the_log(lab, tmp_path):
    folder = support.build_model(tmp_path / "xlnet", "xlnet")  # its tensors have the position before the example
    lab.run(f'pretrain_tasks = mood, max_steps = 2, input_module = "{folder}"')
    assert "(XLNetModel) draws random numbers that cannot be keyed" in lab.log()


@pytest.mark.parametrize("special", [{}, {"eos_token": "</s>"}, {"pad_token": "</s>", "padding_side": "left"}])
@pytest.mark.parametrize("packing", ["auto", "off"])
def test_logits_are_the_same_alone_whatever_the_padding_token(special, packing, tmp_path):
    folder = support.build_model(tmp_path / "gpt", "gpt2", support.byte_tokenizer(False, **special))
    model, batch = build(folder, tmp_path, packing=packing)
    alone = [
        model.eval()({k: v[i : i + 1] for k, v in batch.items()}, ForwardSpec("toy")).outputs["logits"]
        for i in range(8)
    ]
    torch.testing.assert_close(model(batch, ForwardSpec("toy")).outputs["logits"], torch.cat(alone), atol=1e-5, rtol=0)


@pytest.mark.parametrize("architecture", ["bert", "albert", "gpt2"])
@pytest.mark.parametrize(("mode", "top"), [("top", 0), ("none", 1), ("only", None), ("cat", None), ("mix", 1)])
def test_output_modes_give_the_stock_layers(architecture, mode, top, tiny_model, tmp_path):
    folder = tiny_model(architecture)
    model, batch = build(folder, tmp_path, transformers_output_mode=mode, transformers_max_layer=top)
    seen = []
    model.branch("toy").head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].tokens))
    model.eval()(batch, ForwardSpec("toy"))
    stock, ids = transformers.AutoModel.from_pretrained(folder).eval(), next(iter(batch["input_ids"][1:2]))
    layers = [state[0] for state in stock(ids[None], output_hidden_states=True).hidden_states]
    words = stock.get_input_embeddings()(ids)
    expected = {"only": words, "cat": torch.cat([layers[2], words], -1), "mix": (layers[0] + layers[1]) / 2}
    found = list(Ragged(seen[0], batch["input_ids"].lengths))[1]
    torch.testing.assert_close(found, expected.get(mode, layers[top or 0]), atol=1e-5, rtol=0)


@pytest.mark.parametrize("classifier", ["log_reg", "mlp", "fancy_mlp"])
@pytest.mark.parametrize("pool_type", ["first", "final", "mean", "max"])
def test_jiant_heads_pool_a_projection_of_a_frozen_encoder(classifier, pool_type, tiny_model, tmp_path):
    options = HeadOptions(classifier=classifier, pool_type=pool_type, d_proj=12, classifier_hid_dim=10)
    model, batch = build(tiny_model(), tmp_path, options, transfer_paradigm="frozen")
    head = model.branch("toy").head
    shapes = [tuple(m.weight.shape) for m in head.modules() if isinstance(m, torch.nn.Linear)]
    after = {"log_reg": [(3, 12)], "mlp": [(10, 12), (3, 10)], "fancy_mlp": [(10, 12), (10, 10), (3, 10)]}
    assert shapes == [(12, 32), *after[classifier]]
    whole = step(model.train(), batch)
    assert not any(name.startswith("encoder") for name in whole)
    support.assert_same_tensors(step(model, batch, parts=3), whole, 1e-5)

    tokens = transformers.AutoModel.from_pretrained(tiny_model()).eval()(next(iter(batch["input_ids"]))[None])[0][0]
    tokens = head.eval().scorer.per_token(tokens)
    pooled = {"first": tokens[0], "final": tokens[-1], "mean": tokens.mean(0), "max": tokens.amax(0)}[pool_type]
    torch.testing.assert_close(step(model.eval(), batch)["logits"][0], head.scorer.layers(pooled), atol=1e-5, rtol=0)


def test_a_head_starts_from_the_seed_and_its_own_name_alone(tiny_model):
    backbone = support.backbone(tiny_model("roberta"))

    def weights(seed, *names):
        heads = {name: lambda: Toy().build_head(backbone) for name in names}
        model = MultiTaskModel(Encoder(backbone, 32), heads, seed, "fp32")
        return [model.branch(name).head.scorer.layers.output.weight for name in names]

    [alone], [other, second], [reseeded] = weights(1, "train"), weights(1, "a", "train"), weights(2, "train")
    assert torch.equal(alone, second)
    assert not torch.equal(alone, other) and not torch.equal(alone, reseeded)


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_half_precision_computes_in_it_with_the_same_masks(precision, dtype, tiny_model, tmp_path):
    full, batch = build(tiny_model(), tmp_path)
    half, _ = build(tiny_model(), tmp_path, precision=precision)
    seen = []
    half.encoder.model.encoder.layer[0].intermediate.register_forward_hook(lambda *call: seen.append(call[2].dtype))
    torch.testing.assert_close(
        step(half.train(), batch)["logits"], step(full.train(), batch)["logits"], atol=0.03, rtol=0
    )
    assert seen == [dtype]


def test_weights_stored_in_16_bits_load_as_fp32(tiny_model, tmp_path):
    folder = support.build_model(tmp_path / "half")
    transformers.AutoModel.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    assert {p.dtype for p in Encoder(support.backbone(folder), 32).parameters()} == {torch.float32}


def test_pretrained_weights_with_a_gap_are_refused(tmp_path):
    from safetensors.torch import load_file, save_file

    file = support.build_model(tmp_path / "gap") / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items() if "layer.1.output.dense.w" not in name}
    save_file(tensors, file, {"format": "pt"})
    with pytest.raises(UserError, match=r"lack encoder\.layer\.1\.output\.dense\.weight"):
        Encoder(support.backbone(file.parent), 32)
