import numpy as np
import pytest
from scipy import stats

from nlpmt.report import bootstrap
from nlpmt.report.study import Study
from tests.report import simulation
from tests.report.folders import answers, statistics_of, write_lines, write_run


def only_comparison(root):
    [comparison] = Study(root, "base").comparisons.values()
    return comparison


def two_sides(root, ours, theirs, **about):
    for name, rate, seeds in (("new", 1e-5, ours), ("base", 2e-5, theirs)):
        for seed, lines in seeds.items():
            suffix = "" if seed == 1 else seed
            write_run(root, f"{name}{suffix}", {"rte": lines}, seed, settings={"rte.lr": rate}, **about)


@pytest.mark.parametrize("seeds, shared", [((3, 3), 0.3), ((3, 5), 0.0)])
def test_coverage_holds_with_few_seeds_where_percentiles_fall_short(seeds, shared):
    scenario = simulation.Scenario(seeds=seeds, shared=shared, seed_spread=0.5, examples=200)
    ours, percentile, examples_alone = simulation.coverage(scenario, 300)
    assert 0.92 <= ours <= 0.99  # the standard error is 0.013
    assert examples_alone < percentile < 0.91


def test_where_only_the_seeds_vary_it_is_students_interval():
    ours, theirs = np.array([0.71, 0.74, 0.79]), np.array([0.70, 0.70, 0.76])
    sides = [bootstrap.Resampled(scores, np.repeat(scores[:, None], 50, 1)) for scores in (ours, theirs)]
    for paired, test in (
        (True, stats.ttest_rel(ours, theirs)),
        (False, stats.ttest_ind(ours, theirs, equal_var=False)),
    ):
        found = bootstrap.interval(*sides, paired)
        assert (found.low, found.high) == pytest.approx(tuple(test.confidence_interval()))


def test_one_seed_gives_the_paired_interval_over_examples_and_no_verdict(tmp_path):
    ours, theirs = answers(330, 400), answers(300, 400)
    two_sides(tmp_path, {1: ours}, {1: theirs})
    found = only_comparison(tmp_path)
    # The 30 examples on which they differ are all that counts; unpaired, the margin would be twice as wide.
    assert found.gain == pytest.approx(0.075)
    assert found.interval.high - found.gain == pytest.approx(1.96 * (0.075 * 0.925 / 400) ** 0.5, rel=0.05)
    assert found.verdict(True) == "one seed"


def test_seeds_are_paired_by_number(tmp_path):
    rights = {1: 500, 2: 700, 10: 900}
    ours, theirs = ({seed: answers(n + more, 1000) for seed, n in rights.items()} for more in (60, 0))
    two_sides(tmp_path, ours, theirs)
    assert only_comparison(tmp_path).verdict(True) == "better"
    two_sides(tmp_path, {}, {4: answers(700, 1000)})
    assert only_comparison(tmp_path).verdict(True) == "unclear"


def test_whole_groups_are_resampled(tmp_path):
    def widths(root, copies):
        sides = [
            {1: [line | {"group": line["idx"]} for line in answers(right, 200) for _ in range(copies)]}
            for right in (170, 140)
        ]
        two_sides(root, *sides)
        span = only_comparison(root).interval
        return span.high - span.low

    assert widths(tmp_path / "five", 5) == pytest.approx(widths(tmp_path / "one", 1))


def test_the_spread_of_spearman_is_that_of_ranking_each_resample():
    chance = np.random.default_rng(0)
    gold = chance.integers(0, 6, 400).astype(float)
    predicted = np.round(gold + chance.normal(size=400), 1)
    lines = [{"label": x, "prediction": y} for x, y in zip(gold, predicted, strict=True)]
    rows = chance.integers(400, size=(2000, 400))
    ranked = stats.pearsonr(stats.rankdata(gold[rows], axis=1), stats.rankdata(predicted[rows], axis=1), axis=1)
    found = bootstrap.resample([statistics_of("regression", "spearmanr", lines)])
    assert found.std() == pytest.approx(ranked.statistic.std(), rel=0.06)


def test_a_lower_error_is_better(tmp_path):
    for name, miss in (("new", 0.5), ("base", 2.0)):
        lines = [{"idx": i, "text": "", "label": float(i), "prediction": i + miss} for i in range(30)]
        for seed in (1, 2):
            about = {"kind": "regression", "metrics": {"mse": miss**2}, "settings": {"size.lr": miss}}
            write_run(tmp_path, f"{name}{seed}", {"size": lines}, seed, **about)
    study = Study(tmp_path, "base1")
    [found] = study.comparisons.values()
    assert (found.gain, found.verdict(study.measures["size"].higher_is_better)) == (-3.75, "better")


@pytest.mark.parametrize(
    "lines, reason",
    [
        (answers(71), "new: its predictions give accuracy = 0.71, and results.json has 0.7"),
        (answers(70)[:-1], "has 99 lines for 100 examples"),
        ([*answers(70)[:4], [1], *answers(70)[5:]], "rte_val.jsonl: line 5 is not a prediction"),
        ([line | {"probabilities": None} for line in answers(70)], "do not have the fields of a classification task"),
        ([line | {"text": "other"} for line in answers(70)], "the two sides scored different examples"),
        (None, "rte_val.jsonl: No such file"),
    ],
)
def test_predictions_that_cannot_be_trusted_give_no_interval(tmp_path, lines, reason):
    two_sides(tmp_path, {1: answers(70)}, {1: answers(60)})
    path = tmp_path / "new" / "predictions" / "rte_val.jsonl"
    write_lines(path, lines) if lines else path.unlink()
    study = Study(tmp_path, "base")
    [found] = study.comparisons.values()
    assert found.interval is None and reason in found.reason
    assert any(reason in note for note in study.notes())


def test_other_data_a_plugins_metric_and_a_tiny_split_give_no_interval(tmp_path):
    write_run(tmp_path / "data", "base", {"rte": {"accuracy": 0.6}})
    write_run(tmp_path / "data", "new", {"rte": {"accuracy": 0.7}}, data="mended")
    found = only_comparison(tmp_path / "data")
    assert (found.gain, found.reason) == (None, "the two sides scored different examples")
    two_sides(tmp_path / "plugin", {1: answers(70)}, {1: answers(60)}, metrics={"kappa": 0.3})
    assert only_comparison(tmp_path / "plugin").reason == "kappa has no per-example statistics"
    two_sides(tmp_path / "tiny", {1: answers(9, 9)}, {1: answers(0, 9)})
    assert only_comparison(tmp_path / "tiny").reason.startswith("fewer than 20")


def test_a_large_split_is_resampled_in_pieces_to_the_binomial_spread():
    found = bootstrap.resample([statistics_of("classification", "accuracy", answers(32_000, 40_000))] * 2, count=550)
    assert found.shape == (2, 550) and np.array_equal(*found)
    assert (found.mean(), found.std()) == pytest.approx((0.8, (0.8 * 0.2 / 40_000) ** 0.5), abs=3e-4)
