import os
import shutil
import sys
from contextlib import contextmanager

import datasets
import pandas as pd
import pytest

import nlpmt
from nlpmt.runs import worker
from nlpmt.runs.entry import load_config
from nlpmt.tasks import TASKS
from tests import support


@pytest.fixture
def frames(lab):
    """Those of the task `mood`, with an index that is not the position."""
    read = {split: pd.read_csv(lab.data / "mood" / f"{split}.tsv", sep="\t") for split in ("train", "val")}
    return {split: frame.set_axis(range(100, 100 - len(frame), -1)) for split, frame in read.items()}


def run(lab, data, **settings):
    return nlpmt.run(lab.config, {"target_tasks": ["mood"], "tasks": {"mood": data}, **settings})


def weights(results):
    return results["scored_with"]["mood"]["weights_sha256"]


@contextmanager
def output_to_a_closed_pipe():
    """For the processes that are started in the block."""
    reader, writer = os.pipe()
    os.close(reader)
    before = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        for descriptor in before:
            os.dup2(writer, descriptor)
        yield
    finally:
        for descriptor, earlier in before.items():
            os.dup2(earlier, descriptor)
        for descriptor in (writer, *before.values()):
            os.close(descriptor)


def test_frames_give_the_run_that_files_give_across_a_stop_and_from_params_conf(lab, frames):
    expected = lab.run("target_tasks = mood, run_name = files")
    with support.stopped_at_step(3):
        run(lab, frames)
    resumed = run(lab, {"train": frames["train"].to_dict("records"), "val": frames["val"].reset_index(drop=True)})
    assert "Resuming target-mood at step 3." in lab.log()
    assert weights(resumed) == weights(expected)
    assert lab.predictions("mood") == lab.predictions("mood", "files")

    for folder in (lab.folder / "runs" / ".cache", lab.data):
        shutil.rmtree(folder)
    assert weights(nlpmt.run(lab.run_dir() / "params.conf", {"run_name": "again"})) == weights(expected)

    with pytest.raises(nlpmt.UserError, match='mood train examples: was "22 with hash'):
        run(lab, frames | {"train": frames["train"].replace({"label": {"pos": "neg", "neg": "pos"}})})
    shutil.rmtree(lab.run_dir("tables"))
    trained = nlpmt.load(lab.run_dir(), {"cuda": -1, "tasks.mood": {"text": "a, b"}})
    lines = trained.predict("mood", frames["val"].rename(columns={"text": "a, b"}))
    support.assert_same_predictions(lines, lab.predictions("mood"))


def test_the_default_name_follows_the_content_and_only_data_in_use_is_stored(lab, frames):
    def name(*trains):
        layers = [{"tasks.mood.train": train} for train in trains]
        return load_config(lab.config, ["target_tasks = mood, run_name = null", *layers]).run_name

    frame = frames["train"]
    with pytest.raises(nlpmt.UserError, match="unknown key"):
        load_config(lab.config, {"tasks.mood.train": frame, "rate": 1})
    assert not (lab.folder / "runs").exists()
    assert name(frame) == name(frame.copy()) == name(frame[:5], frame) != name(frame[1:])
    assert len(list(lab.run_dir("tables").glob("*.parquet"))) == 2


def test_a_bad_row_is_named_by_its_position(lab, frames):
    frames["train"].iloc[6, frames["train"].columns.get_loc("label")] = None
    with pytest.raises(nlpmt.UserError, match=r"mood-train-\w+\.parquet:iloc\[6\]: the label is missing"):
        run(lab, frames)
    results = run(lab, frames | {"missing_labels": [""]}, max_steps=1)
    assert results["data"]["mood"]["splits"]["train"]["examples"] == 21


def test_tasks_that_share_a_frame_withhold_each_others_rows_and_read_its_lists(lab, frames):
    frame = frames["train"].assign(words=frames["train"].text.str.split())
    frame["tags"] = [["B-MOOD" if word in support.GOOD else "O" for word in words] for words in frame.words]
    frame["labels"] = [set(words) & {"the", "a", "good"} for words in frame.words]
    tasks = {
        "tagged": {"kind": "tagging", "train": frame, "val": 0.2},
        "sets": {"kind": "multilabel", "train": frame.to_dict("records"), "val": frame},
    }
    results = nlpmt.run(lab.config, {"tasks": tasks, "pretrain_tasks": list(tasks), "max_steps": 1})
    held_out = lab.predictions("tagged")
    assert [line["label"] for line in held_out] == [frame.tags.iloc[line["idx"]] for line in held_out]
    assert [set(line["label"]) for line in lab.predictions("sets")] == list(frame.labels)
    assert results["data"]["sets"]["splits"]["train"]["withheld"] == len(held_out) > 0


def test_a_datasets_class_names_hold_in_training_and_in_prediction(lab, frames):
    """Class 1 is named "2", and class 0 "1", so a number that passed for a name would be a wrong label."""
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["1", "2", "0"]))
    rows = [{"text": text, "label": int(mood == "pos")} for text, mood in support.sentences(12, 0)]
    data = datasets.Dataset.from_list(rows, features)
    results = run(lab, {"train": data, "val": (val := data.select([5, 2, 7]))}, max_steps=1)
    lines, trained = lab.predictions("mood"), nlpmt.load(lab.run_dir())
    assert [line["label"] for line in lines] == ["2", "1", "2"]
    assert list(lines[0]["probabilities"]) == ["1", "2", "0"]
    support.assert_same_predictions(trained.predict("mood", val), lines)
    assert trained.evaluate("mood", val)["metrics"] == pytest.approx(results["tasks"]["mood"]["val"]["metrics"])


def test_ddp_trains_on_frames_and_outlives_a_closed_pipe(lab, frames):
    chatty = lab.plugin("import sys\nprint('out', flush=True)\nprint('err', file=sys.stderr)")
    settings = {"target_tasks": "mood", "tasks.mood": frames, "shards": 2, "max_epochs": 1}
    expected = nlpmt.run([settings, lab.config, settings], "run_name = single")
    with output_to_a_closed_pipe():
        found = nlpmt.run([settings, lab.config, settings], [chatty, {"strategy": "ddp", "replicas": 2}])
    assert (found["setup"]["replicas"], weights(found)) == (2, weights(expected))
    assert "Nothing more can be printed" not in lab.log("single") and lab.log().endswith("Done!\n")


def test_a_worker_explains_a_task_that_only_the_caller_has_registered(lab):
    with pytest.raises(nlpmt.UserError, match=r"notebook .* list it in plugins.* unknown task 'from_a_cell'"):
        worker.work([str(lab.config)], ["target_tasks = from_a_cell"])


def test_a_run_leaves_the_standard_streams_as_they_were(lab):
    before = sys.stdout, sys.stderr
    with pytest.raises(nlpmt.UserError, match="Set another local_log_path"):
        lab.run(f'target_tasks = mood, local_log_path = "{lab.config}/log"')
    assert (sys.stdout, sys.stderr) == before


def test_a_null_in_one_of_the_usual_columns_is_a_bad_row_and_no_missing_column(lab, frames):
    frame = frames["train"].rename(columns={"text": "sentence"})
    frame.iloc[3, frame.columns.get_loc("sentence")] = None
    with pytest.raises(nlpmt.UserError, match=r"iloc\[3\]: column 'sentence' is null"):
        run(lab, {"train": frame, "val": 0.2, "text": None})


def test_a_cell_that_registers_a_task_may_be_run_again(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    monkeypatch.setitem(TASKS, "from_a_cell", type("Old", (nlpmt.Task,), {"__module__": "__main__"}))
    new = nlpmt.register_task("from_a_cell")(type("New", (nlpmt.Task,), {"__module__": "__main__"}))
    assert TASKS["from_a_cell"] is new
