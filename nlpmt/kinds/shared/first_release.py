"""Gives a report the tally of a run that stored no per-example statistics, by reading its prediction lines.

The first release stored none, so this covers its kinds. A new kind needs no entry.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from nlpmt.kinds.shared import sections
from nlpmt.metrics import Line, Metric, ReportSection, Tally
from nlpmt.metrics.answers import ANSWER_METRICS, answer_columns
from nlpmt.metrics.classes import ACCURACY, class_metrics
from nlpmt.metrics.groups import PAIR_AGREEMENT, QUESTION_METRICS
from nlpmt.metrics.numbers import REGRESSION_METRICS
from nlpmt.metrics.perplexity import MASKED_LM_METRICS
from nlpmt.metrics.sets import set_metrics
from nlpmt.metrics.tags import tag_columns, tag_metrics

Scoring = tuple[Tally, Mapping[str, Metric]]


def _sides(lines: Sequence[Line], convert: Callable = lambda value: value) -> dict[str, list]:
    fields = {"gold": "label", "predicted": "prediction"}
    return {side: [convert(line[field]) for line in lines] for side, field in fields.items()}


def _labels(lines: Sequence[Line]) -> Scoring:
    ids = {name: position for position, name in enumerate(lines[0]["probabilities"])}
    groups = [repr(line["group"]) if "group" in line else position for position, line in enumerate(lines)]
    tally: Tally = _sides(lines, ids.__getitem__) | {"group": groups, "position": list(range(len(lines)))}
    usual = class_metrics(len(ids))
    return tally, usual | QUESTION_METRICS | {"acc": ACCURACY, "all_mcc": usual["mcc"], "gender_parity": PAIR_AGREEMENT}


def _label_sets(lines: Sequence[Line]) -> Scoring:
    ids = {name: position for position, name in enumerate(lines[0]["probabilities"])}
    return _sides(lines, lambda names: {ids[name] for name in names}), set_metrics(len(ids))


def _tags(lines: Sequence[Line]) -> Scoring:
    names = sorted({tag for line in lines for tag in (*line["label"], *line["prediction"])})
    ids = {name: position for position, name in enumerate(names)}
    return tag_columns(names, **_sides(lines, lambda tags: [ids[tag] for tag in tags])), tag_metrics(names)


def _answers(lines: Sequence[Line]) -> Scoring:
    may_abstain = not all(line["label"] for line in lines)
    return answer_columns(((line["prediction"], line["label"]) for line in lines), may_abstain), ANSWER_METRICS


def _hidden_tokens(lines: Sequence[Line]) -> Scoring:
    losses = [line["masked_tokens"] * math.log(line["prediction"] or 1.0) for line in lines]
    return {"losses": losses, "counts": [line["masked_tokens"] for line in lines]}, MASKED_LM_METRICS


READERS: Mapping[str, tuple[ReportSection, Callable[[Sequence[Line]], Scoring]]] = {
    **dict.fromkeys(("classification", "span_classification"), (sections.Labels(), _labels)),
    **dict.fromkeys(("extractive_qa", "candidate_ranking"), (sections.Answers(), _answers)),
    "multiple_choice": (sections.Choices(), lambda lines: (_sides(lines), {"accuracy": ACCURACY})),
    "regression": (sections.Numbers(), lambda lines: (_sides(lines), REGRESSION_METRICS)),
    "multilabel": (sections.LabelSets(), _label_sets),
    "tagging": (sections.Tags(), _tags),
    "masked_lm": (ReportSection(), _hidden_tokens),
}
