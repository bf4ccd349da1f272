"""`nlpmt.load`, and runs of every shape."""

import itertools
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import nlpmt
from nlpmt.training import evaluation
from tests import support
from tests.inference.runs import LORA, write_jsonl


@pytest.fixture(scope="module")
def loaded(train):
    return nlpmt.load(train().folder)


def test_every_form_of_input(run, loaded):
    expected = run.lines("twins", "test")
    pairs = [(line["text"], line["text_b"]) for line in expected]
    for inputs in (
        pairs,
        (list(pair) for pair in pairs),
        [{"body": a, "other": b} for a, b in pairs],
        [{"text": a, "text_b": b} for a, b in pairs],
        [nlpmt.Example(text=a, text_b=b) for a, b in pairs],
        run.file("test"),
    ):
        assert loaded.predict("twins", inputs) == expected
    assert loaded.predict("twins", []) == []
    assert loaded.predict("twins", {"idx": "007", "body": "a", "other": "b"})[0]["idx"] == "007"


def test_the_inputs_of_each_kind(run, loaded):
    rows = support.read_lines(run.file("test"))
    for task, inputs in {
        "moods": [row["body"] for row in rows],
        "words": [row["body"].split() for row in rows],
        "answers": [(row["body"], row["question"]) for row in rows],
        "pick": [{"text": row["body"], "choices": tuple(row["choices"])} for row in rows],
        "first": [{"text": row["body"], "spans": torch.tensor(row["spans"])} for row in rows],
    }.items():
        assert loaded.predict(task, inputs) == run.lines(task, "test")
    assert [line["text"] for line in loaded.predict("moods", "a good film")] == ["a good film"]
    assert loaded.predict("moods", [("a good film", None)]) == loaded.predict("moods", "a good film")
    scores = loaded.evaluate("moods", support.read_lines(run.file()))
    assert scores["metrics"] == run.results["tasks"]["moods"]["val"]["metrics"]


@pytest.mark.parametrize(
    ("task", "inputs", "message"),
    [
        ("twins", [("a", "b"), "c"], r"inputs\[1\]: twins reads two texts"),
        ("twins", [{"body": "a"}], r"inputs\[0\]: the key 'other' is missing"),
        ("moods", [("a", "b")], "reads one text"),
        ("moods", ["a", None], r"inputs\[1\] is None"),
        ("moods", ["\ud83d"], "surrogate"),
        ("moods", 3, "not int"),
        ("pick", ["a"], r"inputs\[0\]: the key 'choices' is missing"),
        ("pick", [nlpmt.Example(text="a")], "choices must be a list"),
    ],
)
def test_bad_inputs(loaded, task, inputs, message):
    with pytest.raises(nlpmt.UserError, match=message):
        loaded.predict(task, inputs)


def test_an_endless_input_is_streamed(loaded, monkeypatch):
    monkeypatch.setattr(evaluation, "SORTED_BATCHES", 2)
    taken = itertools.count()
    lines = loaded.stream("moods", (f"good {number}" for number in taken))
    assert [line["idx"] for line in itertools.islice(lines, 10)] == list(range(10))
    assert next(taken) == 16


def test_truncation_is_a_warning(loaded):
    with pytest.warns(UserWarning, match="1 of 1 examples were truncated"):
        loaded.predict("moods", ["very " * 30])


def test_each_task_of_a_transfer_run_has_its_own_checkpoint(lab):
    results = lab.run("pretrain_tasks = mood, target_tasks = [echo, size], max_epochs = 1")
    loaded = nlpmt.load(lab.run_dir())
    assert loaded.tasks == ("echo", "mood", "size")
    for task in ("echo", "size"):
        assert loaded.predict(task, lab.data / task / "val.tsv") == lab.predictions(task)
    pretrained = results["phases"][0]["selected_metrics"]["mood"]
    assert loaded.evaluate("mood", lab.data / "mood/val.tsv")["metrics"] == pretrained

    lab.run(
        f'run_name = again, target_tasks = echo, do_target_task_training = 0, load_eval_checkpoint = "{lab.run_dir()}"'
    )
    assert nlpmt.load(lab.run_dir("again")).predict(None, lab.data / "echo/val.tsv") == lab.predictions("echo")
    with pytest.raises(nlpmt.UserError, match="no head for size"):
        nlpmt.load(lab.store(phase="target-echo").folder).predict("size", [("a", "b")])

    cell = f'do_pretrain = 0, max_epochs = 1, load_target_train_checkpoint = "{lab.run_dir()}"'
    lab.run("run_name = cell, pretrain_tasks = mood, target_tasks = echo", cell)
    assert nlpmt.load(lab.run_dir("cell")).tasks == ("echo",)


PLUGIN = """
import nlpmt
from torch import nn

class Pooled(nlpmt.Head):
    def __init__(self, backbone):
        super().__init__()
        self.pooler = backbone.pretrained_part("AutoModel", "pooler")
        self.output = nn.Linear(backbone.width, 2)

    def forward(self, encoded, batch):
        print("chatter")
        logits = self.output(self.pooler(encoded.padded()[0]) if self.pooler else encoded.pool("mean"))
        loss = nn.functional.cross_entropy(logits, batch["labels"], reduction="sum") if "labels" in batch else 0.0
        return nlpmt.HeadOutput(loss, len(logits), {"logits": logits})

@nlpmt.register_task("loud")
class Loud(nlpmt.ClassificationTask):
    labels = ("neg", "pos")

    def examples(self, split):
        for row in nlpmt.read_records(self.data_dir / "mood" / f"{split}.tsv"):
            yield nlpmt.Example(text=row.text("text") + " !", label=row.text("other"), where=row.where)

    def build_head(self, backbone):
        return Pooled(backbone)
"""


@pytest.mark.parametrize("architecture", ["bert", "roberta"])  # only the first has a pretrained pooler
def test_a_plugin_with_its_own_reader_and_head(tmp_path, tiny_model, command, predict, architecture):
    lab = support.Lab(tmp_path, tiny_model(architecture))
    results = lab.run(lab.plugin(PLUGIN), "target_tasks = loud, max_steps = 2")
    assert any("pooler" in name for name in lab.tensors(phase="target-loud")) == (architecture == "bert")
    file = (lab.data / "mood/val.tsv").rename(tmp_path / "renamed.tsv")
    shutil.rmtree(lab.data)
    plugin = (tmp_path / "plugin.py").rename(tmp_path / "elsewhere.py")
    message = command("predict", lab.run_dir(), "--input", file, fails=True)
    assert "plugin.py, which is not there" in message and "--overrides 'plugins = [" in message

    arguments = (lab.run_dir(), "-o", f'plugins = ["{plugin}"]')
    assert predict(*arguments, "--input", file) == lab.predictions("loud") and "chatter" in command.log
    scores = json.loads(command("evaluate", *arguments, "--input", file))
    assert scores["metrics"] == results["tasks"]["loud"]["val"]["metrics"]
    table = write_jsonl(tmp_path / "table.jsonl", [{"text": "good"}])
    assert [line["text"] for line in predict(*arguments, "--input", table)] == ["good"]
    assert "its head is a Pooled" in command(
        "export", *arguments, "--task", "loud", "--to", tmp_path / "hf", fails=True
    )

    assert "has changed" not in command.log
    plugin.write_text(PLUGIN.replace('" !"', '" ?"'))
    assert predict(*arguments, "--input", table) and "code of loud has changed" in command.log
    plugin.write_text(PLUGIN.replace('("neg", "pos")', '("pos", "neg")'))
    assert "trained with labels = ['neg', 'pos']" in command("predict", *arguments, "--input", file, fails=True)


def test_a_language_model_head_that_its_weights_untie(train, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model("distilbert"), tmp_path / "untied")
    tensors = load_file(model / "model.safetensors")
    tensors["vocab_projector.weight"] = tensors["distilbert.embeddings.word_embeddings.weight"].flip(0)
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    run = train(tasks=("lm",), model=model)
    assert nlpmt.load(run.folder).predict("lm", run.file()) == run.lines("lm")


def test_adapters_need_the_weights_that_they_were_trained_on(train, tmp_path):
    run = train(tasks=("moods", "lm"), overrides=LORA)
    for task in ("moods", "lm"):
        assert nlpmt.load(run.folder).predict(task, run.file()) == run.lines(task)
    folder = shutil.copytree(run.folder, tmp_path / "run")
    file = folder / "encoder/model.safetensors"
    save_file({name: tensor + 1 for name, tensor in load_file(file).items()}, file, {"format": "pt"})
    with pytest.raises(nlpmt.UserError, match="does not hold the weights that the run began with"):
        nlpmt.load(folder).predict("moods", ["good"])
    file.unlink()
    with pytest.raises(nlpmt.UserError, match=r"encoder/model\.safetensors is missing"):
        nlpmt.load(folder).predict("moods", ["good"])


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("run.json", "is not a run folder"),
        ("params.conf", "params.conf is missing"),
        ("encoder/config.json", "config.json is missing"),
        ("checkpoints/*/*/model.safetensors", "is damaged"),
    ],
)
def test_a_damaged_run_folder(run, tmp_path, lost, message):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    next(folder.glob(lost)).unlink()
    with pytest.raises(nlpmt.UserError, match=message):
        nlpmt.load(folder).predict("moods", ["good"])


@pytest.mark.gpu
def test_a_gpu_is_used_though_the_run_had_none(run):
    before = torch.cuda.memory_allocated()
    loaded = nlpmt.load(run.folder)
    for task in ("moods", "words", "answers"):
        support.assert_same_predictions(loaded.predict(task, run.file()), run.lines(task))
    assert torch.cuda.memory_allocated() > before
