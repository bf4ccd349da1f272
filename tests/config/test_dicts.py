import enum
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlpmt.errors import ConfigError
from nlpmt.runs.entry import load_config

TASK = {"kind": "classification", "train": "a.csv", "val": 0.2}


def declared(**keys):
    return load_config({"tasks": {"t": TASK | keys}, "target_tasks": "t"}).declarations["t"]


def test_a_dict_means_what_the_same_text_does():
    text = """
        target_tasks = [rte, t], lr = 0.5, batch_size = 8, max_epochs = none, max_steps = 7, project_dir = "/out/a b"
        lora { rank = 4 }, rte.lr = 1e-5, cuda = -1, keep_all_checkpoints = 1, write_preds = 0
        tasks.t { kind = classification, train = a.csv, val = 0.25, text = 1, labels = [x, y] }
    """
    settings = {
        "target_tasks": np.array(["rte", "t"]),
        "lr": np.float32(0.5),
        "batch_size": np.int64(8),
        "max_epochs": None,
        "max_steps": 7,
        "project_dir": Path("/out/a b"),
        "lora": {"rank": 4},
        "rte.lr": 1e-5,
        "cuda": -1,
        "keep_all_checkpoints": np.True_,
        "write_preds": False,
        "tasks": {"t": {"kind": "classification", "train": Path("a.csv")}, "t.val": np.float32(0.25)},
        "tasks.t": {"text": 1, "labels": pd.Series(["x", "y", "x"]).unique()},
    }
    assert load_config(settings) == load_config(overrides=settings) == load_config(overrides=text)


@pytest.mark.parametrize("word", ["007", "none", "null", "a,b", "${x}", "1.50", " a ", 'a "b" \\= #c // d\r\n', "é😀"])
def test_a_string_stays_as_it_is(word):
    found = declared(labels=[word, "other"], text=word, label=word + "2", positive_label=word)
    assert (found.labels, found.text, found.label, found.positive_label) == ((word, "other"), word, word + "2", word)


@settings(max_examples=20, deadline=None)
@given(st.lists(st.text(st.sampled_from('"\\${}[],=#/ \t\n.:+a0u'), min_size=1), min_size=1, max_size=8, unique=True))
def test_labels_are_kept_as_values_and_as_keys(labels):
    weights = {label: at + 1.0 for at, label in enumerate(labels)}
    config = load_config({"tasks.t": TASK | {"labels": labels, "class_weights": weights}, "target_tasks": "t"})
    assert config.declarations["t"].labels == tuple(labels)
    assert config.task_options["t"].head.class_weights == weights


def test_labels_may_be_of_the_types_that_a_frame_holds():
    Mood = enum.Enum("Mood", {"UP": "up", "DOWN": "down"}, type=str)
    assert declared(labels=list(Mood)).labels == ("up", "down")
    assert declared(labels=[False, True], positive_label=True).labels == ("false", "true")
    assert declared(labels=range(2)).labels == ("0", "1")
    assert declared(labels={"b", "c", "a"}).labels == ("a", "b", "c")
    assert declared(missing_labels=[None, -1]).missing_labels == ("", "-1")


def test_a_name_with_a_dot_goes_in_quotes():
    assert list(load_config({"tasks": {'"v1.2"': TASK}, "target_tasks": ["v1.2"]}).declarations) == ["v1.2"]


def test_later_files_dicts_and_texts_win(tmp_path):
    file = tmp_path / "study.conf"
    file.write_text("target_tasks = rte, lr = 0.1, max_steps = 5, batch_size = 2, warmup_ratio = ${lr}")
    config = load_config([{"lr": 0.2, "patience": 4}, file, {"max_steps": 6}], ["lr = 0.3", {"batch_size": None}])
    options = config.pretraining
    assert (options.lr, options.patience, options.max_steps, options.warmup_ratio) == (0.3, 4, 6, 0.3)
    assert (config.exp_name, config.task_defaults.batch_size) == ("study", 32)
    assert load_config([{"lr": 0.2}, file]).pretraining.lr == 0.1


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ({"learning_rate": 1}, None, "^the config, at learning_rate: unknown key"),
        ({}, {"rte": {"lr": -1}}, r"^the overrides, at rte\.lr: rte\.lr must be a number"),
        ({"lr": float("nan")}, None, "at lr: lr must be a number"),
        ({"batch_size": True}, None, "at batch_size: batch_size must be a whole number"),
        ({"tasks": {"t": TASK | {"txt": "a"}}}, None, r"at tasks\.t\.txt: unknown key 'txt'"),
        ({"lr": 1}, "\nlr = x", "^the overrides, line 2"),
        ({"lora": {"rank": object()}}, None, r"lora\.rank cannot hold a value of the type object"),
        ({"t": {"train": pd.DataFrame({"a": [1]})}}, None, r"t\.train cannot hold a value of the type DataFrame"),
        (pd.DataFrame({"a": [1]}), None, "config_files takes .* not the type DataFrame"),
        ({}, [("lr", 1)], "overrides takes .* not the type tuple"),
    ],
)
def test_an_error_names_the_key(config, overrides, message):
    with pytest.raises(ConfigError, match=message):
        load_config(config, overrides)
