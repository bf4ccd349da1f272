"""The folder layouts and record parsers that several benchmarks share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from nlpmt.data import Column, Dialect, Example, Record, read_records
from nlpmt.tasks import Columns, DataFile, FileSet, Parse, Reader, identifier, spelling

TSV = Dialect(header=True, separator="\t", quoting=False)
BARE_TSV = replace(TSV, header=False)
CSV = Dialect(header=True, separator=",", quoting=True)
SPLITS = ("train", "val", "test")


def layout(
    pattern: str, parse: Parse, dialect: Dialect = Dialect(), read: Reader = read_records, **names: str
) -> FileSet:
    """One file for each split. The `{}` in `pattern` stands for the split, or for its name in `names`."""
    return {split: [DataFile(pattern.format(names.get(split, split)), parse, dialect, read)] for split in SPLITS}


def jiant2(folder: str, parse: Parse) -> FileSet:
    """The layout in which jiant 2 keeps every task."""
    return layout(f"{folder}/{{}}.jsonl", without_placeholders(parse))


def both_jiants(folder: str, parse: Parse) -> list[FileSet]:
    """For JSON lines that the two versions keep alike, but for the letter case of the folder."""
    return [layout(f"{folder}/{{}}.jsonl", without_placeholders(parse)), jiant2(folder.lower(), parse)]


def one_file(path: str, parse: Parse, dialect: Dialect = Dialect()) -> FileSet:
    """A diagnostic's file, which is both its val and its test split."""
    return {split: [DataFile(path, parse, dialect)] for split in ("val", "test")}


def own_id(record: Record, column: Column = "idx") -> int | str | None:
    """The record's id, if it has one."""
    return identifier(record, column) if record.has(column) else None


def check_version(record: Record) -> None:
    """SuperGLUE mended WiC and MultiRC after its first release. jiant 2's copies name no version."""
    if record.has("version") and record.text("version") != "1.1":
        record.fail(f"this is version {record.text('version')} of the data. Download version 1.1.")


@dataclass(frozen=True)
class Pair:
    """Two texts of a JSON object, with its `label` and `idx` where it has them."""

    text: str = "premise"
    text_b: str = "hypothesis"

    def __call__(self, record: Record) -> Iterator[Example]:
        for example in Columns(self.text, self.text_b, "label")(record):
            example.idx = own_id(record)
            yield example


@dataclass(frozen=True)
class Relabelled:
    """Gives some labels another name. None stands for no label."""

    parse: Parse
    names: Mapping[str, str | None]

    def __call__(self, record: Record) -> Iterator[Example]:
        for example in self.parse(record):
            if example.label is not None:
                example.label = self.names.get(spelling(example.label), example.label)
            yield example


def without_placeholders(parse: Parse) -> Parse:
    """jiant 2 writes -1 where a label is withheld."""
    return Relabelled(parse, {"-1": None})
