"""Model folders that need more than a config, a tokenizer.json and weights."""

import io
import json
import shutil

import pytest
import sentencepiece
import torch
import transformers

import nlpmt
from nlpmt import UserError, cli
from nlpmt.inference.export import export
from tests import support
from tests.model.test_encoder import build

CONFIG_CODE = """
from transformers import BertConfig

class OwnConfig(BertConfig):
    model_type = "own-bert"
"""
MODEL_CODE = """
from transformers import BertModel
from .configuration_own import OwnConfig

class OwnModel(BertModel):
    config_class = OwnConfig
"""
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def with_only_a_sentencepiece_file(source, folder, file):
    model, texts = io.BytesIO(), [text for text, _ in support.sentences(50, 0)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=model, vocab_size=40, num_threads=1, minloglevel=2
    )
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("tokenizer*"))
    (folder / file).write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize(("architecture", "file"), [("deberta-v2", "spm.model"), ("t5", "spiece.model")])
def test_a_sentencepiece_file_is_enough(architecture, file, tiny_model, tmp_path):
    pieces = with_only_a_sentencepiece_file(tiny_model(architecture), tmp_path / "model", file)
    tokenizer, text = support.backbone(tmp_path / "model").tokenizer, "the cat saw a great film"
    assert tokenizer(text, add_special_tokens=False)["input_ids"] == pieces.encode(text)


@pytest.mark.parametrize("package", ["sentencepiece", "protobuf"])
def test_the_package_that_it_needs_is_named(package, tiny_model, tmp_path, monkeypatch):
    with_only_a_sentencepiece_file(tiny_model("deberta-v2"), tmp_path / "model", "spm.model")
    monkeypatch.setattr(transformers.utils, f"is_{package}_available", lambda: False)
    monkeypatch.setitem(transformers.utils.import_utils.BACKENDS_MAPPING, package, (lambda: False, "{0}"))
    with pytest.raises(UserError, match=f"needs {package}. Run: pip install {package}$"):
        support.backbone(tmp_path / "model")


def composite(folder, model_type):
    tokenizer = support.wordpiece_tokenizer(types=False)
    text = SIZES | {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "head_dim": 16, "pad_token_id": 0}
    vision = SIZES | {"image_size": 8, "patch_size": 4}
    config = transformers.AutoConfig.for_model(model_type, text_config=text, vision_config=vision)
    whole = transformers.AutoModel.from_config(config).eval()
    whole.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return whole


def test_a_composite_model_works_through_its_text_model(tmp_path):
    whole = composite(tmp_path / "model", "llava")
    model, batch = build(tmp_path / "model", tmp_path)
    first = {name: column[1:2] for name, column in batch.items()}
    expected = whole(input_ids=first["input_ids"].values[None]).last_hidden_state[0]
    torch.testing.assert_close(model.eval().encoder._probe(first, model.encoder.packed), expected)

    lab = support.Lab(tmp_path, tmp_path / "model")
    lab.run("pretrain_tasks = mood, max_steps = 1, lora = 1, special_tokens = [new]")
    found = nlpmt.load(lab.run_dir()).predict("mood", lab.data / "mood/val.tsv")
    support.assert_same_predictions(found, lab.predictions("mood"))
    export(lab.run_dir(), "mood", tmp_path / "out", encoder_only=True)
    assert type(transformers.AutoModel.from_pretrained(tmp_path / "out")) is type(whole.language_model)
    with pytest.raises(UserError, match="has no head for AutoModelForMaskedLM"):
        support.backbone(tmp_path / "model").load("AutoModelForMaskedLM")


@pytest.mark.parametrize("model_type", ["blip", "t5gemma", "resnet"])
def test_a_config_without_a_text_model_of_its_own_is_refused(model_type, tmp_path):
    transformers.AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    support.wordpiece_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(UserError, match=rf"input_module: .* \({model_type}\) has no text model"):
        support.backbone(tmp_path)


@pytest.fixture
def own_code(tiny_model, tmp_path, monkeypatch):
    """A lab whose model comes with code. Its classes are registered for this test alone."""
    folder = shutil.copytree(tiny_model(), tmp_path / "own")
    (folder / "configuration_own.py").write_text(CONFIG_CODE)
    (folder / "modeling_own.py").write_text(MODEL_CODE)
    classes = {"AutoConfig": "configuration_own.OwnConfig", "AutoModel": "modeling_own.OwnModel"}
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "own-bert", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path)  # so that sys.path is restored
    monkeypatch.setattr(transformers.MODEL_MAPPING, "_extra_content", {})
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("a prompt"))
    return support.Lab(tmp_path, folder)


def test_a_models_own_code_runs_only_when_trusted_and_stays_with_the_run(own_code, tmp_path, capsys):
    lab, recipe, refusal = own_code, "pretrain_tasks = mood, max_steps = 1", "set trust_remote_code = 1"
    for dry_run in ([], ["--dry-run"]):
        assert cli.main([*lab.arguments(recipe), *dry_run]) == 2
        assert refusal in " ".join(capsys.readouterr().err.split())
    assert not (tmp_path / "modules").exists()

    lab.run(recipe, "trust_remote_code = 1")
    shutil.rmtree(tmp_path / "own")
    transformers.MODEL_MAPPING._extra_content.clear()
    with pytest.raises(UserError, match=refusal):
        nlpmt.load(lab.run_dir(), "trust_remote_code = 0").predict("mood", "good")
    found = nlpmt.load(lab.run_dir()).predict("mood", lab.data / "mood/val.tsv")
    support.assert_same_predictions(found, lab.predictions("mood"))
    record = export(lab.run_dir(), "mood", tmp_path / "out", encoder_only=True)
    assert "modeling_own.py" in record["files"] and "trust_remote_code=True" in record["notes"][0]
