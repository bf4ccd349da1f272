"""A later command in the same run folder loses nothing, and passes nothing stale off as its own."""

import json

import pytest

from nlpmt import RunError, UserError
from nlpmt.runs.entry import load_config

RUN = "pretrain_tasks = mood, target_tasks = echo, max_epochs = 1, val_interval = 2, target_train_val_interval = 1"
SCORE_ONLY = "do_pretrain = 0, do_target_task_training = 0"
PLUGIN = """
from nlpmt import ClassificationTask, Example, register_task

@register_task("own")
class Own(ClassificationTask):
    labels = ("a", "b")

    def examples(self, split):
        return [Example(text="good", label="a"), Example(text="bad", label="b")]

    def get_metrics(self, reset=False):
        return super().get_metrics(reset) | {"version": 1}
"""


@pytest.mark.parametrize("later", [SCORE_ONLY, "keep_all_checkpoints = 0"])
def test_kept_checkpoints_outlast_later_commands(later, lab):
    lab.run(RUN, "keep_all_checkpoints = 1")
    lab.run(RUN, later, "delete_checkpoints_when_done = 1")
    assert (lab.store().steps(), lab.store(phase="target-echo").steps()) == ([2, 4, 6], [1, 2, 3, 4])


def test_a_run_in_stages_deletes_its_checkpoints_after_the_last(lab):
    whole = lab.run(RUN, "run_name = whole")
    delete = "delete_checkpoints_when_done = 1"
    lab.run(RUN, delete, "do_target_task_training = 0, do_full_eval = 0")
    lab.run(RUN, delete, "do_pretrain = 0, do_full_eval = 0")
    staged = lab.run(RUN, delete, SCORE_ONLY)
    assert staged["tasks"]["echo"]["val"]["metrics"] == whole["tasks"]["echo"]["val"]["metrics"]
    assert not (lab.run_dir() / "checkpoints").exists()


def test_scoring_again_leaves_a_params_file_that_trains(lab):
    lab.run(RUN)
    params = lab.run_dir() / "params.conf"
    trained = params.read_text()
    for own in ("", f'load_eval_checkpoint = "{lab.run_dir()}/echo/model_*.best.th"'):
        lab.run(RUN, SCORE_ONLY, own)
        assert params.read_text() == trained
    lab.run(RUN, SCORE_ONLY, f'load_eval_checkpoint = "{lab.store(phase="target-echo").folder}"', "write_preds = 0")
    config = load_config(params)
    assert config.do_pretrain and config.do_target_task_training and not config.write_preds


def test_a_command_that_scores_less_keeps_the_earlier_scores(lab):
    first = lab.run(RUN, 'write_preds = "train,val"')
    for fewer in ("do_full_eval = 0", "write_preds = 0"):
        again = lab.run(RUN, fewer)
        assert again["tasks"]["echo"]["train"] == first["tasks"]["echo"]["train"]
        assert again["tasks"]["echo"]["val"]["metrics"] == first["tasks"]["echo"]["val"]["metrics"]
        assert sorted(again["files"]) == sorted(first["files"])


def test_scoring_another_checkpoint_leaves_no_file_of_the_first(lab):
    lab.run(RUN, 'write_preds = "train,val", keep_all_checkpoints = 1, select = last')
    earlier = lab.store(phase="target-echo").at(1).folder
    results = lab.run(RUN, f'select = last, load_eval_checkpoint = "{earlier}"')
    assert list(results["tasks"]["echo"]) == ["val"]
    assert [path.name for path in (lab.run_dir() / "predictions").iterdir()] == ["echo_val.jsonl"]


def test_edited_plugin_code_is_not_credited_with_the_old_weights(lab):
    lab.run("pretrain_tasks = own", lab.plugin(PLUGIN))
    lab.run("pretrain_tasks = own", lab.plugin(f"# A remark changes nothing.\n{PLUGIN}"))
    edited = lab.plugin(PLUGIN.replace('"version": 1', '"version": 2'))
    with pytest.raises(UserError, match="the code of own: was"):
        lab.run("pretrain_tasks = own", edited)
    assert lab.run("pretrain_tasks = own", edited, SCORE_ONLY)["tasks"]["own"]["val"]["metrics"]["version"] == 2


def test_metrics_that_ignore_reset_are_an_error(lab):
    counting = PLUGIN.replace("super().get_metrics(reset)", "super().get_metrics(False)")
    with pytest.raises(RunError, match="must forget"):
        lab.run("pretrain_tasks = own", lab.plugin(counting.replace("1}", 'len(self._tally["gold"])}')))


def test_a_run_stored_before_a_key_existed_had_its_default(lab):
    lab.run(RUN)
    path = lab.run_dir() / "run.json"
    record = json.loads(path.read_text())
    record["settings"] = {key: value for key, value in record["settings"].items() if "adam_epsilon" not in key}
    path.write_text(json.dumps(record))
    with pytest.raises(UserError, match="adam_epsilon: was none, now 1e-06"):
        lab.run(RUN, "adam_epsilon = 1e-6")
    assert lab.run(RUN)["tasks"]["echo"]["val"]["n"] == 7


def test_an_unnamed_run_on_another_file_gets_another_folder(lab):
    changes = ("", "tasks.echo.train = mood/train.tsv", "tasks.echo.test = mood/val.tsv")
    same, other, with_test = (load_config(lab.config, [RUN, "run_name = null", text]).run_name for text in changes)
    assert other != same == with_test


def test_a_named_run_follows_its_renamed_file(lab):
    first = lab.run(RUN)
    (lab.data / "echo/train.tsv").rename(lab.data / "renamed.tsv")
    assert lab.run(RUN, "tasks.echo.train = renamed.tsv")["phases"] == first["phases"]


def test_running_out_of_memory_in_a_validation_loses_no_step(lab, monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    with monkeypatch.context() as patched, pytest.raises(MemoryError):
        patched.setattr("nlpmt.training.trainer.evaluate_together", exhausted)
        lab.run(RUN)
    assert lab.store().steps() == [2]


def test_settings_that_come_to_nothing_are_named_in_the_log(lab):
    lab.run(RUN, "max_length = 600, ddp_port = 29999, write_strict_glue_format = 1, echo.head_warmup_steps = 4")
    for text in ("max_length is 512", "ddp_port has no", "no leaderboard takes", "never moves in target-echo"):
        assert text in lab.log()
