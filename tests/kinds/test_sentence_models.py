"""Models that sentence-transformers saved, and exports that it loads. The library itself gives the expected vectors."""

import json
import shutil
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file, save_file

import nlpmt
from nlpmt.inference.export import export
from nlpmt.kinds.shared.embedding import EmbeddingTask
from nlpmt.kinds.shared.recipe import read_recipe
from nlpmt.model.backbone import Backbone
from nlpmt.model.model_files import ModelFiles
from tests import support

TEXTS = ["a", "The Cat sat on a mat", "we saw it", "the FILM was not bad, but quite poor " * 4, "good dog", "meal"]
PAIRS = list(pairwise(TEXTS))
AS_IT_STANDS = "do_target_task_training = 0"
PROMPTS = {"prompts": {"query": "we saw ", "document": "the book ", "any": "it is "}, "default_prompt_name": "any"}


def library(folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def cased(tmp_path_factory):
    return support.build_model(tmp_path_factory.mktemp("cased"), tokenizer=support.wordpiece_tokenizer(False))


@pytest.fixture
def save(cased, tmp_path):
    """A function that has the library save a model. `layers` are a Dense module's keywords, or None for Normalize."""

    def saved(pooling="mean", layers=(), include_prompt=True, **settings):
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer import modules

        with torch.random.fork_rng():
            torch.manual_seed(0)
            stack = [modules.Transformer(str(cased)), modules.Pooling(32, pooling, include_prompt)]
            stack += [modules.Dense(**own) if own else modules.Normalize() for own in layers]
        SentenceTransformer(modules=stack, device="cpu", **settings).save(str(tmp_path / "st"), create_model_card=False)
        return tmp_path / "st"

    return saved


@pytest.fixture
def run(lab):
    support.write_tsv(lab.data / "pairs.tsv", ("text", "text_b", "score"), [(*own, n) for n, own in enumerate(PAIRS)])
    task = "tasks.pairs { kind = similarity, train = pairs.tsv, val = pairs.tsv }, target_tasks = pairs, max_steps = 3"
    return lambda model, *more: lab.run(task, f'input_module = "{model}"', *more)


def vectors_of(run_dir, task="pairs", inputs=PAIRS):
    """What the run's head gives for the inputs, text after text."""
    found, trained = [], nlpmt.load(run_dir)
    kind = type(trained._run.task(task))

    def keeping(own, out, batch, predict=kind.predict):
        found.append(out["vectors"].values)
        return predict(own, out, batch)

    with mock.patch.object(kind, "predict", keeping):
        trained.predict(task, inputs)
    return torch.cat(found)


def assert_same_vectors(run_dir, model, **options):
    expected = library(model).encode([text for pair in PAIRS for text in pair], convert_to_tensor=True, **options)
    torch.testing.assert_close(vectors_of(run_dir), expected, atol=2e-5, rtol=1e-4)


MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
DENSE = [{"in_features": 32, "out_features": 12}, None, {"in_features": 12, "out_features": 8, "bias": False}]


@pytest.mark.parametrize(
    "model",
    [
        {"pooling": "cls", "layers": [None], **PROMPTS},
        {"pooling": MODES, "prompts": PROMPTS["prompts"]},
        {"pooling": MODES[::-1], "include_prompt": False, **PROMPTS},
        {"layers": [*DENSE[:2], DENSE[2] | {"activation_function": None}], "truncate_dim": 5},
    ],
)
def test_a_model_gives_its_own_vectors_and_so_does_its_export_in_the_library_and_here(model, save, run, lab, tmp_path):
    run(folder := save(**model), AS_IT_STANDS)
    assert_same_vectors(lab.run_dir(), folder)
    shutil.rmtree(folder)
    export(lab.run_dir(), "pairs", tmp_path / "out")
    assert_same_vectors(lab.run_dir(), tmp_path / "out")
    assert library(tmp_path / "out").prompts.items() >= model.get("prompts", {}).items()
    run(tmp_path / "out", AS_IT_STANDS, "run_name = again")
    torch.testing.assert_close(vectors_of(lab.run_dir("again")), vectors_of(lab.run_dir()))


def test_the_older_files_with_lower_case_a_shorter_limit_and_pickled_weights(save, run, lab, tmp_path):
    folder = save(layers=[{"in_features": 64, "out_features": 8}])
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}
    (folder / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 32, **flags}))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 12, "do_lower_case": true}')
    (folder / "config_sentence_transformers.json").unlink()
    torch.save(load_file(weights := folder / "2_Dense/model.safetensors"), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    for name, limit, told in (("longer", 256, "read up to 38"), ("shorter", 8, "cut at 8"), ("same", 12, None)):
        results = run(folder, AS_IT_STANDS, f"max_length = {limit}, run_name = {name}")
        assert f"texts are {told} tokens" in lab.log(name) if told else "set max_length = 12" not in lab.log(name)
    export(lab.run_dir("same"), "pairs", tmp_path / "out")
    for model in (folder, tmp_path / "out"):
        with pytest.warns(UserWarning, match="truncated"):
            assert_same_vectors(lab.run_dir("same"), model)
    assert "files: lower case, cls and mean pooling, Dense to 8; compared by their cosine." in lab.log("same")
    assert results["scored_with"]["pairs"]["vectors"] == {
        **{"from_model_files": True, "pooling": ["cls", "mean"], "layers": ["Dense"], "similarity": "cosine"},
        **{"query_prefix": "", "lower_case": True, "max_seq_length": 12},
    }


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("bert", 'lora = 1, special_tokens = ["cat sat"], pool_type = max'),
        ("bert", "transformers_max_layer = 1"),
        ("gpt2", "pool_type = final"),
        ("t5", ""),
    ],
)
def test_a_plain_model_exports_after_training(architecture, settings, tiny_model, run, lab, tmp_path):
    run(tiny_model(architecture), 'tasks.pairs.query_prefix = "it is "', settings)
    export(lab.run_dir(), "pairs", tmp_path / "out")
    assert_same_vectors(lab.run_dir(), tmp_path / "out")
    assert "as the model has no sentence-transformers files" in lab.log()


def test_the_configs_keys_win(save, run, lab):
    run(folder := save("cls", **PROMPTS), AS_IT_STANDS, 'pool_type = mean, tasks.pairs.query_prefix = ""')
    assert "mean pooling (pool_type)" in lab.log()
    assert_same_vectors(lab.run_dir(), save("mean"))
    assert not read_recipe(ModelFiles(str(folder))).default_prompt_name


def test_a_head_keeps_its_recipe_wherever_it_goes(save, cased, run, lab, tmp_path):
    folder = save("max", DENSE, **PROMPTS)
    borrower = "tasks.other { kind = similarity, val = pairs.tsv }, other.use_classifier = pairs, target_tasks += other"
    scores = run(folder, borrower, "select = last")["tasks"]
    assert scores["other"]["val"]["metrics"] == scores["pairs"]["val"]["metrics"]
    trained = vectors_of(lab.run_dir())
    torch.testing.assert_close(vectors_of(lab.run_dir(), "other"), trained)
    export(lab.run_dir(), "pairs", tmp_path / "out")
    assert_same_vectors(lab.run_dir(), tmp_path / "out")
    before, after = (
        load_file(own / "2_Dense/model.safetensors")["linear.weight"] for own in (folder, tmp_path / "out")
    )
    assert 0 < (before - after).abs().max() < 0.01

    kept = f'keep_heads = 1, load_target_train_checkpoint = "{lab.run_dir()}"'
    ways = {"scored": f'{AS_IT_STANDS}, load_eval_checkpoint = "{lab.run_dir()}"', "kept": f"{AS_IT_STANDS}, {kept}"}
    for name, settings in (ways | {"trained": f"{kept}, lr = 1e-12"}).items():
        run(cased, f"run_name = {name}", settings)
        torch.testing.assert_close(vectors_of(lab.run_dir(name)), trained)


def test_queries_and_documents_get_their_own_prompts_in_a_run_and_in_its_export(save, lab, tmp_path):
    folder = save(include_prompt=False, similarity_fn_name="dot", **PROMPTS)
    support.write_tsv(lab.data / "found.tsv", ("query", "document"), PAIRS)
    task = 'tasks.search { kind = retrieval, train = found.tsv, val = found.tsv, document_prefix = "a film " }'
    results = lab.run(task, f'input_module = "{folder}", target_tasks = search, max_steps = 3')
    assert results["scored_with"]["search"]["vectors"]["query_prefix"] == "we saw "
    assert "temperature = 0.05 suits a cosine" in lab.log()
    export(lab.run_dir(), "search", tmp_path / "out")
    model = library(tmp_path / "out")
    assert model.prompts == PROMPTS["prompts"] | {"document": "a film "} and model.similarity_fn_name == "dot"
    for line in lab.predictions("search"):
        expected = model.similarity(model.encode_query([line["text"]]), model.encode_document(line["prediction"]))
        assert sorted(line["prediction"]) == sorted(document for _, document in PAIRS if document != line["text"])
        assert line["scores"] == pytest.approx(expected[0].tolist(), abs=1e-4)


def test_a_corpus_that_is_cut_before_the_models_limit_is_reported(save, lab):
    support.write_tsv(lab.data / "corpus.tsv", ("id", "text"), list(enumerate(TEXTS)))
    support.write_tsv(lab.data / "found.tsv", ("query", "doc_id"), [("good", 4)])
    task = "tasks.search { kind = retrieval, val = found.tsv, corpus = corpus.tsv }, target_tasks = search"
    lab.run(task, f'input_module = "{save()}", max_length = 16', AS_IT_STANDS)
    assert "texts are cut at 16 tokens, and the model's own max_seq_length is 512" in lab.log()


def test_a_frozen_encoder_trains_the_dense_layers_and_without_any_is_refused(save, cased, run, lab):
    frozen = "transfer_paradigm = frozen, allow_untrained_encoder_parameters = 1, select = last"
    run(folder := save(layers=DENSE[:1]), frozen)
    [trained] = (own for name, own in lab.tensors(phase="target-pairs").items() if name.endswith("dense.0.weight"))
    assert 0 < (trained - load_file(folder / "2_Dense/model.safetensors")["linear.weight"]).abs().max() < 0.01
    with pytest.raises(nlpmt.UserError, match="frozen"):
        run(cased, frozen, "run_name = nothing")


def test_a_changed_prompt_is_not_served_from_the_token_cache(save, run, lab):
    run(save(**PROMPTS), AS_IT_STANDS)
    run(save(**PROMPTS | {"default_prompt_name": "query"}), AS_IT_STANDS, "run_name = second")
    assert "[CLS] it is a [SEP]" in lab.log() and "[CLS] we saw a [SEP]" in lab.log("second")


@pytest.mark.parametrize(
    ("file", "changes", "named"),
    [
        ("modules.json", {"type": "sentence_transformers.models.LSTM"}, "the module sentence_transformers.models.LSTM"),
        ("modules.json", {"type": "custom_st.Dense"}, "the module custom_st.Dense"),
        ("modules.json", {"type": "sentence_transformers.models.Pooling"}, "the order Transformer, Pooling, Pooling"),
        ("modules.json", {"path": "../2_Dense"}, "outside the model's folder"),
        ("modules.json", {"path": "gone"}, "lacks gone/config.json"),
        ("modules.json", {"type": 3}, "is not as sentence-transformers writes it"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling_mode = median"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "max"]}, "reads 32 numbers, and would get 64"),
        ("2_Dense/config.json", {"activation_function": "my.Tanh"}, "activation_function = my.Tanh"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual = true"),
        ("sentence_bert_config.json", {"query_length": 8}, "query_length = 8"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "model_type = SparseEncoder"),
        ("config_sentence_transformers.json", {"default_prompt_name": "absent"}, "absent"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name_before_weights_load(file, changes, named, save, run, monkeypatch):
    path = (folder := save(layers=DENSE[:1])) / file
    content = json.loads(path.read_text())
    (content[-1] if file == "modules.json" else content).update(changes)
    path.write_text(json.dumps(content))
    monkeypatch.setattr(Backbone, "load", None)
    with pytest.raises(nlpmt.UserError, match=named):
        run(folder)


def test_dense_weights_that_are_lost_or_others_are_never_replaced_by_random_ones(save, run):
    weights = (folder := save(layers=DENSE[:1])) / "2_Dense/model.safetensors"
    save_file({"linear.weight": torch.zeros(12, 32)}, weights)
    with pytest.raises(nlpmt.UserError, match="does not hold the tensors"):
        run(folder)
    weights.unlink()
    with pytest.raises(nlpmt.UserError, match=r"lacks 2_Dense/model\.safetensors"):
        run(folder)


@pytest.mark.parametrize(
    ("settings", "query", "document"),
    [
        ({"prompts": {"query": "q ", "passage": "p "}}, "q ", "p "),
        ({"prompts": {"query": "q ", "document": "", "corpus": "c "}}, "q ", "c "),
        ({"prompts": {"any": "a "}, "default_prompt_name": "any"}, "a ", "a "),
        ({"prompts": {"any": "a ", "query": "", "document": None}, "default_prompt_name": "any"}, "", ""),
    ],
)
def test_the_prompts_of_queries_and_documents(settings, query, document, save):
    edit((folder := save()) / "config_sentence_transformers.json", **settings)
    prompts = read_recipe(ModelFiles(str(folder))).prompts
    assert (prompts["query"], prompts["document"]) == (query, document)


@pytest.mark.parametrize("name", ["dot", "cosine", "euclidean"])
def test_vectors_are_compared_as_the_model_says(name, save):
    task, vectors = EmbeddingTask(), torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    task.query_prefix, folder = None, save(similarity_fn_name=name)
    if name == "euclidean":
        with pytest.raises(nlpmt.UserError, match="similarity_fn_name = euclidean"):
            task._facts_of_model(support.backbone(folder))
        return
    task._from_model = task._facts_of_model(support.backbone(folder))
    found = task._comparable(vectors) @ task._comparable(vectors).T
    torch.testing.assert_close(found, library(folder).similarity(vectors, vectors))


@pytest.mark.parametrize(("status", "warns"), [(404, False), (503, True), (None, True)])
def test_a_hub_that_cannot_tell_whether_there_are_such_files_gives_a_warning(status, warns, monkeypatch):
    from huggingface_hub.errors import LocalEntryNotFoundError

    error = LocalEntryNotFoundError("not in the cache")
    error.__cause__ = OSError()
    error.__cause__.response = status and SimpleNamespace(status_code=status)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", mock.Mock(side_effect=error))
    monkeypatch.setattr("nlpmt.model.model_files.log", log := mock.Mock())
    assert not read_recipe(ModelFiles("no/model", "0" * 40)).from_files
    assert log.warning.called == warns
