import pytest
import torch
from safetensors.torch import save_file

import nlpmt
from nlpmt import UserError
from tests import support

START = "validate_at_start = 1, keep_all_checkpoints = 1"
SCORE_ONLY = "do_pretrain = 0, do_target_task_training = 0"


def part(tensors, prefix):
    return {name: tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def test_each_target_starts_from_the_selected_checkpoint_and_sees_no_other(lab):
    results = lab.run("pretrain_tasks = mood, target_tasks = [size, echo], max_epochs = 3", START)
    assert [phase["name"] for phase in results["phases"]] == ["pretrain", "target-echo", "target-size"]
    selected = lab.tensors(step=results["phases"][0]["selected_step"])
    for target in ("echo", "size"):
        support.assert_same_tensors(
            part(lab.tensors(phase=f"target-{target}", step=0), "encoder"), part(selected, "encoder")
        )
    for phase in results["phases"][1:]:
        [task] = phase["tasks"]
        assert results["tasks"][task]["val"]["metrics"] == phase["selected_metrics"][task]


@pytest.mark.parametrize(
    "name", ["first", "first/model_*.best.th", "fir*/model_*.best.th", "first/checkpoints/pretrain/step-00000012"]
)
def test_transfer_in_two_runs_equals_transfer_in_one(name, lab):
    lab.run("pretrain_tasks = mood, target_tasks = echo, select = last")
    lab.run("pretrain_tasks = mood, select = last, run_name = first")
    parent = f"load_target_train_checkpoint = {lab.run_dir().parent}/{name}"
    results = lab.run("target_tasks = echo, select = last, run_name = second", parent)
    support.assert_same_tensors(lab.tensors("second", "target-echo"), lab.tensors("run", "target-echo"))
    assert results["parent"] == str(lab.run_dir("first"))


def test_a_head_is_reused_only_from_the_same_runs_pretraining(lab):
    lab.run(
        "pretrain_tasks = mood, target_tasks = mood, allow_reuse_of_pretraining_parameters = 1, select = last", START
    )
    support.assert_same_tensors(lab.tensors(phase="target-mood", step=0), lab.tensors())
    lab.run(f'target_tasks = mood, run_name = other, load_target_train_checkpoint = "{lab.run_dir()}"', START)
    start = lab.tensors("other", "target-mood", step=0)
    support.assert_same_tensors(part(start, "heads"), part(lab.tensors(step=0), "heads"))


def test_a_task_block_applies_in_target_training_only(lab):
    results = lab.run(
        "pretrain_tasks = mood, target_tasks = echo, mood.max_epochs = 5, echo { max_epochs = 3, batch_size = 7 }"
    )
    assert [phase["steps"] for phase in results["phases"]] == [2 * 6, 3 * 2]
    assert "mood.max_epochs" in lab.log()


def test_a_finished_model_is_scored_from_its_params_without_training_data(lab):
    expected = lab.run("target_tasks = mood")["tasks"]["mood"]["val"]["metrics"]
    (lab.data / "mood/train.tsv").unlink()
    checkpoint = f"load_eval_checkpoint = {lab.run_dir()}/mood/model_*.best.th"
    for name in ("run_name = again", ""):
        results = nlpmt.run(["defaults.conf", lab.run_dir() / "params.conf"], [SCORE_ONLY, checkpoint, name])
        assert results["tasks"]["mood"]["val"]["metrics"] == expected
    assert lab.predictions("mood", "again") == lab.predictions("mood")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("pool_type = mean", "pool_type = auto"),
        ("tasks.mood.labels = [pos, neg]", "labels = "),
        ("target_tasks = echo", "no head for echo"),
        ('input_module = "{roberta}"', "vocabulary"),
        ('input_module = "{albert}"', "word_embeddings.weight has the shape"),
    ],
)
def test_a_checkpoint_that_means_something_else_is_refused(change, message, lab, tiny_model):
    lab.run("target_tasks = mood, max_steps = 1")
    change = change.format(roberta=tiny_model("roberta"), albert=tiny_model("albert"))
    with pytest.raises(UserError, match=message):
        lab.run(f'target_tasks = mood, run_name = b, load_eval_checkpoint = "{lab.run_dir()}"', SCORE_ONLY, change)


def test_a_regression_head_is_not_read_on_another_scale(lab):
    lab.run("target_tasks = size, max_steps = 1, label_scale = 10")
    with pytest.raises(UserError, match="trained with label_scale = 10"):
        lab.run(f'target_tasks = size, run_name = b, load_eval_checkpoint = "{lab.run_dir()}"', SCORE_ONLY)


def test_a_checkpoint_without_a_tensor_is_an_error_that_names_it(lab):
    lab.run("pretrain_tasks = mood, max_steps = 1")
    tensors = {name: tensor.clone() for name, tensor in lab.tensors().items()}
    del tensors["encoder.model.encoder.layer.1.output.dense.bias"]
    save_file(tensors, lab.store().at(1).folder / "model.safetensors")
    with pytest.raises(UserError, match=r"lacks the tensor encoder\.model\.encoder\.layer\.1\.output\.dense\.bias"):
        lab.run(f'target_tasks = echo, run_name = b, load_target_train_checkpoint = "{lab.run_dir()}"')


@pytest.mark.parametrize(("value", "message"), [("nowhere", "matches no folder"), ("*", "matches 2 folders")])
def test_a_checkpoint_name_must_match_one_folder(value, message, lab):
    for name in "ab":
        lab.run_dir(name).mkdir(parents=True)
    with pytest.raises(UserError, match=message):
        nlpmt.run(
            lab.config, f'target_tasks = echo, exp_name = x, load_target_train_checkpoint = "{lab.run_dir(value)}"'
        )


def test_a_head_that_nothing_trains_is_refused_before_any_work(lab):
    with pytest.raises(UserError, match="no phase trains the head of echo"):
        lab.run("pretrain_tasks = mood, target_tasks = echo, do_target_task_training = 0")
    assert not (lab.run_dir() / "checkpoints").exists()


def test_phases_can_be_switched_on_later_but_not_put_underneath(lab):
    both = "pretrain_tasks = mood, target_tasks = echo"
    lab.run(both, "run_name = whole")
    lab.run(both, "do_target_task_training = 0, do_full_eval = 0")
    lab.run(both)
    assert lab.predictions("echo") == lab.predictions("echo", "whole")
    lab.run(both, "do_pretrain = 0, run_name = late")
    with pytest.raises(UserError, match="was trained without pretraining"):
        lab.run(both, "run_name = late")
    assert (lab.run_dir("late") / "results.json").exists()


def test_a_borrower_is_scored_with_the_lenders_head_and_is_not_trained(lab):
    results = lab.run("target_tasks = [mood, echo], echo.use_classifier = mood, tasks.echo.val = mood/val.tsv")
    assert [phase["name"] for phase in results["phases"]] == ["target-mood"]
    assert lab.predictions("echo") == lab.predictions("mood")
    with pytest.raises(UserError, match="regression"):
        lab.run("target_tasks = [mood, size], size.use_classifier = mood, run_name = b")


def test_each_target_learns_its_own_mix_of_a_frozen_encoder(lab):
    frozen = "transfer_paradigm = frozen, allow_untrained_encoder_parameters = 1, transformers_output_mode = mix"
    scored = lab.run("target_tasks = [mood, size], select = last", frozen)["scored_with"]
    weights = [torch.tensor(scored[task]["layer_weights"]) for task in ("mood", "size")]
    assert all(len(w) == 3 and w.sum() == pytest.approx(1) for w in weights) and not torch.equal(*weights)


@pytest.mark.parametrize("devices", ["strategy = single", "strategy = dp, replicas = 2", "strategy = dp, replicas = 3"])
def test_predictions_keep_input_order_and_ids(devices, lab):
    ids = ["10", "2", "007", "b", "a", "1", "01", "-3", "9.0", "x y", "0"]
    rows = [(name, text, label) for name, (text, label) in zip(ids, support.sentences(11, 5), strict=True)]
    for split in ("train", "val"):
        support.write_tsv(lab.data / f"mood/{split}.tsv", ("key", "text", "label"), rows)
    support.write_tsv(lab.data / "mood/test.tsv", ("key", "text"), [row[:2] for row in rows[:5]])
    results = lab.run(
        'pretrain_tasks = mood, tasks.mood { id = key, test = mood/test.tsv }, write_preds = "val,test"', devices
    )
    lines, unlabelled = lab.predictions("mood"), lab.predictions("mood", split="test")
    assert [(line["idx"], line["text"], line["label"]) for line in lines] == rows
    assert all(line["prediction"] == max(line["probabilities"], key=line["probabilities"].get) for line in lines)
    assert [(line["idx"], line["label"]) for line in unlabelled] == [(name, None) for name in ids[:5]]
    accuracy = sum(line["prediction"] == line["label"] for line in lines) / 11
    assert (
        results["tasks"]["mood"].keys() == {"val"}
        and results["tasks"]["mood"]["val"]["metrics"]["accuracy"] == accuracy
    )


def test_val_metric_picks_the_checkpoint(lab):
    results = lab.run("pretrain_tasks = size, size.val_metric = mse, max_epochs = 4")
    values = [
        line["tasks"]["size"]["val"]["metrics"]["mse"] for line in support.read_lines(lab.run_dir() / "metrics.jsonl")
    ]
    assert results["tasks"]["size"]["val"]["metrics"]["mse"] == min(values)
    with pytest.raises(UserError, match="Did you mean 'pearsonr'"):
        lab.run("pretrain_tasks = size, size.val_metric = pearson, run_name = b")
