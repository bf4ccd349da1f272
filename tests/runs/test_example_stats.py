import numpy as np
import pytest

from nlpmt.report.study import Study
from nlpmt.runs import example_stats
from tests.benchmarks.samples import write_samples


@pytest.fixture
def folder(lab):
    lab.run('target_tasks = mood, write_preds = "train,val", keep_all_checkpoints = 1, select = last')
    return lab.run_dir()


def test_a_damaged_file_counts_as_none_and_the_report_reads_the_predictions(folder):
    path, predictions = folder / "statistics/mood_val.npz", folder / "predictions/mood_val.jsonl"
    whole, expected = path.read_bytes(), example_stats.load(predictions, "accuracy").statistics["accuracy"].value()
    chance = np.random.default_rng(0)
    for place in chance.integers(len(whole), size=100):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            found = example_stats.load(predictions, "accuracy")
            assert found is None or found.statistics["accuracy"].value() == expected
    path.write_bytes(whole[:100])
    assert Study(folder).notes() == []


def test_they_do_not_vouch_for_edited_predictions(folder):
    path = folder / "predictions/mood_val.jsonl"
    path.write_text(path.read_text().replace('"label": "neg"', '"label": "pos"', 1))
    [note] = Study(folder).notes()
    assert "its predictions give accuracy" in note


def test_they_go_with_their_predictions(folder, lab):
    assert sorted(path.name for path in (folder / "statistics").iterdir()) == ["mood_train.npz", "mood_val.npz"]
    earlier = f'do_target_task_training = 0, load_eval_checkpoint = "{folder}/checkpoints/target-mood/step-00000006"'
    lab.run("target_tasks = mood, select = last", earlier)
    assert [path.name for path in (folder / "statistics").iterdir()] == ["mood_val.npz"]


def test_metrics_that_a_prediction_file_cannot_give_are_checked_too(lab):
    write_samples(lab.data)
    lab.run("pretrain_tasks = [mnli, mnli-two], max_epochs = 1")
    notes = Study(lab.run_dir(), metrics={"mnli": "accuracy_mismatched", "mnli-two": "accuracy"}).notes()
    overlap = "the training data holds the input of 14 of the 14 val examples, so the score may be too good."
    assert notes == [f"mnli: {overlap}", f"mnli-two: {overlap}"]
