"""The report reads what real runs write."""

import json
import shutil

import pytest

from nlpmt.report import bootstrap
from nlpmt.report.evidence import stats_from_lines
from nlpmt.report.predictions import read_predictions
from nlpmt.report.study import Study
from nlpmt.runs import example_stats
from tests import support
from tests.benchmarks.samples import write_samples
from tests.kinds.joint import TASKS, record
from tests.report.folders import report


def test_every_kinds_scores_are_recomputed_from_its_predictions(lab):
    rows = [record(*pair) for pair in support.sentences(24, "kinds")]
    (lab.data / "all.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    blocks = [f"tasks.a_{name} {{ {keys}, train = all.jsonl, val = all.jsonl }}" for name, keys in TASKS.items()]
    write_samples(lab.data)
    tasks = [*(f"a_{name}" for name in TASKS), "multirc", "record", "commitbank"]
    lab.run(*blocks, f"pretrain_tasks = [{', '.join(tasks)}], batch_size = 12, max_epochs = 1")
    study = Study(lab.run_dir())
    assert [row.label for row in study.rows] == ["jointly on 11 tasks"] and not study.notes()
    trials = [trial for group in study.all_groups for trial in group.trials]
    assert len(trials) == len(tasks)
    for trial in trials:
        kind, lines = trial.scored_with["kind"], read_predictions(trial)
        stored = {name: value for name, value in trial.metrics.items() if name != "loss"}
        for name, value in stored.items():
            kept = example_stats.load(trial.run.folder.path / "predictions" / f"{trial.task}_val.jsonl", name)
            rebuilt = stats_from_lines(kind, name, lines)
            assert kept.statistics[name].value() == pytest.approx(value)
            resampled = bootstrap.resample([stats.statistics[name] for stats in (kept, rebuilt)], 20)
            assert resampled[0] == pytest.approx(resampled[1], rel=1e-5)
            assert (kept.units, kept.labels) == (rebuilt.units, rebuilt.labels)
            assert [list(error) for error in rebuilt.errors] == kept.errors
    with_errors = {group.task for group, evidence in study.evidence.items() if evidence.errors}
    assert with_errors >= {"a_moods", "a_size", "a_pets", "a_words", "a_answers"}


def test_a_transfer_grid_after_a_move(lab):
    support.write_tsv(lab.data / "mood" / "val.tsv", ("text", "label"), support.sentences(30, "more"))
    scores = {}
    for seed in (1, 2):
        common = f"random_seed = {seed}, batch_size = 22"
        lab.run(common, f"run_name = echo{seed}, pretrain_tasks = echo")
        for name, start in (
            ("plain", ""),
            ("loaded", f'load_target_train_checkpoint = "{lab.run_dir(f"echo{seed}")}"'),
        ):
            results = lab.run(common, f"run_name = {name}{seed}, target_tasks = mood", start)
            scores[name, seed] = results["tasks"]["mood"]["val"]["metrics"]["accuracy"]
    lab.run(common, "run_name = own, pretrain_tasks = size, target_tasks = mood")
    scoring = f'do_target_task_training = 0, load_eval_checkpoint = "{lab.run_dir("loaded1")}"'
    lab.run("run_name = again, target_tasks = mood", scoring)
    moved = shutil.move(lab.run_dir().parent, lab.folder / "moved")

    study = Study(moved)
    assert [row.label for row in study.rows] == ["single task", "after echo", "after size", "pretraining only"]
    assert [(run.name, run.state) for run in study.left_out] == [("again", "repeat")] and not study.notes()
    line = report(moved)["after echo", "mood", "accuracy"]
    gain = sum(scores["loaded", seed] - scores["plain", seed] for seed in (1, 2)) / 2
    assert float(line["low"]) <= float(line["difference"]) == pytest.approx(gain)
    assert (moved / "report.html").read_text(encoding="utf-8").count("<svg") == 2
