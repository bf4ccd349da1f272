"""A resample's score from the sums must be the score of the resampled lines."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from nlpmt import ReportSection
from nlpmt.kinds.shared import sections
from nlpmt.report.mistakes import confused_pairs, confusion, worst_mistakes
from nlpmt.runs.example_stats import apply_section
from tests.report.folders import answers, by_unit, statistics_of

COUNT = 60
ROWS = np.random.default_rng(0).integers(COUNT, size=COUNT)


def resampled(kind, metric, gold, predicted, names=""):
    lines = [
        {"label": label, "prediction": prediction, "probabilities": dict.fromkeys(names)}
        for label, prediction in zip(gold, predicted, strict=True)
    ]
    terms = statistics_of(kind, metric, lines)
    return terms.score((terms.matrix.T @ np.bincount(ROWS, minlength=COUNT))[None])[0]


@pytest.mark.parametrize("names", ["ba", "cab"])
def test_classes(names):
    gold, predicted = np.random.default_rng(1).choice(list(names), (2, COUNT))
    pair = gold[ROWS], predicted[ROWS]
    how = {"pos_label": names[1]} if len(names) == 2 else {"average": "macro"}
    expected = {
        "accuracy": sk.accuracy_score(*pair),
        "precision": sk.precision_score(*pair, **how),
        "recall": sk.recall_score(*pair, **how),
        "f1": sk.f1_score(*pair, **how),
        "macro_f1": sk.f1_score(*pair, average="macro"),
        "acc_f1": (sk.accuracy_score(*pair) + sk.f1_score(*pair, **how)) / 2,
        "mcc": sk.matthews_corrcoef(*pair),
    }
    assert {name: resampled("classification", name, gold, predicted, names) for name in expected} == pytest.approx(
        expected
    )


def test_numbers():
    gold, predicted = np.random.default_rng(2).normal(1000, 1, (2, COUNT)).round(1)
    pair = gold[ROWS], predicted[ROWS]
    expected = {"pearsonr": stats.pearsonr(*pair)[0], "mse": sk.mean_squared_error(*pair)}
    expected["mae"] = sk.mean_absolute_error(*pair)
    assert {name: resampled("regression", name, gold, predicted) for name in expected} == pytest.approx(expected)
    lines = [{"label": x, "prediction": y} for x, y in zip(gold, predicted, strict=True)]
    both = (stats.pearsonr(gold, predicted)[0] + stats.spearmanr(gold, predicted)[0]) / 2
    assert statistics_of("regression", "corr", lines).value() == pytest.approx(both)
    assert statistics_of("regression", "corr", [line | {"prediction": 0.1} for line in lines]).value() == 0


def test_label_sets():
    flags = np.random.default_rng(3).random((2, COUNT, 3)) < 0.4
    gold, predicted = ([[name for name, on in zip("abc", row, strict=True) if on] for row in side] for side in flags)
    pair = flags[0][ROWS], flags[1][ROWS]
    expected = {f"{how}_f1": sk.f1_score(*pair, average=how) for how in ("micro", "macro")}
    expected |= {"em": sk.accuracy_score(*pair), "recall": sk.recall_score(*pair, average="micro")}
    assert {name: resampled("multilabel", name, gold, predicted, "abc") for name in expected} == pytest.approx(expected)


def test_tags_count_words_and_entities():
    lines = [
        {"label": ["B-PER", "I-PER", "O", "B-LOC"], "prediction": ["B-PER", "O", "O", "B-LOC"]},
        {"label": ["O"], "prediction": ["B-LOC"]},
        {"label": [], "prediction": []},
    ]
    found = {name: statistics_of("tagging", name, lines).value() for name in ("accuracy", "f1")}
    assert found == pytest.approx({"accuracy": 3 / 5, "f1": 2 * 1 / (2 + 3)})


def test_questions_with_several_answers():
    rows = [("q", "1", "1"), ("r", "0", "0"), ("q", "0", "1"), ("r", "1", "1"), ("r", "1", "1"), ("s", "1", "0")]
    lines = [{"group": q, "label": g, "prediction": p, "probabilities": {"0": 0, "1": 0}} for q, g, p in rows]
    expected = {"ans_f1": 6 / 8, "em": 1 / 3, "qst_f1": (2 / 3 + 1) / 3, "avg": (6 / 8 + 1 / 3) / 2}
    assert apply_section(ReportSection(), lines).units == [0, 1, 0, 1, 1, 2]
    found = {name: by_unit(statistics_of("classification", name, lines), lines).value() for name in expected}
    assert found == pytest.approx(expected)


def test_answer_strings_are_drawn_by_passage():
    rows = [("p", ["the cat", "a dog"], "Cat"), ("p", ["red hat"], "hat"), ("o", [], "")]
    lines = [{"text": text, "label": gold, "prediction": answer} for text, gold, answer in rows]
    assert statistics_of("extractive_qa", "avg", lines).value() == pytest.approx(((2 + 2 / 3) / 3 + 2 / 3) / 2)
    assert apply_section(sections.Answers(), [line | {"confidence": 1} for line in lines]).units == [0, 0, 1]


def of_labels(*seeds):
    return [apply_section(sections.Labels(), lines) for lines in seeds]


def test_confusion_sums_the_seeds_and_keeps_every_count():
    seeds = [answers(70), answers(55, seed=1)]
    gold, predicted = ([line[side] for lines in seeds for line in lines] for side in ("label", "prediction"))
    assert confusion(of_labels(*seeds)).counts == sk.confusion_matrix(gold, predicted).tolist()
    tags = [f"t{number:02}" for number in range(20) for _ in range(number + 1)]
    line = {"text": tags, "label": tags, "prediction": tags[::-1], "confidence": [1] * len(tags)}
    many = [apply_section(sections.Tags(), [line])]
    assert confusion(many) is None and confused_pairs(of_labels(*seeds)) is None
    found = confused_pairs(many)
    assert (found.decisions, found.wrong) == (len(tags), sk.zero_one_loss(tags, tags[::-1], normalize=False))


def test_errors_that_every_seed_makes_come_first():
    seeds = [answers(70), answers(70, seed=1)]
    wrong = [{line["idx"] for line in lines if line["label"] != line["prediction"]} for lines in seeds]
    first = worst_mistakes([(range(100), of_labels(*seeds))])[0]
    surest = max(wrong[0] & wrong[1])  # the confidence grows with idx
    assert (first.idx, first.texts, first.runs_wrong) == (str(surest), [f"example {surest}"], 2)
    assert first.size == pytest.approx(0.5 + (surest + 1) / 202)
    assert worst_mistakes([(range(100), of_labels(answers(100)))]) == []
