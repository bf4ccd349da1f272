"""Heads from a fine-tuned model, against stock transformers; and from a run, against that run's own scores."""

import json
import shlex
import shutil

import pytest
import torch
import transformers

import nlpmt
from nlpmt.cli import main
from nlpmt.report.study import Study
from nlpmt.runs.dry_run import dry_run
from nlpmt.runs.entry import load_config
from tests import support

AS_IT_STANDS = "keep_heads = 1, do_target_task_training = 0"
SEQUENCES = "SequenceClassification"


@pytest.fixture
def fine_tuned(tiny_model, tmp_path):
    """Saves a stock model with a random head, and returns it with its tokenizer and the override that names it."""

    def save(purpose, labels=None, architecture="bert", **config):
        source, folder = tiny_model(architecture), tmp_path / "fine-tuned"
        if labels:
            config |= {"id2label": dict(enumerate(labels)), "label2id": {name: i for i, name in enumerate(labels)}}
        with torch.random.fork_rng():
            torch.manual_seed(1)
            model = getattr(transformers, f"AutoModelFor{purpose}").from_pretrained(source, **config).eval()
            for name, bias in model.named_parameters():
                if name.endswith("bias"):
                    torch.nn.init.normal_(bias, std=0.1)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)

        @torch.no_grad()
        def ask(*texts, **options):
            return model(**tokenizer(*texts, return_tensors="pt", **options))

        ask.model, ask.tokenizer, ask.override = model, tokenizer, f'input_module = "{folder}"'
        return ask

    return save


def declare(lab, kind, rows, more=""):
    (lab.data / "own.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"target_tasks = own, tasks.own {{ kind = {kind}, val = own.jsonl, {more} }}"


def labelled(labels):
    texts = [text for text, _ in support.sentences(6, 0)]
    return [{"text": text, "label": labels[number % len(labels)]} for number, text in enumerate(texts)]


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta", "modernbert", "gpt2", "qwen3"])
def test_a_classifier_gives_its_own_probabilities_under_the_tasks_names(lab, fine_tuned, architecture):
    stock = fine_tuned(SEQUENCES, ["POS", "NEG"], architecture)
    pooling = "pool_type = final" * (architecture == "qwen3")  # this tiny decoder has BERT's tokenizer
    results = lab.run(stock.override, AS_IT_STANDS, "target_tasks = mood", pooling)
    for line in lab.predictions("mood"):
        pos, neg = stock(line["text"]).logits[0].softmax(0).tolist()
        assert line["probabilities"] == pytest.approx({"neg": neg, "pos": pos}, abs=1e-5)
    assert (results["phases"], results["untrained"]) == ([], ["mood"])
    assert "Labels matched by name: neg = NEG, pos = POS." in lab.log()


@pytest.mark.parametrize(
    ("theirs", "given", "declared", "rows"),
    [
        (["bad", "good"], [1, 0], "", {"0": 0, "1": 1}),
        (["bad", "good"], [1, 0], "labels = [1, 0]", {"0": 0, "1": 1}),
        (["one", "two", "ten"], [10, 2, 1], "", {"1": 0, "2": 1, "10": 2}),
        (["LABEL_0", "LABEL_1"], ["x", "y"], "labels = [y, x]", {"y": 0, "x": 1}),
        (["LABEL_0", "LABEL_1", "LABEL_2"], [2, 0], "", {"0": 0, "1": 1, "2": 2}),
        (["z", "y", "x"], ["Y"], "", {"z": 0, "Y": 1, "x": 2}),
    ],
)
def test_each_label_gets_its_row_without_a_training_file(lab, fine_tuned, theirs, given, declared, rows):
    stock = fine_tuned(SEQUENCES, theirs)
    lab.run(stock.override, AS_IT_STANDS, declare(lab, "classification", labelled(given), declared))
    for line in lab.predictions("own"):
        shares = stock(line["text"]).logits[0].softmax(0).tolist()
        assert line["probabilities"] == pytest.approx({name: shares[row] for name, row in rows.items()}, abs=1e-5)
    assert ("check that this is their order" in lab.log()) == (given == ["x", "y"])


@pytest.mark.parametrize(
    ("theirs", "given", "declared", "reason"),
    [
        (["bad", "good"], ["bad", "fine"], "", "no match for 'fine'"),
        (["bad", "good"], [0, 1, 2], "", "3 against 2"),
        (["a", "b", "c"], [1, 2], "", "2 against 3"),
        (["LABEL_0", "LABEL_1", "LABEL_2"], [1, 2], "", "2 against 3"),
        (["a", "b", "c"], ["a", "b"], "labels = [a, b]", "2 against 3"),
    ],
)
def test_labels_that_do_not_match_are_refused(lab, fine_tuned, theirs, given, declared, reason):
    overrides = fine_tuned(SEQUENCES, theirs).override, declare(lab, "classification", labelled(given), declared)
    with pytest.raises(nlpmt.UserError, match=rf"own cannot take the head .*{reason}.* own\.keep_heads = 0"):
        lab.run(*overrides, AS_IT_STANDS)


def test_regression_keeps_the_models_scale(lab, fine_tuned):
    stock = fine_tuned(SEQUENCES, num_labels=1)
    lab.run(stock.override, AS_IT_STANDS, "target_tasks = size, label_scale = 5")
    for line in lab.predictions("size"):
        assert line["prediction"] == pytest.approx(stock(line["text"], line["text_b"]).logits.item(), abs=1e-5)


def test_multilabel(lab, fine_tuned):
    stock = fine_tuned(SEQUENCES, ["dog", "cat", "ant"], problem_type="multi_label_classification")
    lab.run(stock.override, AS_IT_STANDS, declare(lab, "multilabel", labelled([["ant", "dog"], [], ["cat"]])))
    for line in lab.predictions("own"):
        expected = dict(zip(("dog", "cat", "ant"), stock(line["text"]).logits[0].sigmoid().tolist(), strict=True))
        assert line["probabilities"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("tags", [["O"], ["B-X", "I-X", "O", "B-A"]])
def test_tagging(lab, fine_tuned, tags):
    stock = fine_tuned("TokenClassification", names := ["O", "B-X", "I-X", "B-A"])
    rows = [
        {"tokens": row["text"].split(), "tags": [row["label"]] * len(row["text"].split())} for row in labelled(tags)
    ]
    lab.run(stock.override, AS_IT_STANDS, declare(lab, "tagging", rows, "text = tokens, label = tags"))
    for line in lab.predictions("own"):
        assert line["prediction"] == [names[i] for i in stock(" ".join(line["text"])).logits[0, 1:-1].argmax(-1)]


def test_extractive_qa(lab, fine_tuned):
    stock = fine_tuned("QuestionAnswering")
    rows = [
        {"context": row["text"], "question": "the cat", "answers": row["text"].split()[:1]} for row in labelled("a")
    ]
    lab.run(stock.override, AS_IT_STANDS, declare(lab, "extractive_qa", rows))
    for line in lab.predictions("own"):
        found, words = stock("the cat", line["text"]), line["text"].split()
        scores = (found.start_logits[0, 4:-1, None] + found.end_logits[0, 4:-1]).exp().triu()
        start, end = divmod(int(scores.argmax()), len(words))
        assert line["prediction"] == " ".join(words[start : end + 1])


def test_multiple_choice(lab, fine_tuned):
    stock, choices = fine_tuned("MultipleChoice"), ["a cat", "the dog", "good film"]
    rows = [row | {"choices": choices} for row in labelled([0, 2])]
    lab.run(stock.override, AS_IT_STANDS, declare(lab, "multiple_choice", rows, "choices = choices"))
    for line in lab.predictions("own"):
        inputs = stock.tokenizer([line["text"]] * 3, choices, return_tensors="pt")
        logits = stock.model(**{name: tensor[None] for name, tensor in inputs.items()}).logits[0]
        assert list(line["probabilities"].values()) == pytest.approx(logits.softmax(0).tolist(), abs=1e-5)


def test_a_language_model_is_scored_as_it_stands(lab):
    task = declare(lab, "masked_lm", labelled("a") * 5, "train = own.jsonl")
    scores = lab.run(task, AS_IT_STANDS)["tasks"]["own"]["val"]["metrics"]
    lab.run(task, "run_name = trained, validate_at_start = 1, max_steps = 1")
    assert scores == pytest.approx(first_validation(lab, "trained")["own"])


@pytest.mark.parametrize("setting", ["classifier = mlp", "pool_type = mean", "transformers_max_layer = 1"])
def test_a_head_that_would_compute_something_else_is_refused(lab, fine_tuned, setting):
    with pytest.raises(nlpmt.UserError, match=f"Try it without {setting}"):
        lab.run(fine_tuned(SEQUENCES, ["neg", "pos"]).override, "target_tasks = mood, keep_heads = 1", setting)
    assert not (lab.run_dir() / "checkpoints").exists()


def test_the_log_tells_of_each_head(lab, fine_tuned):
    def said(*overrides):
        return dry_run(load_config(lab.config, [model, *overrides]))

    model = fine_tuned(SEQUENCES, ["neg", "pos"]).override
    assert "Warning: mood gets a new head" in (text := said("target_tasks = mood")) and "set keep_heads = 1" in text
    assert "Warning: The SequenceClassification head" in said("target_tasks = size")
    text = said("pretrain_tasks = [mood, size, echo], keep_heads = 1, echo.keep_heads = 0")
    assert "mood keeps the head" in text and "size gets a new head, since" in text and "Warning: echo" not in text
    with pytest.raises(nlpmt.UserError, match=r"size is to be scored as it stands, but .* no head for regression"):
        said("target_tasks = size", AS_IT_STANDS)


def test_an_untrained_run_is_a_run_like_any_other_and_a_baseline(lab, fine_tuned, tmp_path):
    support.write_tsv(lab.data / "mood" / "val.tsv", ("text", "label"), support.sentences(40, 7))
    model = fine_tuned(SEQUENCES, ["pos", "neg"]).override + ", target_tasks = mood"
    before = lab.run(model, AS_IT_STANDS)
    assert lab.run(model, AS_IT_STANDS) == before
    with pytest.raises(nlpmt.UserError, match="holds the scores of mood without training"):
        lab.run(model, "keep_heads = 1")
    trained = [lab.run(model, f"keep_heads = 1, run_name = s{seed}, random_seed = {seed}") for seed in (1, 2)]
    assert first_validation(lab, "s1")["mood"] == pytest.approx(before["tasks"]["mood"]["val"]["metrics"])

    study = Study(lab.run_dir().parent)
    assert [row.label for row in study.rows] == ["no training", "single task"]
    [comparison] = study.comparisons.values()
    start, first, second = (run["tasks"]["mood"]["val"]["metrics"]["accuracy"] for run in (before, *trained))
    assert comparison.gain == pytest.approx((first + second) / 2 - start) and comparison.interval.over_seeds

    shutil.rmtree(tmp_path / "fine-tuned")
    lines = lab.predictions("mood")
    again = nlpmt.load(lab.run_dir()).predict("mood", [line["text"] for line in lines])
    assert [line["probabilities"] for line in again] == [pytest.approx(line["probabilities"]) for line in lines]


def test_an_export_scores_as_its_run_did(lab, tmp_path):
    trained = lab.run("target_tasks = size, label_scale = 2")["tasks"]["size"]["val"]["metrics"]
    assert main(["export", str(lab.run_dir()), "--to", str(tmp_path / "out")]) == 0
    again = lab.run(
        f'target_tasks = size, label_scale = 2, run_name = b, input_module = "{tmp_path}/out"', AS_IT_STANDS
    )
    assert again["tasks"]["size"]["val"]["metrics"] == pytest.approx(trained, abs=1e-5)


def first_validation(lab, run, phase=None):
    lines = support.read_lines(lab.run_dir(run) / "metrics.jsonl")
    line = next(line for line in lines if phase in (None, line["phase"]))
    assert line["step"] == 0
    return {task: entry["val"]["metrics"] for task, entry in line["tasks"].items()}


def follow_the_advice(lab, *overrides):
    with pytest.raises(nlpmt.UserError, match="holds a run with other settings") as refusal:
        lab.run(*overrides)
    program, *arguments = shlex.split(str(refusal.value).rpartition("to your own:\n")[2])
    assert program == "nlpmt" and main(arguments) == 0


@pytest.mark.parametrize("change", ["max_epochs = 1", "pretrain_tasks = [mood, size, echo]"])
def test_the_refusals_command_goes_on_from_the_runs_scores(lab, change):
    parent = lab.run(settings := "pretrain_tasks = [mood, size], tasks.size.keep_heads = 0")
    follow_the_advice(lab, settings, change)
    found = first_validation(lab, "run-2")
    assert all(found[task] == parent["tasks"][task]["val"]["metrics"] for task in ("mood", "size"))
    assert ("echo gets a new head, since" in lab.log("run-2")) == ("echo" in change)
    assert any(row.label.startswith("jointly on") and "after mood + size" in row.label for row in rows_of(lab))


def rows_of(lab):
    return Study(lab.run_dir().parent).rows


def test_each_target_goes_on_from_its_own_model(lab):
    phases = "pretrain_tasks = echo, target_tasks = [mood, size], lora = 1"
    parent = lab.run(phases)
    follow_the_advice(lab, phases, "max_epochs = 1")
    for task in ("mood", "size"):
        assert first_validation(lab, "run-2", f"target-{task}") == {task: parent["tasks"][task]["val"]["metrics"]}
    assert any(row.label.startswith("after echo, then mood") for row in rows_of(lab))
    lab.run(
        f'load_pretrain_checkpoint = "{lab.run_dir()}", run_name = a, pretrain_tasks = size, keep_heads = 1, lora = 1'
    )
    assert first_validation(lab, "a") == {"size": parent["tasks"]["size"]["val"]["metrics"]}
    start = f'load_pretrain_checkpoint = "{lab.run_dir()}", lora = 1, keep_heads = 1'
    both = lab.run(start, AS_IT_STANDS, "run_name = b, target_tasks = [mood, size]")
    assert all(both["tasks"][task]["val"]["metrics"] == own["val"]["metrics"] for task, own in parent["tasks"].items())
    said = dry_run(load_config(lab.config, [start, "run_name = c, pretrain_tasks = [echo, mood]"]))
    assert f"Warning: mood gets a new head, and that of {lab.store(phase='target-mood').folder} is dropped" in said


def test_no_command_is_advised_that_would_fail_or_score_training_rows(lab):
    lab.run(settings := "target_tasks = [mood, size], max_steps = 1, tasks.mood.val = 0.2")
    changes = ["keep_heads = 1", "tasks.mood.val = 0.4", "target_tasks = [mood, size, echo]"]
    for change in (*changes, "pretrain_tasks = [mood, size], target_tasks = none"):
        with pytest.raises(nlpmt.UserError, match=r"start afresh\.$"):
            lab.run(settings, change)
    support.write_tsv(lab.data / "mood" / "train.tsv", ("text", "label"), support.sentences(30, "1train"))
    start = f'run_name = b, keep_heads = 1, load_target_train_checkpoint = "{lab.run_dir()}", tasks.mood.val = 0.4'
    assert "may have seen these validation rows" in dry_run(load_config(lab.config, [settings, start]))


@pytest.mark.parametrize(("tasks", "selected"), [("mood", 0), ("[mood, size]", 1)])
def test_the_start_is_selected_only_if_every_head_was_kept(lab, fine_tuned, tasks, selected):
    model = fine_tuned(SEQUENCES, ["pos", "neg"]).override
    results = lab.run(model, f"pretrain_tasks = {tasks}, keep_heads = 1, max_steps = 1")  # one step, at the rate 0
    assert results["phases"][0]["selected_step"] == selected and first_validation(lab, "run")
    assert ("never beat its start" in lab.log()) == (selected == 0)


def test_a_run_from_a_run(lab):
    parent = lab.run("pretrain_tasks = [mood, size]")
    start = f'load_pretrain_checkpoint = "{lab.run_dir()}"'

    lab.run(start, "run_name = dropped, pretrain_tasks = mood, max_steps = 1")
    assert "To go on from that one, set keep_heads = 1" in lab.log("dropped")
    assert "The heads for size in" in lab.log("dropped")

    turned = lab.run(start, AS_IT_STANDS, "run_name = turned, target_tasks = mood, tasks.mood.labels = [pos, neg]")
    assert turned["parent"] == str(lab.run_dir())
    assert turned["tasks"]["mood"]["val"]["metrics"] == pytest.approx(parent["tasks"]["mood"]["val"]["metrics"])

    # The head of a task that is not trained again reads the encoder that is.
    lab.run(start, AS_IT_STANDS, "run_name = forgets, pretrain_tasks = echo, target_tasks = size, select = last")
    old, new = lab.tensors(step=parent["phases"][0]["selected_step"]), lab.tensors("forgets")
    scored = lab.tensors("forgets", "target-size")
    support.assert_same_tensors(scored, {name: (new if name.startswith("encoder.") else old)[name] for name in scored})

    with pytest.raises(nlpmt.UserError, match="trained with label_scale"):
        lab.run(start, "run_name = other, pretrain_tasks = size, keep_heads = 1, label_scale = 3")


def test_kept_heads_resume_and_keep_their_bits_on_two_replicas(lab, fine_tuned):
    settings = (
        fine_tuned(SEQUENCES, ["pos", "neg"]).override,
        "pretrain_tasks = [mood, size], keep_heads = 1, shards = 2",
    )
    whole = lab.run(*settings, "run_name = whole, select = last")
    with support.stopped_at_step(3):
        lab.run(*settings, "select = last")
    with pytest.raises(nlpmt.UserError, match=r"start afresh\.$"):  # it has selected no checkpoint yet
        lab.run(*settings)
    resumed = lab.run(*settings, "select = last, strategy = dp, replicas = 2")
    assert resumed["scored_with"] == whole["scored_with"]
