"""An export, loaded by stock transformers, against the lines that the run itself wrote."""

import json
import os

import pytest
import torch
import transformers
from safetensors.torch import load_file

import nlpmt
from nlpmt.model.encoder import Encoder
from tests import support
from tests.benchmarks import samples
from tests.inference.runs import LORA, snapshot

EXPORTABLE = ("moods", "twins", "pets", "pick", "words", "answers", "lm")


@pytest.fixture(params=["bert", "distilbert", "roberta", "modernbert"])
def each(request, train):
    return train() if request.param == "bert" else train(request.param, EXPORTABLE)


@pytest.fixture
def export(command, tmp_path):
    def write(run, task, *more):
        command("export", run.folder, "--task", task, "--to", tmp_path / task, *more)
        return str(tmp_path / task)

    return write


def by_label(results):
    return {result["label"]: result["score"] for result in results}


def assert_classifies_alike(folder, lines):
    pipeline = transformers.pipeline("text-classification", folder, device="cpu")
    for line in lines:
        found = by_label(pipeline(line["text"], top_k=None, truncation=True))
        assert found == pytest.approx(line["probabilities"], abs=1e-4)


def test_classification_and_multilabel(each, export):
    for task in ("moods", "pets"):
        with pytest.warns(UserWarning, match="truncated"):
            long = nlpmt.load(each.folder).predict(task, ["the cat sat on a mat " * 9])
        assert_classifies_alike(export(each, task), [*each.lines(task), *long])


def test_regression(each, export):
    pipeline = transformers.pipeline("text-classification", export(each, "twins"), device="cpu")
    for line in each.lines("twins"):
        found = pipeline({"text": line["text"], "text_pair": line["text_b"]}, truncation=True)
        assert found == {"label": "twins", "score": pytest.approx(line["prediction"], abs=1e-4)}


def test_tagging(each, export):
    pipeline = transformers.pipeline("token-classification", export(each, "words"), device="cpu", ignore_labels=[])
    for line in each.lines("words"):
        text = " ".join(line["text"])
        found = [
            token for token in pipeline(text) if f" {text}"[token["start"]].isspace() or text[token["start"]] == " "
        ]
        assert [token["entity"] for token in found] == line["prediction"]
        assert [token["score"] for token in found] == pytest.approx(line["confidence"], abs=1e-4)


@torch.no_grad()
def test_extractive_qa(each, export):
    folder = export(each, "answers")
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for line in each.lines("answers"):
        inputs = tokenizer(line["text_b"], line["text"], return_tensors="pt")
        out, in_passage = model(**inputs), torch.tensor([side == 1 for side in inputs.sequence_ids()])
        starts, ends = (logits[0].softmax(0) * in_passage for logits in (out.start_logits, out.end_logits))
        spans = torch.outer(starts, ends).triu()
        first, last = divmod(int(spans.argmax()), len(ends))
        assert line["text"][inputs.token_to_chars(first).start : inputs.token_to_chars(last).end] == line["prediction"]
        assert float(spans.max()) == pytest.approx(line["confidence"], rel=1e-4)


@torch.no_grad()
def test_multiple_choice(each, export):
    folder = export(each, "pick")
    model = transformers.AutoModelForMultipleChoice.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for line in each.lines("pick"):
        inputs = tokenizer([line["text"]] * 2, line["choices"], padding=True, return_tensors="pt")
        found = model(**{name: tensor[None] for name, tensor in inputs.items()}).logits[0].softmax(0)
        assert found.tolist() == pytest.approx(list(line["probabilities"].values()), abs=1e-4)


def saved(run):
    return load_file(next(run.folder.glob("checkpoints/*/*/model.safetensors")))


def test_masked_lm(each, export):
    pipeline = transformers.pipeline("fill-mask", export(each, "lm"), device="cpu")
    assert len(pipeline(f"the {pipeline.tokenizer.mask_token} sat")) == 5
    trained = [tensor for name, tensor in saved(each).items() if name.startswith(("encoder.", "heads.task:lm."))]
    assert sorted(map(float, map(torch.sum, trained))) == sorted(
        float(p.data.sum()) for p in pipeline.model.parameters()
    )


@pytest.mark.parametrize("architecture", ["albert", "electra", "gpt2"])
def test_other_architectures(train, export, architecture):
    run = train(architecture, ("moods",))
    assert_classifies_alike(export(run, "moods"), run.lines("moods"))


def test_the_encoder_of_an_encoder_decoder(train, export, tmp_path):
    tokenizer = support.wordpiece_tokenizer(types=False)
    config = transformers.T5Config(vocab_size=len(tokenizer), d_model=32, d_kv=16, d_ff=32, num_layers=2, num_heads=2)
    transformers.T5Model(config).save_pretrained(tmp_path / "t5")
    tokenizer.save_pretrained(tmp_path / "t5")
    run = train(tasks=("moods",), model=tmp_path / "t5")
    assert nlpmt.load(run.folder).predict("moods", run.file()) == run.lines("moods")
    model = transformers.AutoModelForTextEncoding.from_pretrained(export(run, "moods", "--encoder-only"))
    trained = {name.removeprefix("encoder.model."): t for name, t in saved(run).items() if name.startswith("encoder.")}
    support.assert_same_tensors(model.encoder.state_dict(), trained)


def test_adapters_are_merged(train, export, tiny_model):
    run = train(tasks=("moods", "lm"), overrides=LORA)
    assert_classifies_alike(export(run, "moods"), run.lines("moods"))
    before, after = (load_file(f"{folder}/model.safetensors") for folder in (tiny_model(), export(run, "lm")))
    name = "bert.encoder.layer.0.attention.self.value.weight"
    assert torch.linalg.matrix_rank(after[name] - before[name], atol=1e-5) == 2


def test_a_borrowed_head_and_a_lower_layer(train, export):
    run = train("bert", ("moods", "guest"), "transformers_max_layer = 1, max_seq_len = 8")
    assert_classifies_alike(export(run, "guest"), run.lines("guest"))


def test_a_scaled_regression_is_on_the_scale_of_its_data(lab, command, tmp_path):
    samples.write_samples(lab.data)
    lab.run("target_tasks = sts-b, max_steps = 2, label_scale = 5")
    assert "pipeline('text-classification'" in command("export", lab.run_dir(), "--to", tmp_path / "hf")
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "hf"), device="cpu")
    for line in lab.predictions("sts-b"):
        found = pipeline({"text": line["text"], "text_pair": line["text_b"]})["score"]
        assert found == pytest.approx(line["prediction"], abs=1e-4)


@pytest.mark.parametrize(
    ("task", "overrides", "reason"),
    [
        ("first", "", "no model for span_classification tasks"),
        ("moods", "classifier = mlp", "not those of BertForSequenceClassification (it was trained with classifier"),
        ("moods", "pool_type = mean", "on a probe (it was trained with pool_type = mean)"),
        ("moods", "transformers_output_mode = mix, transformers_max_layer = 0", "transformers_output_mode = mix"),
    ],
)
def test_a_head_that_would_predict_differently_is_refused(train, command, export, tmp_path, task, overrides, reason):
    run = train("bert", (task,), overrides)
    message = command("export", run.folder, "--task", task, "--to", tmp_path / task, fails=True)
    assert reason in message and "--encoder-only" in message and not os.listdir(tmp_path)

    assert "without a head" in command("export", run.folder, "--to", tmp_path / task) and reason in command.log
    assert json.loads((tmp_path / task / "config.json").read_text())["architectures"] == ["BertModel"]
    trained = {name.removeprefix("encoder.model."): t for name, t in saved(run).items() if name.startswith("encoder.")}
    support.assert_same_tensors(load_file(f"{export(run, task, '--encoder-only')}/model.safetensors"), trained)


def test_the_probe_stops_a_wrong_export_and_keeps_the_earlier_one(run, command, export, tmp_path, monkeypatch):
    folder = export(run, "moods")
    before = snapshot(tmp_path / "moods")
    wrong = support.backbone(folder).load()[0]
    wrong.pooler = None
    wrong.encoder.layer[1].output.LayerNorm.bias.data += 0.01
    monkeypatch.setattr(Encoder, "merged", lambda encoder: wrong)
    for more in ([], ["--encoder-only"]):
        assert "on a probe" in command("export", run.folder, "--task", "moods", "--to", folder, *more, fails=True)
    assert snapshot(tmp_path / "moods") == before and os.listdir(tmp_path) == ["moods"]


def test_only_an_export_is_replaced(run, command, export, tmp_path):
    before, folder = snapshot(run.folder), export(run, "moods")
    command("export", run.folder, "--task", "pets", "--to", folder)
    assert transformers.AutoConfig.from_pretrained(folder).problem_type == "multi_label_classification"
    (tmp_path / "moods/notes.txt").write_text("mine")
    for place, message in {
        folder: "holds notes.txt",
        tmp_path: "holds moods",
        tmp_path / "moods/notes.txt": "is a file",
        tmp_path / "moods/notes.txt/below": "Cannot write",
        run.folder / "hf": "lies in the run folder",
    }.items():
        assert message in command("export", run.folder, "--task", "moods", "--to", place, fails=True)
    assert (tmp_path / "moods/notes.txt").read_text() == "mine" and snapshot(run.folder) == before
