"""`special_tokens`, and tokenizers with more tokens than their model has embeddings."""

import pytest
import torch
import transformers

import nlpmt
from nlpmt import UserError
from nlpmt.config import chosen_settings
from nlpmt.inference.export import export
from nlpmt.model import Encoder
from nlpmt.parallel.threads import torch_threads
from nlpmt.runs.entry import load_config
from nlpmt.runs.run_plan import RunPlan
from tests import support

TOKENS = 'special_tokens = ["[E1]", "[E2]"]'
MARKED = "tasks.marked { kind = classification, train = marked.tsv, val = marked.tsv }"
LM = "tasks.lm { kind = masked_lm, train = mood/train.tsv, val = mood/val.tsv }"
TABLE = "encoder.model.embeddings.word_embeddings.weight"


@pytest.fixture
def lab(lab):
    rows = [(f"[E{1 + (mood == 'pos')}] {text}", mood) for text, mood in support.sentences(8, 0)]
    support.write_tsv(lab.data / "marked.tsv", ("text", "label"), rows)
    return lab


def table(folder, *tokens):
    return Encoder(support.backbone(folder, special_tokens=tokens), 16).model.get_input_embeddings().weight.detach()


def test_new_rows_resemble_the_pretrained_ones_and_depend_only_on_their_token(tiny_model):
    tokens = [f"<{number}>" for number in range(50)]
    before, after = table(tiny_model()), table(tiny_model(), *tokens, "good")
    old, new = after.split([len(before), 50])
    assert torch.equal(old, before) and len(new.unique(dim=0)) == 50
    assert float(new.std()) == pytest.approx(float(old.std()), rel=0.1)
    with torch_threads(2):
        assert torch.equal(table(tiny_model(), tokens[7])[-1], new[7])


def test_a_padded_table_keeps_its_size_and_a_known_token_its_row(tmp_path):
    folder, known = support.build_model(tmp_path, vocab_size=300), len(support.wordpiece_tokenizer())
    changed = (table(folder) != table(folder, "good", "[E1]")).any(1)
    assert changed.nonzero().tolist() == [[known]]
    assert torch.equal(table(folder, "good"), table(folder))


@pytest.mark.parametrize("more", ["lora = 0", "lora = 1"])
def test_special_tokens_are_trained_and_survive(more, lab, tiny_model, tmp_path):
    recipe = (MARKED, LM, TOKENS, 'pretrain_tasks = "marked,lm", max_steps = 4, weight_decay = 0', more)
    lab.run(*recipe, "run_name = whole")
    with support.stopped_at_step(2):
        lab.run(*recipe)
    lab.run(*recipe)
    support.assert_same_tensors(lab.tensors(), lab.tensors("whole"))
    assert (lab.tensors()[TABLE] != table(tiny_model(), "[E1]", "[E2]"))[-2:].all()

    lines = lab.predictions("marked")
    support.assert_same_predictions(nlpmt.load(lab.run_dir()).predict("marked", lab.data / "marked.tsv"), lines)
    export(lab.run_dir(), "lm", tmp_path / "lm")
    export(lab.run_dir(), "marked", tmp_path / "out")
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "out"), device="cpu")
    assert pipeline.tokenizer.tokenize("a[E1] [E2]") == ["a", "[E1]", "[E2]"]
    assert pipeline(lines[0]["text"])[0]["score"] == pytest.approx(max(lines[0]["probabilities"].values()), abs=1e-5)

    scoring = f'run_name = scored, do_pretrain = 0, load_eval_checkpoint = "{lab.run_dir()}"'
    with pytest.raises(UserError, match=r'trained with special_tokens = \["\[E1\]", "\[E2\]"\], and this .* none'):
        lab.run(*recipe, scoring, "special_tokens = none")
    lab.run(*recipe, scoring)
    assert lab.predictions("marked", "scored") == lines


@pytest.mark.parametrize("architecture", ["distilbert", "roberta", "albert", "modernbert"])
def test_the_language_model_head_keeps_its_scores_for_the_old_tokens(architecture, tiny_model):
    ids = torch.arange(5, 12)[None]
    before = transformers.AutoModelForMaskedLM.from_pretrained(tiny_model(architecture))(ids).logits
    after = support.backbone(tiny_model(architecture), special_tokens=("[E1]",)).load("AutoModelForMaskedLM")[0]
    torch.testing.assert_close(after(ids).logits[..., :-1], before)


def test_the_token_cache_and_the_runs_identity_follow_the_key(lab):
    def plan(*more):
        return RunPlan(load_config([lab.config], [MARKED, "pretrain_tasks = marked", *more]))

    plain, added = plan(), plan(TOKENS)
    tokens = [own.data["marked"]["train"].summary.tokens for own in (plain, added)]
    assert tokens[0] - tokens[1] == 8 * 3  # [, e, ##1 and ] become one
    assert chosen_settings(added.config) == chosen_settings(plain.config) | {"special_tokens": ["[E1]", "[E2]"]}
    assert not {"special_tokens", "trust_remote_code"} & chosen_settings(plain.config).keys()
    assert any("are not trained" in note for note in plan(TOKENS, "transfer_paradigm = frozen").config.notes)


def test_a_spare_token_is_an_error_only_where_it_is_needed(lab, tmp_path):
    tokenizer = support.wordpiece_tokenizer()
    size = len(tokenizer)
    tokenizer.add_special_tokens({"mask_token": "[E2]", "pad_token": "<pad>"})
    folders = [
        support.build_model(tmp_path / str(rows), tokenizer=tokenizer, vocab_size=rows, pad_token_id=0)
        for rows in (size + 2, size)
    ]
    whole, short = (f'input_module = "{folder}", max_steps = 1, packing = off' for folder in folders)
    lab.run(whole, MARKED, "run_name = cached, pretrain_tasks = marked")
    with pytest.raises(UserError, match=rf"marked\.tsv.*3: the token '\[E2\]' has the id {size}, .* special_tokens"):
        lab.run(short, MARKED, "pretrain_tasks = marked")
    with pytest.raises(UserError, match=r'no embedding for its mask token\. Set special_tokens = \["\[E2\]"\]'):
        lab.run(short, LM, "pretrain_tasks = lm")
    lab.run(short, "pretrain_tasks = mood")
    with pytest.raises(UserError, match=r"the token '\[E2\]'"):
        nlpmt.load(lab.run_dir()).predict("mood", "a [E2]")
    lab.run(short, MARKED, LM, 'run_name = added, pretrain_tasks = "marked,lm", special_tokens = ["[E2]"]')
    assert len(lab.tensors("added")[TABLE]) == size + 1
