"""Each metric as a function of sums over the examples, so that resampling it is one matrix product."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
from scipy import sparse

from nlpmt.metrics.answers import best_scores
from nlpmt.metrics.entities import are_bio, entities
from nlpmt.report.predictions import Line

_ALIASES = {"acc": "accuracy", "all_mcc": "mcc"}
_ON_PASSAGES = ("extractive_qa", "candidate_ranking")


@dataclass(frozen=True)
class Terms:
    """`matrix` has a row for each example. `score` takes sums of its rows, as `[resamples, columns]`."""

    matrix: sparse.csr_array
    score: Callable[[np.ndarray], np.ndarray]

    def value(self) -> float:
        return float(self.score(np.asarray(self.matrix.sum(0)).reshape(1, -1))[0])

    def by_unit(self, units: np.ndarray) -> "Terms":
        """With one row for each unit of resampling."""
        members = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
        return Terms(members @ self.matrix, self.score)


def units_of(kind: str, lines: Sequence[Line]) -> np.ndarray:
    """Numbers the sets of examples that are drawn together: a group, the questions on a passage, or one example."""
    if kind in _ON_PASSAGES:
        return _codes(line["text"] for line in lines)
    if any("group" in line for line in lines):
        return _groups(lines)
    return np.arange(len(lines))


def terms_of(kind: str, metric: str, lines: Sequence[Line]) -> Terms | None:
    """None for a metric that only its task knows how to compute."""
    recipe = _RECIPES.get(kind)
    return recipe(_ALIASES.get(metric, metric), lines) if recipe else None


def _classes(metric: str, lines: Sequence[Line]) -> Terms | None:
    if metric in ("ans_f1", "qst_f1", "em", "avg", "gender_parity"):
        return _grouped(metric, lines)
    return _class_terms(metric, *_label_ids(lines), np.arange(len(lines)))


def _label_ids(lines: Sequence[Line]) -> tuple[np.ndarray, np.ndarray, int]:
    ids = {name: position for position, name in enumerate(lines[0]["probabilities"])}
    gold, predicted = (np.array([ids[line[side]] for line in lines]) for side in ("label", "prediction"))
    return gold, predicted, len(ids)


def _class_terms(metric: str, gold: np.ndarray, predicted: np.ndarray, count: int, rows: np.ndarray) -> Terms | None:
    """`rows` gives the example of each decision, since a sentence holds many."""
    right = gold == predicted
    if metric == "accuracy":
        return _mean(np.bincount(rows, right), np.bincount(rows))
    if metric == "acc_f1":
        return _average(*(_class_terms(name, gold, predicted, count, rows) for name in ("accuracy", "f1")))
    counts = _counts([(rows[right], gold[right]), (rows, gold), (rows, predicted)], rows[-1] + 1, count)
    if metric == "mcc":
        return Terms(counts, _matthews)
    return _averaged(counts, metric.removeprefix("macro_"), [1] if count == 2 and metric != "macro_f1" else slice(None))


def _counts(parts: Sequence[tuple[np.ndarray, np.ndarray]], rows: int, classes: int) -> sparse.csr_array:
    """For each class the hits, then for each the gold, then for each the predictions."""
    blocks = [sparse.csr_array((np.ones(len(places[0])), places), (rows, classes)) for places in parts]
    return sparse.csr_array(sparse.hstack(blocks))


def _averaged(counts: sparse.csr_array, metric: str, classes: list[int] | slice = slice(None)) -> Terms | None:
    """Precision, recall or F1, as the mean over some classes."""

    def score(sums: np.ndarray) -> np.ndarray:
        hits, gold, predicted = (part[:, classes] for part in np.split(sums, 3, axis=1))
        return _ratio(hits, {"precision": predicted, "recall": gold, "f1": (gold + predicted) / 2}[metric]).mean(1)

    return Terms(counts, score) if metric in ("precision", "recall", "f1") else None


def _matthews(sums: np.ndarray) -> np.ndarray:
    hits, gold, predicted = np.split(sums, 3, axis=1)
    total = gold.sum(1)
    spread = (total**2 - np.square(gold).sum(1)) * (total**2 - np.square(predicted).sum(1))
    return _ratio(hits.sum(1) * total - (gold * predicted).sum(1), np.sqrt(spread))


def _grouped(metric: str, lines: Sequence[Line]) -> Terms | None:
    """A group's score is shared out among its rows, which are never drawn apart."""
    gold, predicted, count = _label_ids(lines)
    if metric == "avg":
        return _average(_grouped("ans_f1", lines), _grouped("em", lines))
    if metric == "ans_f1":
        return _class_terms("f1", gold, predicted, count, np.arange(len(lines)))
    groups = _groups(lines)
    sizes = np.bincount(groups)
    scores = {
        "em": np.bincount(groups, gold != predicted) == 0,
        "qst_f1": _ratio(2 * np.bincount(groups, gold * predicted), np.bincount(groups, gold + predicted)),
        "gender_parity": np.bincount(groups, predicted) % sizes == 0,
    }[metric]
    return _mean((scores / sizes)[groups], 1 / sizes[groups])


def _tags(metric: str, lines: Sequence[Line]) -> Terms | None:
    words = [list(chain.from_iterable(line[side] for line in lines)) for side in ("label", "prediction")]
    names = sorted({*words[0], *words[1]})
    if metric in ("precision", "recall", "f1") and are_bio(names):
        return _micro(metric, [(set(entities(line["label"])), set(entities(line["prediction"]))) for line in lines])
    ids = {name: position for position, name in enumerate(names)}
    gold, predicted = (np.array([ids[tag] for tag in side]) for side in words)
    rows = np.repeat(np.arange(len(lines)), [len(line["label"]) for line in lines])
    if terms := _class_terms(metric, gold, predicted, len(names), rows):
        terms.matrix.resize(len(lines), terms.matrix.shape[1])  # the last sentences may be empty
    return terms


def _label_sets(metric: str, lines: Sequence[Line]) -> Terms | None:
    pairs = [(set(line["label"]), set(line["prediction"])) for line in lines]
    if metric == "em":
        return _mean([gold == predicted for gold, predicted in pairs])
    if metric != "macro_f1":
        return _micro(metric.removeprefix("micro_"), pairs)
    ids = {name: position for position, name in enumerate(lines[0]["probabilities"])}
    flags = np.zeros((len(lines), 3, len(ids)), bool)
    for row, (gold, predicted) in enumerate(pairs):
        for part, names in enumerate((gold & predicted, gold, predicted)):
            flags[row, part, [ids[name] for name in names]] = True
    return _averaged(sparse.csr_array(flags.reshape(len(lines), -1), dtype=float), "f1")


def _micro(metric: str, pairs: Sequence[tuple[set, set]]) -> Terms | None:
    counts = [(len(gold & predicted), len(gold), len(predicted)) for gold, predicted in pairs]
    return _averaged(sparse.csr_array(np.array(counts, float)), metric)


def _numbers(metric: str, lines: Sequence[Line]) -> Terms | None:
    gold, predicted = (np.array([line[side] for line in lines], float) for side in ("label", "prediction"))
    if metric in ("mse", "mae"):
        return _mean(np.abs(gold - predicted) ** (2 if metric == "mse" else 1))
    if metric == "corr":
        return _average(_pearson(gold, predicted), _spearman(gold, predicted))
    correlation = {"pearsonr": _pearson, "spearmanr": _spearman}.get(metric)
    return correlation(gold, predicted) if correlation else None


def _pearson(x: np.ndarray, y: np.ndarray) -> Terms:
    def score(sums: np.ndarray) -> np.ndarray:
        x, y, xx, yy, xy = (sums[:, 1:] / sums[:, :1]).T
        return _ratio(xy - x * y, np.sqrt(np.maximum((xx - x * x) * (yy - y * y), 0)))

    x, y = (values - values.mean() if np.ptp(values) else 0 * values for values in (x, y))
    return Terms(_columns(np.ones(len(x)), x, y, x * x, y * y, x * y), score)


def _spearman(x: np.ndarray, y: np.ndarray) -> Terms:
    """Ranks change with the sample, so this is the correlation plus each example's first-order effect on it."""
    if not (np.ptp(x) and np.ptp(y)):
        return _mean(np.zeros(len(x)))
    a, b = (0.5 - _above(values, np.ones(len(x))) for values in (x, y))
    covariance = a * b + _above(x, b) + _above(y, a)
    first, second = a * a + 2 * _above(x, a), b * b + 2 * _above(y, b)
    scale = math.sqrt((a * a).mean() * (b * b).mean())
    rho = (a * b).mean() / scale
    effect = covariance / scale - rho / 2 * (first / (a * a).mean() + second / (b * b).mean())
    return _mean(rho + effect - effect.mean())


def _above(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each value, the weight of the larger ones and half that of the equal ones, over the number of values."""
    places = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(places, weights)
    return (totals.sum() - totals.cumsum() + totals / 2)[places] / len(values)


_answer_scores = lru_cache(maxsize=2**17)(best_scores)


def _answers(metric: str, lines: Sequence[Line]) -> Terms | None:
    may_abstain = not all(line["label"] for line in lines)
    f1, em = np.array([_answer_scores(line["prediction"], tuple(line["label"]), may_abstain) for line in lines]).T
    scores = {"f1": f1, "em": em, "avg": (f1 + em) / 2}
    return _mean(scores[metric]) if metric in scores else None


def _choices(metric: str, lines: Sequence[Line]) -> Terms | None:
    return _mean([line["prediction"] == line["label"] for line in lines]) if metric == "accuracy" else None


def _masked(metric: str, lines: Sequence[Line]) -> Terms | None:
    counts = np.array([line["masked_tokens"] for line in lines])
    loss = _mean(counts * np.log([line["prediction"] or 1.0 for line in lines]), counts)
    return {"loss": loss, "perplexity": Terms(loss.matrix, lambda sums: np.exp(loss.score(sums)))}.get(metric)


_RECIPES: dict[str, Callable[[str, Sequence[Line]], Terms | None]] = {
    "classification": _classes,
    "span_classification": _classes,
    "multiple_choice": _choices,
    "multilabel": _label_sets,
    "tagging": _tags,
    "regression": _numbers,
    "masked_lm": _masked,
    **dict.fromkeys(_ON_PASSAGES, _answers),
}


def _mean(values: Sequence[float] | np.ndarray, counts: np.ndarray | None = None) -> Terms:
    matrix = _columns(values, np.ones(len(values)) if counts is None else counts)
    return Terms(matrix, lambda sums: _ratio(sums[:, 0], sums[:, 1]))


def _average(first: Terms | None, second: Terms | None) -> Terms:
    assert first and second
    width, one, other = first.matrix.shape[1], first.score, second.score
    matrix = sparse.csr_array(sparse.hstack([first.matrix, second.matrix]))
    return Terms(matrix, lambda sums: (one(sums[:, :width]) + other(sums[:, width:])) / 2)


def _columns(*columns: Sequence[float] | np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(np.array(columns, float).T)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(part.shape), where=whole != 0)


def _groups(lines: Sequence[Line]) -> np.ndarray:
    return _codes(repr(line["group"]) if "group" in line else position for position, line in enumerate(lines))


def _codes(values: Iterable[Hashable]) -> np.ndarray:
    ids: dict[Hashable, int] = {}
    return np.array([ids.setdefault(value, len(ids)) for value in values])
