"""Joint training against single tasks: the pairing, the mean relative gain, the map of pairs and the balancers."""

import re

import numpy as np
import pytest
from scipy import stats

from nlpmt.report import bootstrap, gain_tables, mean_gain
from nlpmt.report.comparisons import Side
from nlpmt.report.study import Study
from tests.report import simulation
from tests.report.folders import EFFECTS, answers, read_csv, report, write_grid, write_mixes, write_run

SCORE = {"accuracy": 0.5}


@pytest.fixture(scope="module")
def mixes(tmp_path_factory):
    return write_mixes(tmp_path_factory.mktemp("mixes"))


def baselines(root):
    """For each joint run and task, the run that it is compared with."""
    pairs = Study(root).joint.values()
    return {(c.group.trials[0].run.name, c.group.task): c.baseline and c.baseline.trials[0].run.name for c in pairs}


def write_both(root, joint, alone, seeds=(1, 2, 3), **about):
    """Each of the two takes a seed, and gives each task's lines."""
    for seed in seeds:
        write_run(root, f"joint{seed}", joint(seed), seed, joint=True, **about)
        for task, lines in alone(seed).items():
            write_run(root, f"{task}{seed}", {task: lines}, seed, joint=True, **about)


def test_joint_runs_are_compared_without_being_asked(mixes, capsys):
    lines = report(mixes)
    assert list(dict.fromkeys(label for label, _, _ in lines)) == [
        *("single task", "jointly on a + b", "jointly on a + c", "jointly on b + c"),
        *("jointly on all 3 tasks", "jointly on all 3 tasks, balancer=pcgrad"),
    ]
    line = lines["jointly on a + b", "b", "accuracy"]
    assert (line["baseline"], float(line["difference"]), line["verdict"]) == (
        "single task",
        pytest.approx(-0.25),
        "worse",
    )
    means = {line["setting"]: float(line["delta_m"]) for line in read_csv(mixes / "report-gains.csv")}
    assert means["jointly on a + b"] == pytest.approx((20 / 50 - 25 / 80) / 2)
    assert means["jointly on all 3 tasks, balancer=pcgrad"] == pytest.approx((30 / 50 - 15 / 80 + 20 / 60) / 3)
    assert re.search(r"balancer=pcgrad +3 +\+24\.9 +\[\+\d+\.\d, \+\d+\.\d\] +better", capsys.readouterr().out)
    markdown, latex = ((mixes / name).read_text(encoding="utf-8") for name in ("report.md", "report.tex"))
    assert "single-task training: 3 better, 2 not clearly different." in markdown and "## Notes" not in markdown
    assert "| with a |  | **-25.0** | +0.0 |\n| with b | **+20.0** |  | **+10.0** |" in markdown
    assert r"with a &  & $\mathbf{-25.0}$ & $+0.0$ \\" in latex and latex.isascii()


def test_the_map_of_pairs_has_each_tasks_gain_from_each_partner(mixes):
    rows = gain_tables.pairs(Study(mixes)).rows
    found = {(task, label.removeprefix("with ")): 100 * each.gain for label, own in rows for task, each in own.items()}
    assert found == pytest.approx(EFFECTS)


def test_pairs_that_were_run_in_several_settings_get_a_row_for_each(tmp_path):
    for rate in (0.1, 0.2):
        for tasks in ("a", "b", "c", "ab", "ac"):
            write_run(tmp_path, f"{tasks}{rate}", dict.fromkeys(tasks, SCORE), joint=True, settings={"lr": rate})
    rows = {label: "".join(own) for label, own in gain_tables.pairs(Study(tmp_path)).rows}
    assert rows == {
        f"with {other}, lr={lr}": own for other, own in zip("abc", ("bc", "a", "a"), strict=True) for lr in (0.1, 0.2)
    }


def test_another_baseline_has_its_own_mean_and_former_labels_still_name_rows(mixes):
    study = Study(mixes, "jointly on a + b + c, balancer=none, tasks_per_step=1")
    assert study.means[-1].value == pytest.approx((10 / 70 + 10 / 55 + 10 / 70) / 3)
    assert study.joint_means[-1].baseline == "single task"
    assert {found.baseline.label for found in Study(mixes, "pretraining only").comparisons.values()} == {"single task"}


def test_a_transfer_grid_has_a_mean_for_each_intermediate_task(tmp_path):
    means = {mean.row.label: mean.value for mean in Study(write_grid(tmp_path)).means}
    assert means == pytest.approx({"after mnli": 10 / 62, "after qqp": -25 / 62})


def test_the_baseline_has_the_same_settings_but_for_those_that_mix_tasks(tmp_path):
    mixing = {"weighting_method": "inverse", "balancer": "famo", "tasks_per_step": 2, "a.loss_weight": 0.1}
    for rate in (1, 2):
        write_run(tmp_path, f"joint{rate}", {"a": SCORE, "b": SCORE}, joint=True, settings={"lr": rate} | mixing)
        write_run(tmp_path, f"target{rate}", {"a": SCORE, "b": SCORE}, settings={"a.lr": rate, "b.lr": rate})
    write_run(tmp_path, "pretrained", {"a": SCORE}, joint=True, settings={"lr": 2})
    expected = {("joint1", "a"): "target1", ("joint1", "b"): "target1", ("joint2", "a"): "pretrained"}
    assert baselines(tmp_path) == expected | {("joint2", "b"): "target2"}
    study = Study(tmp_path)
    assert "single task (pretraining), lr=2" in [row.label for row in study.rows]
    assert not [note for note in study.notes() if "differs" in note]


@pytest.mark.parametrize(
    "other", [{"input_module": "large"}, {"a.max_length": 64}, {"a.target_train_data_fraction": 0.5}]
)
def test_another_model_or_other_data_is_no_baseline(tmp_path, other):
    write_run(tmp_path, "joint", {"a": SCORE, "b": SCORE}, joint=True, settings={"a.pretrain_data_fraction": 1})
    write_run(tmp_path, "alone", {"a": SCORE}, settings=other)
    assert baselines(tmp_path) == {("joint", "a"): None, ("joint", "b"): None}


def test_another_recipe_is_a_baseline_if_it_is_the_nearest_and_a_note_says_so(tmp_path):
    write_run(tmp_path, "joint", {"a": SCORE, "b": SCORE, "c": SCORE}, joint=True, steps=10)
    write_run(tmp_path, "alone", {"a": SCORE, "b": SCORE, "c": SCORE})
    write_run(tmp_path, "as near", {"c": SCORE}, settings={"c.lr": 1})
    assert baselines(tmp_path) == {("joint", "a"): "alone", ("joint", "b"): "alone", ("joint", "c"): None}
    notes = "\n".join(Study(tmp_path).notes())
    assert re.search(r"a, b, jointly.*also differs from single-task training in lr \(0.0001 against 2e-5\)", notes)
    assert "in 10 updates, against 30 in single-task training" in notes and "gain leaves out c," in notes


def test_heads_are_joint_in_a_target_phase_and_one_head_is_their_baseline(tmp_path):
    both = {"t.x": answers(70), "t.y": answers(80)}
    write_run(tmp_path, "both", both, heads="t", settings={"balancer": None, "tasks_per_step": 1})
    write_run(tmp_path, "dwa", both, heads="t", settings={"balancer": "dwa"})
    write_run(tmp_path, "later", both, heads="t", pretrain=["mnli"])
    for head in both:
        write_run(tmp_path, head, {head: answers(50)}, heads="t")
    study = Study(tmp_path)
    assert {
        (group.trials[0].run.name, found.baseline.trials[0].run.name) for group, found in study.comparisons.items()
    } == {
        *((run, head) for run in ("both", "dwa") for head in both),
        ("later", "both"),
    }
    assert [(mean.row.label, mean.value) for mean in study.joint_means] == [
        ("jointly on t.x + t.y", pytest.approx(0.5)),
        ("jointly on t.x + t.y, balancer=dwa", pytest.approx(0.5)),
    ]


def test_runs_from_before_the_balancers_are_seeds_of_plain_joint_training(tmp_path):
    plain = {"balancer": None, "tasks_per_step": 1, "a.loss_weight": 1, "b.loss_weight": 1}
    for seed, settings in enumerate(({}, plain, plain | {"tasks_per_step": "all"}, plain | {"b.loss_weight": 2})):
        write_run(tmp_path, str(seed), {"a": SCORE, "b": SCORE}, seed, joint=True, settings=settings)
    assert sorted(len(group.trials) for group in Study(tmp_path).groups["a"]) == [1, 1, 2]


def test_a_lower_error_counts_as_a_gain(tmp_path):
    def lines(miss):
        return [{"idx": i, "text": "", "label": float(i), "prediction": i + miss} for i in range(30)]

    for seed in (1, 2):
        for name, tasks, miss in (("joint", "ab", 1.0), ("a", "a", 2.0), ("b", "b", 0.5)):
            about = {"kind": "regression", "metrics": {"mse": miss**2}}
            write_run(tmp_path, f"{name}{seed}", dict.fromkeys(tasks, lines(miss)), seed, joint=True, **about)
    [mean] = Study(tmp_path).joint_means
    assert (mean.value, mean.verdict) == (pytest.approx((3 / 4 - 3) / 2), "worse")
    assert (mean.interval.low, mean.interval.high) == pytest.approx((mean.value,) * 2)


@pytest.mark.parametrize(
    "right, verdict, reason",
    [(0, "undefined", "the baseline's accuracy on b is 0"), (3, "unstable", "accuracy on b is 3.0 ± 3.")],
)
def test_a_baseline_near_zero_gives_no_interval(tmp_path, right, verdict, reason):
    write_both(tmp_path, lambda _: dict.fromkeys("ab", answers(60)), lambda _: {"a": answers(50), "b": answers(right)})
    study = Study(tmp_path)
    [mean] = study.joint_means
    assert (mean.verdict, mean.interval, mean.value) == (
        verdict,
        None,
        pytest.approx((0.2 + 19) / 2) if right else None,
    )
    assert any(f"gain is {verdict}, because" in note and reason in note for note in study.notes())


@pytest.mark.parametrize("heads", [False, True])
def test_over_examples_it_is_a_plain_bootstrap_of_the_formula(tmp_path, heads):
    """Heads err on the same rows, though one has labels for only some, so their errors do not average out."""
    chance = np.random.default_rng(0)
    joint, alone = answers(480, 600, seed=1), answers(390, 600, seed=2)
    rows = {"t.x": np.arange(600), "t.y": np.flatnonzero(np.arange(600) % 3)}
    about = {"heads": "t"} if heads else {"joint": True}
    write_run(tmp_path, "joint", {task: [joint[i] for i in own] for task, own in rows.items()}, **about)
    for task, own in rows.items():
        write_run(tmp_path, task, {task: [alone[i] for i in own]}, **about)
    ours, theirs = (np.array([line["label"] == line["prediction"] for line in side]) for side in (joint, alone))
    gains = []
    for _ in range(3000):
        shared = chance.integers(600, size=600)
        draws = [shared[np.isin(shared, own)] if heads else chance.choice(own, len(own)) for own in rows.values()]
        gains.append(np.mean([ours[drawn].mean() / theirs[drawn].mean() - 1 for drawn in draws]))
    [mean] = Study(tmp_path).joint_means
    assert mean.interval.high - mean.value == pytest.approx(1.96 * np.std(gains), rel=0.06)
    assert mean.verdict == "one seed"


def test_over_seeds_it_is_students_interval_of_each_seeds_own_mean():
    """To first order. The joint run's tasks rise and fall together, so adding their variances would fall short."""
    ours, theirs = np.array([[0.71, 0.72, 0.74], [8.1, 8.0, 7.7]]), np.array([[0.70, 0.69, 0.70], [8.5, 8.55, 8.5]])

    def side(scores):
        return Side("same", bootstrap.Resampled(scores, np.repeat(scores[:, None], 10, 1)))

    found = mean_gain.interval([(side(ours[0]), side(theirs[0]), True), (side(ours[1]), side(theirs[1]), False)])
    by_seed = (ours[0] / theirs[0] - ours[1] / theirs[1]) / 2
    assert (found.low, found.high) == pytest.approx(
        tuple(stats.ttest_1samp(by_seed, 0).confidence_interval()), abs=5e-4
    )


def test_its_interval_covers_with_three_seeds():
    held, given = simulation.mean_gain_coverage([simulation.Scenario(examples=200, seed_spread=0.25)] * 3, 200)
    assert given > 0.9 and 0.91 <= held <= 0.99  # the standard error is 0.015


@pytest.mark.parametrize("spread, wide", [(0, False), (8, True)])
def test_it_says_where_intervals_are_wide_for_want_of_seeds(tmp_path, spread, wide, capsys):
    def joint(seed):
        return dict.fromkeys("ab", answers(72 + spread * (seed - 2)))

    write_both(tmp_path, joint, lambda _: dict.fromkeys("ab", answers(70)))
    line = report(tmp_path)["jointly on a + b", "a", "accuracy"]
    printed = capsys.readouterr().out
    assert (line["verdict"], line.get("few_seeds")) == ("unclear", "1" if wide else None)
    assert printed.count("unclear, few seeds") == 3 * wide
    assert ("Wide for want of seeds: 3 of 3 intervals" in printed) == wide


def test_learning_curves_count_the_steps_that_held_the_task(tmp_path):
    write_run(tmp_path, "joint", {"a": SCORE, "b": SCORE}, joint=True, steps=3000)
    write_run(tmp_path, "alone", {"a": SCORE}, joint=True, steps=3000)
    report(tmp_path)
    labels = re.findall(r">([^<]+)</text>", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert {"steps on this task", "1000", "3000"} < set(labels) and "30" not in labels[: labels.index("3000")]


def test_the_weighting_method_is_no_setting_where_every_step_holds_every_task(tmp_path):
    for seed, method in enumerate(("uniform", "inverse")):
        settings = {"weighting_method": method, "tasks_per_step": "all"}
        write_run(tmp_path, method, {"a": SCORE, "b": SCORE}, seed, joint=True, settings=settings)
    assert [group.seeds for group in Study(tmp_path).all_groups] == [2, 2]


def test_a_balancers_means_count_each_update_once(mixes):
    report(mixes)
    lines = {(line["term"], line["other_term"]): line for line in read_csv(mixes / "report-balancers.csv")}
    expected = [(10 * seed + 5 * (seed + 1) + 15 * (seed + 2)) / 30 for seed in (1, 2, 3)]
    assert [float(lines["a", ""][key]) for key in ("runs", "mean", "sd")] == pytest.approx([3, np.mean(expected), 1])
    assert (lines["a", "b"]["quantity"], float(lines["a", "b"]["mean"])) == ("cosine", -0.25)
    assert "| a | b | -0.250 ± 0.000 |" in (mixes / "report.md").read_text(encoding="utf-8")


def test_a_balancer_before_target_training_is_shown_and_damaged_records_are_skipped(tmp_path):
    records = [{"weights": {"a": 2, "b": float("nan")}}, {"weights": [1]}, None]
    write_run(tmp_path, "run", {"rte": SCORE}, pretrain=["a", "b"], balancer=records)
    [found] = Study(tmp_path).balancings
    assert (found.label, found.weights, found.cosines) == ("after a + b", {("a",): [{10: 2}]}, {})
