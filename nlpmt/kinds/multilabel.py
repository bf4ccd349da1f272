"""The `multilabel` kind: any number of labels for a text or a pair."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, Outputs
from nlpmt.config.dump import format_value
from nlpmt.config.schema import run_key
from nlpmt.data import Column, Example, Features, Record, Tokenizer
from nlpmt.data.dataset import Dataset
from nlpmt.data.example import Flags
from nlpmt.data.readers import literals
from nlpmt.data.readers.dialect import SEPARATOR_NAMES
from nlpmt.errors import ConfigError
from nlpmt.kinds.shared import sections
from nlpmt.kinds.shared.flags import flag_in, flagged
from nlpmt.kinds.shared.labelled import LabelledDeclaration, LabelledTask
from nlpmt.kinds.shared.overviews import SEPARATORS, NamedLabels, about_blanks, named_counts, one_hot
from nlpmt.kinds.shared.sequence_export import problem_types, sequence_form
from nlpmt.metrics import Metric, Tally
from nlpmt.metrics.classes import PerClass, per_class
from nlpmt.metrics.sets import label_set, set_metrics, sides
from nlpmt.model import Backbone, Encoded, Head, ScorerHead, SequenceScorer
from nlpmt.tasks import Declaration, as_tuple, gold, is_list, register_kind
from nlpmt.tasks.hf_export import ExportForm
from nlpmt.tasks.labels import distinct_labels, label_ids, label_key
from nlpmt.tasks.missing import markers_of
from nlpmt.tasks.overview import EMPTY, Constant, Splits
from nlpmt.tasks.texts import check_texts, encode_texts, with_labels

_DELIMITER = re.compile(r"[,;|]")
_SPACED_FLAGS = re.compile(r"\s*[01](?:\s+[01])+\s*")


class MultilabelHead(ScorerHead):
    """A sigmoid for each label. An example's loss is the mean over the labels."""

    reads_only_scorer = True
    weights: Tensor | None

    def __init__(self, scorer: nn.Module, weights: Sequence[float] | None) -> None:
        super().__init__(scorer)
        self.register_buffer("weights", None if weights is None else torch.tensor(weights).float(), persistent=False)

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        logits = self.scorer(encoded)
        if "labels" not in batch:
            return HeadOutput(0.0, 0.0, {"logits": logits})
        gold = batch["labels"].values.view_as(logits).float()
        total = nn.functional.binary_cross_entropy_with_logits(logits, gold, pos_weight=self.weights, reduction="sum")
        return HeadOutput(total / logits.shape[1], len(logits), {"logits": logits})


@dataclass(frozen=True)
class MultilabelDeclaration(LabelledDeclaration):
    """The label is a list, a cell of delimited names, a row or an object of flags, or a column for each flag."""

    label_separator: str | None = run_key(None, "What stands between the labels in a cell; none is `,`, `;` or `|`.")

    shared_keys = ("text_b", "label", "labels")
    usual_columns = {**Declaration.usual_columns, "label": ("labels", "label", "cats")}

    @property
    def _flags(self) -> tuple[Column, ...]:
        return columns if len(columns := as_tuple(self.label)) > 1 else ()

    @property
    def _names(self) -> tuple[str, ...]:
        return self.labels or tuple(map(str, self._flags))

    def check(self, task: str) -> None:
        if self._flags and len(self._names) != len(self._flags):
            raise ConfigError(f"tasks.{task}.labels needs one name for each of the {len(self._flags)} label columns.")

    def task_attributes(self) -> dict[str, Any]:
        return super().task_attributes() | ({"labels": self._names} if self._names else {})

    def complete(self, example: Example, record: Record) -> None:
        if self._flags:
            if any(gold(record, column) is not None for column in self._flags):
                columns = zip(self._names, self._flags, strict=True)
                example.label = [name for name, column in columns if flag_in(record, column)]
        elif record.has(column := self.column(record, "label")):
            value = literals.decoded(record.value(column))
            if not isinstance(value, dict):
                value = record.items(column) if is_list(value) else self._split(record.text(column))
            if (names := flagged(record, value, self._names)) is None:
                names = [name for name in value if name is not None and label_key(name) not in {"", *markers_of(self)}]
            example.label = names

    def _split(self, cell: str) -> list[str]:
        if cell.strip() in self._names:
            return [cell]
        if separator := self.label_separator:
            return cell.split(SEPARATOR_NAMES.get(separator.lower(), separator))
        return cell.split() if _SPACED_FLAGS.fullmatch(cell) else _DELIMITER.split(cell)


class LabelSetOverview(NamedLabels):
    def counted(self, example: Example) -> Iterable[tuple[str, str]]:
        return list(super().counted(example)) or [(EMPTY, example.where)]

    def scoring_warnings(self, splits: Splits) -> Iterable[str]:
        return about_blanks(splits, "no labels") if self.task.declaration and not self.task._saw_empty_set else ()

    def positive(self) -> None:
        return None

    def facts(self, splits: Splits) -> Iterable[str]:
        if data := splits.get("train"):
            yield f"A training example has {named_counts(data).total() / len(data):.2f} labels on average."

    def warnings(self, splits: Splits) -> Iterable[str]:
        yield from super().warnings(splits)
        if self.task._first_omission:
            yield (
                f"{self.task._first_omission} has no list of labels, and such rows are read as having none. If they "
                'are unlabelled, set missing_labels = [""].'
            )
        if not ((data := splits.get("train")) and self.task.declaration) or self.task.declaration.labels:
            return
        counts, places = named_counts(data), data.summary.label_places
        if set(counts.values()) == {len(data)}:
            yield "every training example has every label. If the cells hold flags, set labels to their names."
        elif sum(counts.values()) <= len(data) and not (self.task.label_separator or any(self._compounds(places))):
            marked = ((name, mark) for mark in SEPARATORS if mark != " " for name in places if mark in name)
            for name, mark in islice(marked, 1):
                yield f"{places[name]}: {name!r} is read as one label. {self._to_split(mark)}"

    def _to_split(self, mark: str) -> str:
        return f"If it is several, set label_separator = {format_value(mark)}."

    def constants(self, train: Dataset) -> Iterable[Constant]:
        counts = named_counts(train)
        names = [name for name in counts if 2 * counts[name] > len(train)] or [counts.most_common(1)[0][0]]
        yield repr(names), label_ids(self.task.labels, names)

    def constant_outputs(self, prediction: list[int], batch: Batch) -> Outputs:
        return {"logits": one_hot(prediction, len(self.task.labels), len(batch["idx"]))}

    def per_class(self, tally: Tally, scored: Dataset) -> PerClass:
        return per_class(dict(enumerate(self.task.labels)), *map(chain.from_iterable, sides(tally)), only_present=False)


@register_kind("multilabel")
class MultilabelTask(LabelledTask):
    """Examples have `text`, perhaps `text_b`, and a list of label names, which may be empty.

    `out["logits"]` is `[examples, labels]`, and `batch["labels"]` is `Ragged`, with a 0 or 1 for every label.
    """

    declared_with = MultilabelDeclaration
    report_section = sections.LabelSets()
    exportable = True
    metrics: Sequence[str] = ("micro_f1", "macro_f1", "em")
    example_count = 0
    """The number of training examples; counted along with the labels."""

    reads_file_sets = True
    _overview = LabelSetOverview
    _saw_empty_set = True  # in training, as far as is known
    _first_omission: str | None = None  # the first training row without the label's key

    def examples(self, split: str) -> Iterable[Example]:
        for example in super().examples(split):
            if example.label is None and self._fills_in(split):
                example.label = []
            yield example

    def _fills_in(self, split: str) -> bool:
        """Whether a row without the label's key has no labels. Elsewhere than in training, only if it did there."""
        declaration = self.declaration
        if not declaration or markers_of(declaration) or len(as_tuple(declaration.label)) > 1:
            return False
        return not self.options.inputs.skip_bad_rows if split == "train" else self._first_omission is not None

    def labels_of(self, example: Example) -> Iterable[object]:
        return example.label

    def check(self, example: Example, split: str) -> None:
        check_texts(example, split)
        if example.label is None:
            return
        given = example.label
        if not isinstance(given, list | tuple | set | frozenset) or any(isinstance(x, list | dict) for x in given):
            example.fail(f"the label must be a list of names, not {given!r}")
        names = self.label_names(example)
        if len(names) > 2 and set(names) <= {"0", "1"}:
            example.fail(f"the label {given!r} is a row of flags; list the names of the labels that apply")
        if self.labels:
            example.label = [self.labels[position] for position in sorted(set(self.label_ids(example)))]
        else:
            example.label = distinct_labels(Counter(names))

    @cached_property
    def _numbered(self) -> bool:
        """With two labels, `[0, 1]` could be positions or flags."""
        return len(self.labels) > 2 and super()._numbered

    def wants_survey(self) -> bool:
        return super().wants_survey() or bool(self.declaration and self.declaration.train)

    def survey(self, examples: Iterable[Example]) -> dict[str, Any]:
        empty: Counter[bool] = Counter()

        def counted() -> Iterator[Example]:
            for example in examples:
                empty[not example.label] += 1
                yield example

        found = super().survey(counted()) | {"example_count": empty.total(), "_saw_empty_set": empty[True] > 0}
        omissions = (example.where for example in super().examples("train") if example.label is None)
        first = next(omissions, None) if self._fills_in("train") else None
        return found | ({"_first_omission": Path(first).name} if first else {})

    def class_weights(self) -> list[float] | None:
        """The weight of each label's positive examples. `balanced` gives them as much in all as the negative ones."""
        if self.options.head.class_weights != "balanced":
            return super().class_weights()
        total = self.example_count
        return [(total - own) / own if 0 < own < total else 1.0 for own in self.label_counts] or None

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        def flags(example: Example) -> Flags:
            return Flags(self.label_ids(example), len(self.labels))

        return with_labels(encode_texts(examples, tokenizer), examples, flags)

    def build_head(self, backbone: Backbone) -> Head:
        return MultilabelHead(SequenceScorer(backbone, self.options.head, len(self.labels)), self.class_weights())

    def _fits_stock_head(self, config: Any) -> bool:
        return "multi_label_classification" in problem_types(config)

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        return sequence_form(self, head, MultilabelHead, tokenizer, self.labels, "multi_label_classification")

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        return {
            "gold": [label_set((row > 0).numpy()) for row in batch["labels"]],
            "predicted": [label_set((row > 0).numpy()) for row in out["logits"]],
        }

    def available_metrics(self) -> Mapping[str, Metric]:
        return set_metrics(len(self.labels))

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        return [
            {"prediction": [self.labels[i] for i in _positive(row)], "probabilities": self.named(shares)}
            for row, shares in zip(out["logits"], out["logits"].sigmoid().tolist(), strict=True)
        ]


def _positive(values: Tensor) -> list[int]:
    return (values > 0).nonzero()[:, 0].tolist()
