"""A plugin's loss over the whole update, against one plain pass of stock transformers."""

import pytest
import torch
import transformers

from nlpmt import RunError, UserError
from nlpmt.testing import check_task
from tests import support

PLUGIN = """
import torch, nlpmt

class Contrast(nlpmt.Head):
    def __init__(self):
        super().__init__()
        self.log_scale = torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, encoded, batch):
        vectors = encoded.pool("mean").float()
        outputs = {"logits": vectors[:, :2], "vectors": vectors, "length": torch.tensor(encoded.layout.lengths)}
        return nlpmt.HeadOutput(0.0, 0.0, outputs)

    def loss_over_update(self, out, batch):
        vectors = torch.nn.functional.normalize(out["vectors"])
        shares = (vectors @ vectors.T * self.log_scale.exp()).softmax(1)
        loss = -(shares * (batch["labels"][:, None] == batch["labels"])).sum(1).log().sum()
        loss = loss + torch.nn.functional.cross_entropy(out["logits"], batch["labels"], reduction="sum")
        return loss, len(vectors)

@nlpmt.register_kind("contrast")
class Contrasting(nlpmt.ClassificationTask):
    def build_head(self, backbone):
        return Contrast()
"""
ONE_STEP = "optimizer = sgd, lr = 0.5, max_grad_norm = none, max_steps = 1"
WAYS = [
    "batch_size = 6, accumulation_steps = 4",
    "batch_size = 12, accumulation_steps = 2, strategy = dp, replicas = 3",
    "batch_size = 24, strategy = ddp, replicas = 2",
    "batch_size = 24, shards = 5",
    "batch_size = 24, shards = 1",
]


def run(lab, name, *overrides, source=PLUGIN):
    task = "tasks.mood.kind = contrast, pretrain_tasks = mood"
    return lab.run(lab.plugin(source), task, f"run_name = {name}", *overrides)


@pytest.mark.usefixtures("forked_workers")
def test_with_dropout_every_way_makes_the_update_and_the_losses_of_one_pass(lab):
    support.write_tsv(lab.data / "mood/val.tsv", ("text", "label"), list(support.sentences(50, 0)))
    expected = run(lab, "one", ONE_STEP, "batch_size = 24")["tasks"]["mood"]["val"]["metrics"]
    [first, *_] = support.read_lines(lab.run_dir("one") / "metrics.jsonl")
    for number, way in enumerate(WAYS):
        found = run(lab, f"way{number}", ONE_STEP, way)["tasks"]["mood"]["val"]["metrics"]
        support.assert_same_tensors(lab.tensors(f"way{number}"), lab.tensors("one"), 2e-6)
        assert found == pytest.approx(expected, rel=1e-5)
        [line, *_] = support.read_lines(lab.run_dir(f"way{number}") / "metrics.jsonl")
        support.assert_same_predictions(line["tasks"], first["tasks"], 1e-5)


def test_the_cached_gradient_is_that_of_stock_transformers(lab, tmp_path):
    folder = support.build_model(tmp_path / "still", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    run(lab, "run", ONE_STEP, WAYS[1], f'input_module = "{folder}"')

    texts, moods = zip(*support.sentences(22, "1train"), strict=True)
    model = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(list(texts), padding=True, return_tensors="pt")
    mask, labels = inputs["attention_mask"][..., None], torch.tensor([mood == "pos" for mood in moods]).long()
    pooled, log_scale = (
        (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1),
        torch.ones((), requires_grad=True),
    )
    shares = (torch.cosine_similarity(pooled[:, None], pooled, -1) * log_scale.exp()).softmax(1)
    loss = -(shares * (labels[:, None] == labels)).sum(1).log().mean()
    (loss + torch.nn.functional.cross_entropy(pooled[:, :2], labels)).backward()

    weights = {f"encoder.model.{name}": own for name, own in model.named_parameters()}
    weights["heads.task:mood.head.log_scale"] = log_scale
    assert abs(log_scale.grad) > 1e-3
    support.assert_same_tensors(lab.tensors(), {name: own - 0.5 * own.grad for name, own in weights.items()}, 2e-6)


@pytest.mark.parametrize(("way", "passes"), [("batch_size = 24", [True]), (WAYS[0], [False] * 4 + [True] * 4)])
def test_one_pass_needs_no_replay_and_no_pass_is_larger_than_a_batch(way, passes, lab, monkeypatch):
    from nlpmt.model import Encoder

    seen, forward = [], Encoder.forward

    def watched(encoder, batch, layout):
        seen.extend([(torch.is_grad_enabled(), len(batch["position"]))] * encoder.training)
        return forward(encoder, batch, layout)

    monkeypatch.setattr(Encoder, "forward", watched)
    run(lab, "run", ONE_STEP, way)
    assert [with_gradient for with_gradient, _ in seen] == passes
    assert max(size for _, size in seen) == (6 if passes[1:] else 22)


def test_a_frozen_encoder_leaves_the_weights_of_the_loss_to_learn(lab):
    for name, way in (("one", "batch_size = 24"), ("cached", WAYS[0])):
        run(lab, name, ONE_STEP, way, "transfer_paradigm = frozen")
    support.assert_same_tensors(lab.tensors("cached"), lab.tensors("one"), 1e-6)
    assert lab.tensors("one")["heads.task:mood.head.log_scale"] != 1


def test_dropout_that_is_not_keyed_is_replayed_or_refused(lab, monkeypatch):
    from nlpmt.model import Encoder

    seen, forward = [], Encoder.forward

    def watched(encoder, batch, layout):
        layers = forward(encoder, batch, layout)
        seen.extend([layers[0].detach()] * encoder.training)
        return layers

    monkeypatch.setattr(Encoder, "forward", watched)
    run(lab, "run", ONE_STEP, WAYS[0], "split_invariant = 0")
    assert len(seen) == 8
    torch.testing.assert_close(seen[4:], seen[:4])
    with pytest.raises(UserError, match="threads of strategy = dp would not repeat it"):
        run(lab, "threads", ONE_STEP, WAYS[1], "split_invariant = 0")


def test_a_balancer_that_looks_again_sees_the_same_loss(lab):
    joint = "pretrain_tasks += echo, tasks_per_step = all, balancer = famo, max_steps = 3, optimizer = sgd, lr = 0.1"
    for name, way in (("one", "batch_size = 8"), ("cached", "batch_size = 2, accumulation_steps = 4")):
        lab.run(
            lab.plugin(PLUGIN), f"tasks.mood.kind = contrast, pretrain_tasks = [mood], run_name = {name}", joint, way
        )
    support.assert_same_tensors(lab.tensors("cached"), lab.tensors("one"), 1e-5)


@pytest.mark.parametrize("way", ["batch_size = 24", WAYS[0]])
@pytest.mark.parametrize(
    ("returned", "problem"), [("loss.item(), 1", "has no gradient"), ("loss", "must return a loss sum and its count")]
)
def test_a_wrong_result_is_named(returned, problem, way, lab):
    with pytest.raises(RunError, match=problem):
        run(lab, "run", ONE_STEP, way, source=PLUGIN.replace("return loss, len(vectors)", f"return {returned}"))


@pytest.mark.parametrize("way", ["batch_size = 24", WAYS[0]])
def test_so_are_outputs_without_a_gradient(way, lab):
    source = PLUGIN.replace('"mean").float()', '"mean").detach()').replace("self.log_scale.exp()", "3")
    with pytest.raises(RunError, match="has no gradient"):
        run(lab, "run", ONE_STEP, way, source=source)


def test_it_gets_the_batch_as_it_was_before_prepare(lab):
    flipping = (
        'def prepare(self, batch, draws):\n        return {**batch, "labels": 1 - batch["labels"]}\n\n    def forward'
    )
    run(lab, "plain", ONE_STEP, "batch_size = 24")
    run(lab, "run", ONE_STEP, "batch_size = 24", source=PLUGIN.replace("def forward", flipping))
    support.assert_same_tensors(lab.tensors(), lab.tensors("plain"))


def test_it_cannot_be_one_of_several_heads(lab):
    heads = "heads { a { kind = contrast, label = label }, b { kind = regression, label = score } }"
    task = f"tasks.both {{ train = mood/train.tsv, val = mood/val.tsv, text = text, {heads} }}, target_tasks = both"
    with pytest.raises(UserError, match=r"both\.a cannot share a text .* in loss_over_update"):
        lab.run(lab.plugin(PLUGIN), task)


def checked(lab, source):
    overrides = [lab.plugin(source), "tasks.mood.kind = contrast, target_tasks = mood"]
    return check_task("mood", config_files=lab.config, overrides=overrides)


def test_check_task_passes_it(lab):
    assert checked(lab, PLUGIN)["accuracy"] == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("nlpmt.HeadOutput(0.0, 0.0, outputs)", "nlpmt.HeadOutput(*self.loss_over_update(outputs, batch), outputs)"),
        ('normalize(out["vectors"])', 'normalize(torch.nn.functional.dropout(out["vectors"]))'),
    ],
)
def test_check_task_catches_negatives_of_the_shard_and_a_loss_that_draws(old, new, lab):
    with pytest.raises(AssertionError, match="belongs in its loss_over_update, which draws nothing"):
        checked(lab, PLUGIN.replace(old, new))
