import json
import math
from statistics import fmean, median

import pytest

from nlpmt.config import read_layers
from nlpmt.errors import RunError
from nlpmt.runs.entry import load_config
from nlpmt.sweep import search as search_module
from nlpmt.sweep.search import Search
from nlpmt.sweep.spec import read_spec, written
from nlpmt.training.progress import MainScore
from tests.report.folders import write_lines, write_run
from tests.support import read_lines


def search(block, loss):
    """The values of each trial, where `loss` stands for training."""
    spec = read_spec(read_layers([], [f"sweep.search {{ {block} }}"]).root)
    study, seen = Search({}, spec.space, spec.search, 250), []
    while trials := study.ask():
        for trial in trials:
            seen.append({".".join(path): written(value) for path, value in trial.point.items()})
            study.tell(trial, [{"task": MainScore("loss", loss(seen[-1]), False)}])
    return seen


def distance(values):
    return abs(math.log10(float(values["lr"])) + 2)


def test_the_search_homes_in_and_more_trials_extend_it():
    space = "lr { low = 1e-9, high = 1, log = 1 }"
    seen = search(f"trials = 50, {space}", distance)
    # Of uniform draws of the exponent, half lie further than 2.5 from the best.
    assert len(seen) == 50 and median(map(distance, seen[30:])) < 1.25
    assert search(f"trials = 18, {space}", distance) == seen[:18]
    assert search(f"trials = 4, seed = 1, {space}", distance) != seen[:4]


def test_values_keep_to_their_type_range_and_step():
    space = """sampler = random, trials = 40, rte.batch_size { low = 8, high = 24, step = 8 }, select = [best, last]
        dropout { low = 0, high = 0.3, step = 0.1 }, max_epochs { low = 1, high = 2 }
        warmup_ratio { low = 0.999, high = 0.9999 }"""
    seen = search(space, lambda _: 0)
    values = {key: {trial[key] for trial in seen} for key in seen[0]}
    assert values["rte.batch_size"] == {"8", "16", "24"} and values["select"] == {"best", "last"}
    assert values["dropout"] == {"0.0", "0.1", "0.2", "0.3"}
    assert len(values["max_epochs"]) > 20 and all(1 <= float(value) <= 2 for value in values["max_epochs"])
    assert len(values["warmup_ratio"]) > 20


def test_a_search_resumes_and_names_the_best_mean_over_seeds(sweep, capsys):
    block = "val_metric = loss, sweep { seeds = [1, 2], search { round_size = 1, lr { low = 1e-4, high = 0.1 } } }"
    first = sweep(block, "sweep.search.trials = 1")
    listed = sweep(block, "sweep.search.trials = 3", dry_run=True)
    assert [run.state for run in listed] == ["finished", "finished", "new", "new"]
    runs = sweep(block, "sweep.search.trials = 2")
    assert [run.name for run in runs] == [run.name for run in first + sweep.started] == [run.name for run in listed]
    files = [json.loads((run.config.run_dir / "results.json").read_text()) for run in runs]
    losses = [results["tasks"]["mood"]["val"]["metrics"]["loss"] for results in files]
    best = int(fmean(losses[2:]) < fmean(losses[:2]))
    rate = runs[2 * best].config.task_options["mood"].target_training.lr
    assert f"Best: trial {best}, with lr = {rate}" in capsys.readouterr().out.rpartition("Search")[2]


def test_a_search_whose_first_round_fails_ends(sweep):
    with pytest.raises(RunError, match="1 of 1 runs"):
        sweep("max_steps = 4, sweep.search { round_size = 1, lr { low = 1e30, high = 1e31 } }")


MIXED = "target_tasks = [mood, size], size.val_metric = mse"


def test_a_trial_is_scored_as_the_trainer_scores_a_checkpoint(sweep, capsys):
    joint = "pretrain_tasks = [mood, size], do_target_task_training = 0, dec_val_scale = 2"
    (run,) = sweep(MIXED, joint, "sweep.search { trials = 1, lr = [1e-3] }")
    mood, size = (run.results()["tasks"][task]["val"]["metrics"] for task in ("mood", "size"))
    expected = (mood["accuracy"] + 1 - size["mse"] / 2) / 2
    assert read_lines(run.config.run_dir / "metrics.jsonl")[-1]["macro_avg"] == pytest.approx(expected)
    assert f" {expected:.4f}\nBest: trial 0" in capsys.readouterr().out


@pytest.fixture
def made_up(sweep, monkeypatch):
    """A search whose runs only write their results. Accuracy wants a high rate, and the larger mse a low one."""

    def run(settings):
        config = load_config(settings)
        rate, data = config.task_options["mood"].target_training.lr, {"data": {}, "model": {"commit": None}}
        folder = write_run(
            config.run_dir.parent, config.run_name, {"mood": {"accuracy": rate}, "size": {"mse": 9 * rate}}
        )
        for name, more in (("results.json", {"files": [], **data}), ("run.json", {"settings": {}})):
            write_lines(folder / name, [json.loads((folder / name).read_text()) | more])

    def call(trials):
        block = f"sweep.search {{ trials = {trials}, round_size = 5, lr {{ low = 0.1, high = 0.9 }} }}"
        return [run.name for run in sweep(MIXED, "write_preds = none", block)]

    monkeypatch.setattr("nlpmt.run", run)
    return call


def test_a_search_of_the_first_release_opens_whole_and_keeps_its_scale(made_up, sweep, monkeypatch, capsys):
    def negated(scores, _):
        return {task: value if higher else -value for task, (_, value, higher) in scores.items()}

    def best():
        return capsys.readouterr().out.rpartition("Best: ")[2].splitlines()[0]

    with monkeypatch.context() as earlier:
        earlier.setattr(search_module, "comparable_values", negated)
        stored, chosen = made_up(12), best()
    assert made_up(12) == stored and not sweep.started and best() == chosen
    assert made_up(13)[:12] == stored and len(sweep.started) == 1
    assert "goes on with that" in capsys.readouterr().out and best_rate(chosen) < 0.3


def test_a_new_search_resumes_with_dec_val_scale(made_up, sweep, capsys):
    stored = made_up(11)
    assert made_up(12)[:11] == stored and len(sweep.started) == 1
    shown = capsys.readouterr().out
    assert "goes on with that" not in shown and best_rate(shown) > 0.7


def best_rate(shown):
    return float(shown.rpartition("with lr = ")[2].split()[0])
