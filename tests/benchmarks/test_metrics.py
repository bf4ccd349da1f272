"""Each task's metrics, by name, order and value, whatever the batches."""

import random

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from nlpmt.data.example import Example
from tests.benchmarks.scoring import gold_id, scores

ACCURACY_ONLY = [
    *("sst", "snli", "qnli", "qnli-alt", "rte", "rte-superglue", "wnli", "scitail", "mnli-slate", "mnli-travel-ho"),
    *("copa", "commonsenseqa", "commonsenseqa-easy", "cosmosqa", "socialiqa", "hellaswag", "swag"),
]
BINARY = ["acc_f1", "accuracy", "f1", "precision", "recall"]
REPORTED = {
    **dict.fromkeys(ACCURACY_ONLY, (["accuracy"], "accuracy")),
    **dict.fromkeys(("mrpc", "qqp", "qqp-alt", "boolq"), (BINARY, "acc_f1")),
    "cola": (["mcc", "accuracy"], "mcc"),
    "commitbank": (BINARY[1:], "f1"),
    "wic": (BINARY[1:], "accuracy"),
    "winograd-coreference": (["f1", "acc"], "acc"),
}


def in_any_batches(task, examples, predictions):
    """The scores, once they have proved the same for batches of several sizes and for shuffled rows."""
    whole, rows = scores(task, examples, predictions), list(range(len(examples)))
    for size in (1, 3, 5):
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        assert scores(task, examples, predictions, batches) == pytest.approx(whole)
        random.Random(size).shuffle(rows)
    return whole


def read(task, split="val"):
    return list(task.checked_examples(split))


@pytest.mark.parametrize("name", REPORTED)
def test_class_metrics_equal_those_of_scikit_learn(task, name):
    found = task(name)
    examples = read(found, "train")
    gold, classes = [gold_id(found, example) for example in examples], len(found.labels or examples[0].choices)
    predicted = [(label + (row in (0, 1, 2, 4))) % classes for row, label in enumerate(gold)]
    ratios = {"average": "binary" if classes == 2 else "macro", "zero_division": 0}
    accuracy, f1 = metrics.accuracy_score(gold, predicted), metrics.f1_score(gold, predicted, **ratios)
    expected = {"accuracy": accuracy, "acc": accuracy, "f1": f1, "acc_f1": (accuracy + f1) / 2}
    expected["precision"] = metrics.precision_score(gold, predicted, **ratios)
    expected["recall"] = metrics.recall_score(gold, predicted, **ratios)
    expected["mcc"] = metrics.matthews_corrcoef(gold, predicted)
    result = in_any_batches(found, examples, predicted)
    assert (list(result), found.main_metric) == REPORTED[name]
    assert result == pytest.approx({metric: expected[metric] for metric in result})


def test_commitbank_divides_by_three_even_where_a_class_is_absent(task):
    examples = read(task("commitbank"))[:2]
    assert scores(task("commitbank"), examples, [0, 1])["f1"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("name", ["sts-b", "sts-b-alt"])
def test_correlations_use_unclipped_outputs(task, name):
    gold, predicted = [0, 2.5, 5] * 2, [-3.0, 1.0, 9.0, -1.0, 6.0, 5.5]
    pearson, spearman = np.corrcoef(gold, predicted)[0, 1], stats.spearmanr(gold, predicted).statistic
    result = in_any_batches(task(name), read(task(name)), predicted)
    assert list(result) == ["corr", "pearsonr", "spearmanr"] and task(name).main_metric == "corr"
    assert list(result.values()) == pytest.approx([(pearson + spearman) / 2, pearson, spearman])


@pytest.mark.parametrize(
    ("name", "matched", "mismatched"),
    [("mnli", 4, 2), ("mnli-alt", 4, 2), ("mnli-ho", 4, 2), ("mnli-two", 7, 3), ("mnli-two-ho", 7, 3)],
)
def test_mnli_is_scored_whole_and_by_half(task, name, matched, mismatched):
    # Always neutral, against 4 + 2 neutral rows and 3 + 1 of contradiction.
    result = in_any_batches(task(name), read(task(name)), [0] * 14)
    assert list(result) == ["accuracy", "accuracy_matched", "accuracy_mismatched"]
    assert list(result.values()) == pytest.approx([(matched + mismatched) / 14, matched / 10, mismatched / 4])
    assert list(scores(task(name), read(task(name), "train"), [0] * 45)) == ["accuracy"]


def test_multirc(task):
    # Gold is 0 1 in each of four questions, whose F1 are 1, 2/3, 0 and 0.
    examples, predicted = read(task("multirc")), [0, 1, 1, 1, 0, 0, 1, 0]
    result = in_any_batches(task("multirc"), examples, predicted)
    assert list(result) == ["ans_f1", "qst_f1", "em", "avg"] and task("multirc").main_metric == "avg"
    assert list(result.values()) == pytest.approx([4 / 8, (1 + 2 / 3) / 4, 1 / 4, (4 / 8 + 1 / 4) / 2])
    partial = scores(task("multirc"), examples, predicted, [[4, 1], [1, 2]])
    assert list(partial.values()) == pytest.approx([4 / 5, 1 / 3, 2 / 3, (4 / 5 + 2 / 3) / 2])


def test_record(task):
    choices = ["New York City", "Paris", "the U.S."]
    answers = [["New York", "York"], ["US"], ["Paris"], ["Paris"], ["Paris"]]
    margins = [[2, 1, 0], [-5, -4, -3], [1, 1, 0], [40, 50, 0], [0, 0, 1]]
    # F1 is 4/5 against the better answer; 1 once normalised; 0 as the tie goes by alphabet; 1; and 0.
    examples = [Example(row, label=label, choices=choices) for row, label in enumerate(answers)]
    result = in_any_batches(task("record"), examples, margins)
    assert list(result) == ["f1", "em", "avg"] and task("record").main_metric == "avg"
    assert list(result.values()) == pytest.approx([2.8 / 5, 2 / 5, 4.8 / 10])


@pytest.mark.parametrize("name", ["glue-diagnostic", "glue-diagnostic-binary", "broadcoverage-diagnostic"])
def test_diagnostics_score_every_category_and_tag(task, name):
    found = task(name)
    examples, predicted = read(found), [0, 1, 0, 0, 0, 0, 1, 1, 1, 0, 1, 1]
    gold = [
        {"glue-diagnostic": row % 3, "glue-diagnostic-binary": int(row % 3 == 1)}.get(name, row % 2)
        for row in range(12)
    ]
    rows = {
        "lex_sem": (0, 4),
        "lex_sem__Synonyms": (0, 4),
        "pr_ar_str": (4, 8),
        "pr_ar_str__Passives": (4, 8),
        "logic": (0, 8),
        "logic__Double negation": (4, 8),
        "logic__Negation": (0, 8),
        "knowledge": (8, 12),
        "knowledge__World": (8, 12),
        "all_mcc": (0, 12),
    }
    expected = {key: metrics.matthews_corrcoef(gold[a:b], predicted[a:b]) for key, (a, b) in rows.items()}
    result = in_any_batches(found, examples, predicted)
    assert list(result) == [*rows, "accuracy"]
    assert result == pytest.approx(expected | {"accuracy": metrics.accuracy_score(gold, predicted)})


def test_gender_parity_pairs_rows_across_batches(task):
    found = task("winogender-diagnostic")
    examples, predicted = read(found), [0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 1, 1]  # gold is 0 0 1 1, three times
    result = in_any_batches(found, examples, predicted)
    assert list(result.items()) == [("accuracy", pytest.approx(8 / 12)), ("gender_parity", pytest.approx(4 / 6))]
    assert scores(found, examples, predicted, [[1, 2]])["gender_parity"] == -1
    assert scores(found, examples, predicted, [[5, 1, 1], [0, 4, 8]])["gender_parity"] == 0.5
