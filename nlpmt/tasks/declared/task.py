"""What a declared task does beyond its kind."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from nlpmt.data.example import Example
from nlpmt.data.hub import SCHEME, Address, Hub
from nlpmt.data.readers import Record
from nlpmt.errors import BadRow, DataError
from nlpmt.hashing import stable_key
from nlpmt.kinds.labelled import LabelledTask
from nlpmt.tasks.base import Task
from nlpmt.tasks.declared.holdout import Candidate, held_out
from nlpmt.tasks.declared.parsers import Parser
from nlpmt.tasks.files import DataFile

_RECORDS_SEARCHED = 100


class DeclaredTask(Task):
    hub: Hub

    def files(self, split: str) -> Sequence[DataFile]:
        """A file on the hub is fetched, and then goes by its place in the cache."""
        declared = self.file_sets[0].get(split, ())
        if not (declared and declared[0].path.startswith(SCHEME)):
            return super().files(split)
        try:
            fetched = self.hub.fetch(Address.parse(declared[0].path))
        except DataError as error:
            raise DataError(f"The {split} split of tasks.{self.name}: {error}") from error
        return [replace(declared[0], path=str(file.path.absolute())) for file in fetched]

    def survey(self, examples: Iterable[Example]) -> dict[str, Any]:
        """The training file's own order of classes is kept, since it says which is the positive one."""
        if isinstance(self, LabelledTask) and not self.labels:
            file = self.files("train")[0]
            if isinstance(file.parse, Parser):
                for record in islice(self._sound_records(file), 1):
                    self.labels = tuple(record.class_names(file.parse.column(record, "label")))
        return super().survey(examples)

    def examples(self, split: str) -> Iterator[Example]:
        """All the examples of the split's file. Where `val` is a share, `checked_examples` divides them."""
        if split != "test":
            for file in self.files(split):
                self._need_label_columns(file)
        # An empty list or CoNLL-U's "_" can be gold, but a test file with nothing else has had its gold taken out.
        blank = split == "test" and all(_is_placeholder(example.label) for example in super().examples(split))
        for example in super().examples(split):
            yield replace(example, label=None) if blank else example

    def checked_examples(self, split: str) -> Iterator[Example]:
        share = self.declaration.val if self.declaration else None
        if split == "test" or not isinstance(share, float):
            yield from super().checked_examples(split)
            return
        # A task that has seen no survey reads the file, so that the division is the same before and after one.
        whole = type(self)(self.options, self.data_dir)
        chosen = held_out(map(whole._candidate, Task.checked_examples(whole, "train")), share)
        if not chosen:
            raise DataError(f"{self.name} has too few training examples for val = {share}. Give a validation file.")
        self.skipped_rows = list(whole.skipped_rows) if split == "train" else []
        for position, example in enumerate(Task.checked_examples(whole, "train")):
            if (position in chosen) == (split == "val"):
                try:
                    self.check(example, split)  # against what the survey found
                except BadRow as error:
                    self._reject(split, error)
                else:
                    yield example

    def _candidate(self, example: Example) -> Candidate:
        names: list[str] = []
        if isinstance(self, LabelledTask):
            names = self.label_names(example)
            names = names if self.labels_differ_by_case else [" ".join(name.casefold().split()) for name in names]
        asks_about_text = self.kind in ("extractive_qa", "multiple_choice") and example.text_b is not None
        draw = stable_key(example.text) if asks_about_text else stable_key(example.text, example.text_b)
        together = asks_about_text or self.kind == "span_classification"
        return Candidate(draw, draw if together else None, frozenset(names))

    def _need_label_columns(self, file: DataFile) -> None:
        """A wrong column name is one error that lists the columns, and not a malformed row on every line."""
        if not isinstance(file.parse, Parser):
            return
        complaint = None
        for record in self._sound_records(file):
            file.parse.check_columns(self.name, record)
            try:
                for column in file.parse.label_columns(record):
                    record.value(column)
                return
            except BadRow as error:
                complaint = complaint or error
        if complaint:
            raise DataError(f"{complaint} Name the right one with tasks.{self.name}.label.")

    def _sound_records(self, file: DataFile) -> Iterator[Record]:
        """Those at the top of the file. A malformed one tells nothing of the columns."""
        for record in islice(file.read(self.data_dir / file.path, file.dialect), _RECORDS_SEARCHED):
            try:
                record.has("")
            except BadRow:
                continue
            yield record


def _is_placeholder(label: object) -> bool:
    return all(item in ("_", "") for item in label) if isinstance(label, list) else label in (None, "")
