"""Scores of tag sequences: word by word, and of the entities that BIO tags mark, by the rules of conlleval."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from nlpmt.metrics.base import Metric, Tally
from nlpmt.metrics.classes import class_metrics
from nlpmt.metrics.sets import micro_average
from nlpmt.metrics.sufficient_stats import Statistics

_TAG = re.compile(r"O|[BIES](-.+)?", re.IGNORECASE)


def are_bio(tags: Sequence[str]) -> bool:
    """Whether a tag set marks entities: in IOB1, IOB2 or IOBES."""
    return all(map(_TAG.fullmatch, tags)) and any(tag[0] in "BIbi" for tag in tags)


def entities(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The start, exclusive end and type of each entity in a sentence. A tag that continues nothing starts one."""
    start, current = 0, None
    for place, tag in enumerate([*tags, "O"]):
        role, _, kind = tag.casefold().partition("-")
        if current is not None and (role in "obs" or kind != current):
            yield start, place, current
            current = None
        if current is None and role != "o":
            start, current = place, kind
        if role in "es":
            yield start, place + 1, kind
            current = None


def tag_columns(tags: Sequence[str], gold: list[list[int]], predicted: list[list[int]]) -> dict[str, list[Any]]:
    """The tally of some sentences, each given as positions in `tags`."""
    columns: dict[str, list[Any]] = {"lengths": list(map(len, gold))}
    for side, sentences in (("gold", gold), ("predicted", predicted)):
        columns[side] = list(chain.from_iterable(sentences))
        if are_bio(tags):
            columns[f"{side}_entities"] = [set(entities([tags[i] for i in sentence])) for sentence in sentences]
    return columns


def tag_metrics(tags: Sequence[str]) -> dict[str, Metric]:
    """Over a tally of `tag_columns`. For BIO tags, precision, recall and F1 count entities and not words."""
    of_entities = {ratio: micro_average(ratio, "_entities") for ratio in ("precision", "recall", "f1") if are_bio(tags)}
    return {name: _by_sentence(metric) for name, metric in class_metrics(len(tags)).items()} | of_entities


def _by_sentence(of_words: Metric) -> Metric:
    def statistics(tally: Tally) -> Statistics:
        assert of_words.statistics
        count = len(tally["lengths"])
        return of_words.statistics(tally).summed_by(np.repeat(np.arange(count), tally["lengths"]), count)

    return replace(of_words, statistics=statistics)
