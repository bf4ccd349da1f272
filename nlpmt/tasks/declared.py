"""Makes a task class of each entry of the config's `tasks` block. It reads the declared files, from disk or the hub."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from nlpmt.config.keys import KINDS
from nlpmt.data import Dialect, Example, Record, extension
from nlpmt.data.hub import SCHEME, Address, Hub
from nlpmt.errors import BadRow, ConfigError, DataError
from nlpmt.hashing import stable_key
from nlpmt.tasks.base import Task
from nlpmt.tasks.declaration import Declaration, all_columns, label_columns, refuse_label_as_input
from nlpmt.tasks.files import DataFile
from nlpmt.tasks.holdout import Candidate, held_out

_RECORDS_SEARCHED = 100


class DeclaredTask(Task):
    declaration: Declaration
    hub: Hub
    reads_file_sets = True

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
        share = self.declaration.val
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
        group = self.holdout_group(example)
        draw = stable_key(*(group or (example.text, example.text_b)))
        return Candidate(draw, draw if group else None, frozenset(self.holdout_strata(example)))

    def _need_label_columns(self, file: DataFile) -> None:
        """A wrong column name is one error that lists the columns, and not a malformed row on every line."""
        complaint = None
        for record in first_records(self, file):
            refuse_label_as_input(self.declaration, self.name, record)
            try:
                for column in label_columns(self.declaration, record):
                    record.value(column)
                return
            except BadRow as error:
                complaint = complaint or error
        if complaint:
            raise DataError(f"{complaint} Name the right one with tasks.{self.name}.label.")


def first_records(task: Task, file: DataFile) -> Iterator[Record]:
    """The well-formed ones at the top of the file. A malformed one tells nothing of the columns."""
    for record in islice(file.read(task.data_dir / file.path, file.dialect), _RECORDS_SEARCHED):
        try:
            record.has("")
        except BadRow:
            continue
        yield record


def _is_placeholder(label: object) -> bool:
    return all(item in ("_", "") for item in label) if isinstance(label, list) else label in (None, "")


_NOT_TABLES = (".json", ".jsonl", ".ndjson", ".parquet", ".conllu")


def declare(name: str, declaration: Declaration) -> type[Task]:
    """The class of a declared task. The declaration is checked, and no file is read yet."""
    d, kind = declaration, KINDS[declaration.kind]
    paths = {split: path for split in ("train", "val", "test") if isinstance(path := getattr(d, split), str)}
    _check_files(name, d, paths)
    d.check(name)
    refuse_label_as_input(d, name)
    if isinstance(d.val, float):
        paths["val"] = paths["train"]
    dialect = Dialect(d.header, d.separator, d.quoting, d.encoding, d.decimal, all_columns(d))
    members = {
        **d.task_attributes(),
        "name": name,
        "declaration": d,
        "hub": Hub(),
        "file_sets": [{split: [DataFile(path, d, dialect, d.read)] for split, path in paths.items()}],
        "metrics": d.metrics or kind.metrics,
        "val_is_ordered": True,  # a user's file may well be sorted
    }
    return type(name, (DeclaredTask, kind), {**members, "__module__": __name__})


def _check_files(name: str, d: Declaration, paths: dict[str, str]) -> None:
    if not paths or (isinstance(d.val, float) and d.train is None):
        raise ConfigError(f"tasks.{name} has no training file. Set tasks.{name}.train.")
    for key in ("header", "separator", "quoting"):
        if getattr(d, key) is not None and all(extension(path) in _NOT_TABLES for path in paths.values()):
            first = next(iter(paths.values()))
            raise ConfigError(f"tasks.{name}.{key} applies to tables, and {first} is not one. Remove it.")
    for split, path in paths.items():
        if path.startswith((SCHEME, "http:", "https:")):
            try:
                Address.parse(path)
            except ValueError as error:
                raise ConfigError(f"tasks.{name}.{split} = {path} names no file on the hub: {error}.") from None
