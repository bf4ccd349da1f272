"""What the kinds with named labels tell of their data: the labels, the positive class, and signs of a misreading."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import torch

from nlpmt.batch import Batch, Outputs
from nlpmt.config.dump import format_value
from nlpmt.config.keys import shared_value
from nlpmt.data import Example
from nlpmt.data.dataset import Dataset
from nlpmt.data.readers import literals
from nlpmt.metrics import Tally
from nlpmt.metrics.classes import OF_ONE_CLASS, PerClass, per_class
from nlpmt.tasks.labels import label_key
from nlpmt.tasks.missing import USUAL_MARKERS, remedy_for
from nlpmt.tasks.overview import EMPTY, Constant, Overview, Splits

_USUAL_PAIRS = {("0", "1"), ("-1", "1"), ("-1", "+1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y")}
_USUAL_PAIRS |= {("neg", "pos"), ("negative", "positive"), ("-", "+"), ("ham", "spam")}
_NEGATION = re.compile(r"^(?:not|non|no)[-_ ]?")
SEPARATORS = ("#", "/", "+", "&", ",", ";", "|", " ", "\n")


class NamedLabels(Overview):
    markers = USUAL_MARKERS
    """The labels that are more likely to mean "no label"."""

    def counted(self, example: Example) -> Iterable[tuple[str, str]]:
        return ((name, example.where) for name in self.task.label_names(example))

    def positive(self) -> str | None:
        """The class that some reported metric is about."""
        at, task = self.task._positive(), self.task
        is_used = task.reports_available_metrics and set(OF_ONE_CLASS).intersection(task.reported_metrics())
        return task.labels[at] if is_used and at is not None else None

    def scored_with(self) -> dict[str, Any]:
        return {} if (positive := self.positive()) is None else {"positive_label": positive}

    def facts(self, splits: Splits) -> Iterable[str]:
        names = ", ".join(name for name in self.task.reported_metrics() if name in OF_ONE_CLASS)
        if (positive := self.positive()) is not None:
            yield f"The positive class is {positive!r}, for: {names}."
        elif names and self.task.declaration:
            yield f"Macro averages over the classes that occur or are predicted: {names}."

    def warnings(self, splits: Splits) -> Iterable[str]:
        if not (declaration := self.task.declaration):
            return
        if (positive := self.positive()) is not None and shared_value(declaration, "positive_label") is None:
            other = self.task.labels[0]
            if _goes_against(positive, other) or not (declaration.labels or _goes_against(other, positive)):
                yield (
                    f"{positive!r} is scored as the positive class only because it comes after {other!r}. Set "
                    f"positive_label = {format_value(other)} or positive_label = {format_value(positive)}."
                )
        if "train" in splits and not declaration.labels:
            yield from self._about_names(splits["train"].summary.label_places)

    def _about_names(self, places: Mapping[str, str]) -> Iterable[str]:
        keys = set(map(label_key, places))
        if not any(keys == set(pair) for pair in _USUAL_PAIRS):
            words = [name for name in places if name and not name.lstrip("-").isdecimal()]
            among_numbers = words if len(words) == 1 < len(places) - 1 and self.markers is USUAL_MARKERS else ()
            for name in (name for name in places if label_key(name) in self.markers or name in among_numbers):
                yield f"{places[name]}: {name!r} is read as a class. {remedy_for(name)} If it is a class, set labels."
        yield from islice(self._compounds(places), 1)

    def _compounds(self, places: Mapping[str, str]) -> Iterable[str]:
        """Labels that look like several."""
        keys = set(map(label_key, places)) - {EMPTY}
        for name, place in places.items():
            for mark in (mark for mark in SEPARATORS if mark in name.strip(mark)):
                if keys.issuperset(map(label_key, name.split(mark))):
                    yield f"{place}: {name!r} is read as one label, though its parts are labels. {self._to_split(mark)}"
            if isinstance(items := literals.decoded(name), list) and any(isinstance(item, str) for item in items):
                yield f"{place}: the list {name} is read as one label. For several labels, set kind = multilabel."

    def _to_split(self, mark: str) -> str:
        return f"For several labels, set kind = multilabel and label_separator = {format_value(mark)}."


class SingleLabel(NamedLabels):
    def warnings(self, splits: Splits) -> Iterable[str]:
        yield from super().warnings(splits)
        for split in ("val", "test") if self.task.declaration else ():
            counts = splits[split].summary.label_counts if split in splits else {}
            if len(counts) == 1 and sum(counts.values()) > 2:
                yield f"every {split} example has the label {next(iter(counts))!r}, so its scores say little."

    def constants(self, train: Dataset) -> Iterable[Constant]:
        """F1 is highest for the positive class, however rare it is."""
        commonest = Counter(train.summary.label_counts).most_common(1)[0][0]
        for name in dict.fromkeys([commonest, self.positive() or commonest]):
            yield repr(name), self.task.labels.index(name)

    def constant_outputs(self, prediction: int, batch: Batch) -> Outputs:
        return {"logits": one_hot(prediction, len(self.task.labels), len(batch["idx"]))}

    def per_class(self, tally: Tally, scored: Dataset) -> PerClass:
        names, gold, predicted = dict(enumerate(self.task.labels)), tally["gold"], tally["predicted"]
        hits = (one for one, other in zip(gold, predicted, strict=True) if one == other)
        found = per_class(names, hits, gold, predicted)
        # A subclass may tally other classes than its labels.
        supports = {name: scores["support"] for name, scores in found.items() if scores["support"]}
        return found if supports == scored.summary.label_counts else {}


def named_counts(data: Dataset) -> Counter[str]:
    return Counter({name: count for name, count in data.summary.label_counts.items() if name != EMPTY})


def about_blanks(splits: Splits, what: str) -> Iterable[str]:
    """For a task that was never trained on an empty label."""
    for split, data in splits.items():
        if split != "train" and (count := data.summary.label_counts.get(EMPTY)):
            yield (
                f"{count:,} of {len(data):,} {split} examples are scored as having {what}, first at "
                f"{data.summary.label_places[EMPTY]}, though no training example is so. If they are unlabelled, set "
                'missing_labels = [""].'
            )


def one_hot(positions: int | list[int], width: int, rows: int) -> torch.Tensor:
    """Logits that predict these classes in every row."""
    row = torch.full((width,), -1.0)
    row[positions] = 1.0
    return row.expand(rows, width)


def _goes_against(negative: str, positive: str) -> bool:
    """Whether the first label is plainly the negative of the second."""
    negative, positive = label_key(negative), label_key(positive)
    return (negative, positive) in _USUAL_PAIRS or _NEGATION.sub("", negative) == positive
