"""How often the interval holds the true gain. `python -m tests.report.simulation` prints the tables of docs/reports.md.

A run's quality on an example is its system's mean, plus a shift for the seed, the example's difficulty, the system's
own luck with that example, and noise. Each experiment draws new seeds and new examples.
"""

import sys
from dataclasses import dataclass

import numpy as np
from scipy import stats

from nlpmt.report import bootstrap, mean_gain
from nlpmt.report.comparisons import Side
from tests.report.folders import by_unit, statistics_of

MEANS, LUCK, NOISE, RESAMPLES = (0.95, 0.8), 0.3, 0.5, 400
ANSWERS_IN_A_GROUP = 4


@dataclass(frozen=True)
class Scenario:
    metric: str = "accuracy"
    seeds: tuple[int, int] = (3, 3)
    examples: int = 300
    seed_spread: float = 0.1
    shared: float = 0.3
    """The part of a seed's variance that is the same in both systems."""
    folds: int = 1
    """With several, each fold's run also has a shift of its own, as large as the seed's."""

    def qualities(self, chance, count, shifts):
        """The gold, and for each system an array of `[seeds, examples]`."""
        size = ANSWERS_IN_A_GROUP if self.metric == "ans_f1" else 1

        def drawn(*shape):
            return np.repeat(chance.normal(size=(*shape, count // size)), size, axis=-1)

        gold, difficulty = chance.normal(size=count), drawn()
        return gold, [
            mean + own[:, None] + difficulty + LUCK * drawn() + NOISE * drawn(len(own))
            for mean, own in zip(MEANS, shifts, strict=True)
        ]

    def predictions(self, gold, quality):
        if self.metric == "spearmanr":
            return gold, gold + np.exp(-quality / 2) * np.resize([1, -1], len(gold))
        return (gold > -0.4).astype(int), ((gold > -0.4) == (quality > 0)).astype(int)

    def score(self, gold, predicted):
        if self.metric == "spearmanr":
            return stats.spearmanr(gold, predicted).statistic
        if self.metric == "mcc":
            return np.corrcoef(gold, predicted)[0, 1]
        if self.metric == "ans_f1":
            return 2 * (gold & predicted).sum() / (gold.sum() + predicted.sum())
        return (gold == predicted).mean()

    def true_gain(self):
        return np.subtract(*self.true_scores())

    def true_scores(self):
        """Of both systems on very many examples, with the seed integrated out."""
        points, weights = np.polynomial.hermite_e.hermegauss(5)
        spread = self.seed_spread * (2**0.5 if self.folds > 1 else 1)
        gold, systems = self.qualities(np.random.default_rng(0), 400_000, [spread * points] * 2)
        ours, theirs = ([self.score(*self.predictions(gold, run)) for run in runs] for runs in systems)
        return np.average([ours, theirs], axis=1, weights=weights)

    def terms(self, gold, predicted):
        kind, classes = "regression" if self.metric == "spearmanr" else "classification", {0: 0, 1: 0}
        pairs = zip(gold.tolist(), predicted.tolist(), strict=True)
        lines = [{"label": label, "prediction": prediction, "probabilities": classes} for label, prediction in pairs]
        if self.metric != "ans_f1":
            return statistics_of(kind, self.metric, lines)
        lines = [line | {"group": place // ANSWERS_IN_A_GROUP} for place, line in enumerate(lines)]
        return by_unit(statistics_of(kind, self.metric, lines), lines)

    def each_fold(self, chance, shifts):
        """The score of every run, and its resamples."""
        for fold in range(self.folds):
            own = [side + chance.normal(0, self.seed_spread, len(side)) if self.folds > 1 else side for side in shifts]
            gold, systems = self.qualities(chance, self.examples // self.folds, own)
            runs = [self.predictions(gold, run) for runs in systems for run in runs]
            scores, terms = [self.score(*run) for run in runs], [self.terms(*run) for run in runs]
            if self.folds > 1:
                yield scores, bootstrap.resample_fold(terms, fold, RESAMPLES)
            else:
                yield scores, bootstrap.resample(terms, RESAMPLES, chance.integers(2**32))

    def experiment(self, chance, run=None):
        """`run` replaces the first system's own luck with each seed, as in the tasks of one joint run."""
        common = self.shared**0.5 * chance.normal(size=max(self.seeds))
        shifts = [
            self.seed_spread * (common[:n] + (1 - self.shared) ** 0.5 * chance.normal(size=n)) for n in self.seeds
        ]
        shifts[0] = shifts[0] if run is None else self.seed_spread * run
        scores, resamples = (np.mean(part, axis=0) for part in zip(*self.each_fold(chance, shifts), strict=True))
        cut = self.seeds[0]
        return bootstrap.Resampled(scores[:cut], resamples[:cut]), bootstrap.Resampled(scores[cut:], resamples[cut:])


def coverage(scenario, experiments):
    """Of our interval, of a percentile bootstrap over seeds and examples, and of one over examples alone."""
    chance, truth, paired = np.random.default_rng(1), scenario.true_gain(), scenario.seeds[0] == scenario.seeds[1]
    hits = []
    for _ in range(experiments):
        ours, theirs = scenario.experiment(chance)
        found = bootstrap.interval(ours, theirs, paired)
        picks = [chance.integers(n, size=(n, RESAMPLES)) for n in scenario.seeds]
        both = np.take_along_axis(ours.resamples, picks[0], 0).mean(0)
        both -= np.take_along_axis(theirs.resamples, picks[0 if paired else 1], 0).mean(0)
        alone = ours.resamples.mean(0) - theirs.resamples.mean(0)
        spans = [(found.low, found.high), *(np.quantile(gains, [0.025, 0.975]) for gains in (both, alone))]
        hits.append([low <= truth <= high for low, high in spans])
    return np.mean(hits, axis=0)


def mean_gain_coverage(tasks, experiments):
    """Of the interval of the mean relative gain, among the experiments that give one, and the share of those.

    A seed moves all the joint run's tasks alike, and each single-task run on its own.
    """
    chance, hits = np.random.default_rng(1), []
    truth = np.mean([np.divide(*task.true_scores()) - 1 for task in tasks])
    for _ in range(experiments):
        run = chance.normal(size=tasks[0].seeds[0])
        sides = [[Side(len(side.scores), side) for side in task.experiment(chance, run)] for task in tasks]
        if all(mean_gain.is_stable(baseline) for _, baseline in sides):
            found = mean_gain.interval([(*pair, True) for pair in sides])
            hits.append(found.low <= truth <= found.high)
    return np.mean(hits), len(hits) / experiments


def four_tasks(**about):
    return [Scenario(metric, **about) for metric in ("accuracy", "accuracy", "spearmanr", "mcc")]


MIXES = [
    *(four_tasks(seed_spread=spread) for spread in (0.0, 0.1, 0.3)),
    four_tasks(seed_spread=0.3, seeds=(5, 5)),
    four_tasks(seeds=(3, 5)),
]
SCENARIOS = [
    *(Scenario(seed_spread=spread) for spread in (0.0, 0.1, 0.3)),
    Scenario(examples=2000, seed_spread=0.3),
    Scenario(seeds=(2, 2), seed_spread=0.3),
    Scenario(seeds=(5, 5), seed_spread=0.3),
    Scenario(seeds=(10, 10)),
    Scenario(seeds=(3, 5), seed_spread=0.3, shared=0.0),
    *(Scenario(metric, seed_spread=0.3) for metric in ("mcc", "spearmanr", "ans_f1")),
    *(Scenario(seed_spread=spread, folds=5) for spread in (0.0, 0.3)),
    Scenario(examples=100, folds=10),
]

if __name__ == "__main__":
    experiments = int(sys.argv[1]) if sys.argv[1:] else 1000
    for mix in MIXES:
        held, given = mean_gain_coverage(mix, experiments)
        print("| {} and {} |".format(*mix[0].seeds), f"{mix[0].seed_spread} | {given:.1%} | {held:.1%} |", flush=True)
    for case in SCENARIOS:
        shares = coverage(case, experiments)
        examples = f"{case.examples:,}" + (f" in {case.folds} folds" if case.folds > 1 else "")
        cells = [case.metric, examples, "{} and {}".format(*case.seeds), case.seed_spread]
        print("|", " | ".join(map(str, [*cells, *(f"{share:.1%}" for share in shares)])), "|", flush=True)
