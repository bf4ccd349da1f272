"""Scores of rankings. Ranks count from 1."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

from nlpmt.metrics.base import Metric, Tally, from_statistics
from nlpmt.metrics.sufficient_stats import Statistics, mean

DEPTH = 100  # no metric of a search reads further


def _dcg(hits: Iterable[tuple[int, int]], depth: int) -> float:
    return math.fsum(grade / math.log2(rank + 1) for rank, grade in hits if rank <= depth)


def _ndcg(depth: int, tally: Tally) -> list[float]:
    ideals = (_dcg(enumerate(sorted(grades, reverse=True), 1), depth) for grades in tally["grades"])
    return [_dcg(hits, depth) / (ideal or 1) for hits, ideal in zip(tally["hits"], ideals, strict=True)]


def _reciprocal_rank(depth: int, tally: Tally) -> list[float]:
    return [max((1 / rank for rank, _ in hits if rank <= depth), default=0.0) for hits in tally["hits"]]


def _recall(depth: int, tally: Tally) -> list[float]:
    queries = zip(tally["hits"], tally["grades"], strict=True)
    return [sum(rank <= depth for rank, _ in hits) / (len(grades) or 1) for hits, grades in queries]


SEARCH_METRICS: Mapping[str, Metric] = {
    "ndcg_at_10": Metric.mean(partial(_ndcg, 10)),
    "mrr_at_10": Metric.mean(partial(_reciprocal_rank, 10)),
    **{f"recall_at_{depth}": Metric.mean(partial(_recall, depth)) for depth in (1, 10, DEPTH)},
}
"""As trec_eval has them. For each query, `tally["grades"]` lists those of all its relevant documents, and
`tally["hits"]` the rank and the grade of each that was found."""


def _any_within(depth: int, tally: Tally) -> Statistics:
    return mean([0 < rank <= depth for rank in tally["rank"]], tally["has_match"])


NEIGHBOUR_METRICS: Mapping[str, Metric] = {
    **{f"recall_at_{depth}": from_statistics(partial(_any_within, depth)) for depth in (1, 10)},
    "map_at_r": from_statistics(lambda tally: mean(tally["average_precision"], tally["has_match"])),
}
"""Of texts that are queries against each other. Those without another of their class, by `tally["has_match"]`, do not
count. `tally["rank"]` is that of the nearest text of the class, or 0 if it is too far down to matter."""
