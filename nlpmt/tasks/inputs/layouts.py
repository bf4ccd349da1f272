"""Works out which of a task's file layouts an input file has.

Names of columns are proof enough. Positions are not: GLUE's dev file, read as its test file, has labels for texts.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice, takewhile
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple, NoReturn

from nlpmt.console import log
from nlpmt.data import Column, Dialect, Example, Record, extension
from nlpmt.data.readers import workbook
from nlpmt.data.readers.views import Nulled, Watched
from nlpmt.errors import DataError
from nlpmt.tasks.base import Task, checked_inputs, key_path
from nlpmt.tasks.declaration import as_tuple, dialect_of, reader_of
from nlpmt.tasks.files import DataFile, Parse, Reader
from nlpmt.tasks.inputs.fields import Fields

Read = Callable[[], Iterable[Example]]
SPLIT = "test"  # the one that may be labelled or not
_SAMPLE = 200
_FORMATS = {name: name for name in (".csv", ".txt", ".parquet", ".conllu")}
_FORMATS |= dict.fromkeys(workbook.EXTENSIONS, ".xlsx")
_FORMATS |= dict.fromkeys((".json", ".jsonl", ".ndjson"), ".json") | dict.fromkeys((".conll", ".iob", ".bio"), ".conll")


class InputFile(NamedTuple):
    path: Path
    name: str  # in messages


@dataclass(frozen=True)
class Reading:
    """How a task reads a file."""

    file: InputFile
    how: str  # in words
    examples: Read
    records: Callable[[], Iterable[Record]]
    follows_records: bool  # the examples come in the records' order, each with the `where` of its record

    def where(self, record: Record) -> str:
        return record.where.replace(str(self.file.path), self.file.name)


def reading_of(task: Task, file: InputFile, scratch: Path, with_labels: bool = True) -> Reading:
    """`file` has an absolute path. `scratch` is a folder that lasts as long as it is read."""
    with _called(*file):
        found = _Search(task, file, scratch, with_labels).choose()
    log.info("%s: reading %s %s.", task.name, file.name, found.how)
    return replace(found, examples=partial(_renamed, found.examples, *file))


def examples_of(task: Task, readings: Sequence[Reading]) -> Iterator[Example]:
    """The checked examples of the files, as one split."""
    return checked_inputs(task, lambda: chain.from_iterable(reading.examples() for reading in readings))


@dataclass(frozen=True)
class _Fit:
    """A layout that makes examples of the file's first records."""

    layout: str
    file: DataFile
    named_alike: bool
    by_position: bool


class _Search:
    def __init__(self, task: Task, given: InputFile, scratch: Path, with_labels: bool) -> None:
        self.task, self.given, self.path, self.scratch = task, given, given.path, scratch
        self.with_labels = with_labels
        self.fields = Fields(task)
        self.reader = reader_of(self.fields.declaration)
        self._first_records = cache(lambda read, dialect: list(islice(read(self.path, dialect), _SAMPLE)))
        self.complaints: dict[str, str] = {}

    def choose(self) -> Reading:
        task = self.task
        fits = []
        for fit in self._fits():
            if task.declaration or not fit.by_position:
                return self._own(fit)
            fits.append(fit)
        dialect = Dialect(columns=self.fields.columns)
        if declared := task.declaration:
            dialect = replace(
                dialect, encoding=declared.encoding, decimal=declared.decimal, sheet=dialect_of(declared).sheet
            )
        table = DataFile(str(self.path), self.fields, dialect, self._hiding_labels(self.reader))
        has_names = bool(self._trial("a table", table))
        fits = [fit for fit in fits if has_names or self._needs_no_names(fit)]
        for fit in fits:
            # A task that names no columns may well keep something else than its text under the heading "text".
            unopposed = not has_names or (fit.named_alike and not task.input_names)
            if (has_names and self._agrees(fit.file)) or (unopposed and self._gold(self._own(fit).examples)):
                return self._own(fit)
        if fits and not has_names:
            return self._own(min(fits, key=lambda fit: fit.file.dialect.header is not False))
        if not task.file_sets and (found := self._through_code(has_names)):
            return Reading(self.given, *found, partial(table.read, self.path, dialect), follows_records=False)
        if has_names:
            return self._with("by the names of its columns", table, type(task).examples if declared else Task.examples)
        self._give_up()

    def _needs_no_names(self, fit: _Fit) -> bool:
        """Under an unknown header, positions may hold anything, unless the file lies where training would read it."""
        in_its_place = self._likeness(fit.layout) == len(Path(fit.layout).parts)
        return fit.file.dialect.header is False or in_its_place or (fit.named_alike and not self.task.input_names)

    def _own(self, fit: _Fit) -> Reading:
        how = "as the task declares" if self.task.declaration else f"like {fit.layout}"
        return self._with(how, fit.file, type(self.task).examples)

    def _with(self, how: str, file: DataFile, examples: Callable[[Task, str], Iterable[Example]]) -> Reading:
        view = _reading(self.task, file)

        def records() -> Iterator[Record]:
            for own in view.files(SPLIT):
                yield from own.read(view.data_dir / own.path, own.dialect)

        follows = examples is Task.examples or self.task.reads_file_sets
        return Reading(self.given, how, partial(examples, view, SPLIT), records, follows)

    def _hiding_labels(self, read: Reader) -> Reader:
        if self.with_labels:
            return read
        columns = (*self.fields.names["label"], *as_tuple(self.fields.declaration.label))
        return lambda path, dialect: (Nulled(record, columns) for record in read(path, dialect))

    def _fits(self) -> Iterator[_Fit]:
        """The likeliest first: by the file's name, and then by its format."""
        splits = (
            own for files in self.task.file_sets for name, own in files.items() if name not in self.task._reads_also
        )
        layouts = [(file, len(split)) for split in splits for file in split]
        layouts.sort(key=lambda item: (-self._likeness(item[0].path), _format(item[0].path) != _format(self.path)))
        for layout, siblings in layouts:
            file = replace(layout, path=str(self.path))
            if converted := _format(layout.path) != _format(self.path):
                kept = layout.dialect if self.task.declaration else Dialect(columns=self.fields.columns)
                file = replace(file, dialect=replace(kept, separator=None, quoting=None), read=self.reader)
            with suppress(DataError):  # a task may point its parser at a file beside the data
                [file] = _reading(self.task, file).files(SPLIT)
            file = replace(file, read=self._hiding_labels(file.read))
            asked: set[Column] = set()
            quiet = converted and not self.task.declaration
            examples = self._trial(None if quiet else layout.path, file, asked)
            fit = _Fit(layout.path, file, self._likeness(layout.path) > 0, any(type(at) is int for at in asked))
            if examples == [] and asked and fit.named_alike:  # its own file, of which the task leaves these rows out
                yield replace(fit, by_position=False)
            # Where a split has several files, such as MNLI's halves, only the name tells which of them this is.
            mistakable = examples and examples[0].meta and siblings > 1 and not fit.named_alike
            if examples and not mistakable and not (quiet and fit.by_position):
                yield fit

    def _likeness(self, layout: str | Path) -> int:
        """How many of the last parts of its path the file shares with a layout."""
        pairs = zip(reversed(self.path.parts), reversed(Path(layout).parts), strict=False)
        return len(list(takewhile(lambda pair: pair[0].removesuffix(".gz") == pair[1].removesuffix(".gz"), pairs)))

    def _trial(self, title: str | None, file: DataFile, asked: set[Column] | None = None) -> list[Example] | None:
        """The examples of the first record that gives any; None if there are errors instead."""
        errors = []
        try:
            for record in self._first_records(file.read, file.dialect):
                try:
                    if examples := list(file.parse(record if asked is None else Watched(record, asked))):
                        return examples
                except DataError as error:
                    errors.append(error)
        except DataError as error:
            errors.append(error)
        if errors and title:
            self.complaints.setdefault(str(errors[0]), title)
        return None if errors else []

    def _gold(self, read: Read) -> bool | None:
        """Whether the first examples are labelled; None if they are not sound."""
        try:
            sample = list(islice(checked_inputs(self.task, read), _SAMPLE))
        except DataError:
            return None
        return self.task.has_gold(sample[0]) if sample else None

    def _agrees(self, file: DataFile) -> bool:
        """Whether the header's names stand at the layout's positions."""

        def content(parse: Parse, record: Record) -> list[Any]:
            return [(example.text, example.text_b, example.label) for example in parse(record)]

        verdicts = []
        for record in self._first_records(file.read, file.dialect):
            with suppress(DataError):
                if own := content(file.parse, record):
                    verdicts.append(own == content(self.fields, record))
        return bool(verdicts) and all(verdicts)

    def _through_code(self, has_names: bool) -> tuple[str, Read] | None:
        """A plugin's own `examples`, if it reads one file below `data_dir`: the input is put in that file's place."""
        for split in ("val", "test"):
            folder = Path(mkdtemp(dir=self.scratch))
            view = copy(self.task)
            view.data_dir = folder
            read = partial(view.examples, split)
            wanted = _missing_file(read)
            if not wanted or not wanted.resolve().is_relative_to(folder.resolve()):
                continue
            if _format(wanted) != _format(self.path):
                continue
            wanted.parent.mkdir(parents=True, exist_ok=True)
            wanted.symlink_to(self.path)
            read_here, layout = partial(_renamed, read, wanted, str(self.path)), wanted.relative_to(folder)
            try:
                next(iter(read_here()), None)
                gold = self._gold(read_here)
            except Exception as error:  # a plugin's parser may fail in any way on a file that is not its own
                self.complaints.setdefault(str(error), str(layout))
                continue
            if gold or not has_names or (gold is not None and self._likeness(layout)):
                return f"like {layout}", read_here
        return None

    def _give_up(self) -> NoReturn:
        name = self.task.name
        remedy = f"A table for {name} needs the columns {self.fields.expected()}."
        if self.task.declaration:
            remedy += f""" To read others, add --overrides "{key_path(self.task, "text")} = NAME"."""
        if len(self.complaints) == 1:
            raise DataError(f"{next(iter(self.complaints))} {remedy}")
        tried = [f"  Read as {title}: {problem}" for problem, title in self.complaints.items()]
        raise DataError("\n".join([f"{self.path} is in none of the layouts of {name}.", *tried, remedy]))


def _reading(task: Task, file: DataFile) -> Task:
    """A copy of the task that has no other file than this."""
    view = copy(task)
    view.file_sets = [{SPLIT: [file]}]
    return view


def _format(path: Path | str) -> str:
    return _FORMATS.get(extension(path), ".tsv")


def _missing_file(read: Read) -> Path | None:
    try:
        next(iter(read()), None)
    except Exception as error:
        for cause in (error, error.__context__):
            if isinstance(cause, FileNotFoundError) and cause.filename:
                return Path(cause.filename)
    return None


def _renamed(read: Read, path: Path, name: str) -> Iterator[Example]:
    with _called(path, name):
        for example in read():
            renamed = copy(example)
            renamed.where = example.where.replace(str(path), name)
            yield renamed


@contextmanager
def _called(path: Path, name: str) -> Iterator[None]:
    """Messages name the file as the user did, and not by the place of its copy."""
    try:
        yield
    except DataError as error:
        raise type(error)(str(error).replace(str(path), name)) from None
