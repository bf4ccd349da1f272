"""Tasks without code: a class for each entry of the config's `tasks` block."""

from dataclasses import fields
from typing import NamedTuple

from nlpmt.config import Declaration
from nlpmt.data.hub import SCHEME, Address, Hub
from nlpmt.data.readers import Dialect, extension, read_records, read_tagged
from nlpmt.errors import ConfigError
from nlpmt.kinds.classification import ClassificationTask
from nlpmt.kinds.extractive_qa import ExtractiveQATask
from nlpmt.kinds.labelled import LabelledTask
from nlpmt.kinds.masked_lm import MaskedLMTask
from nlpmt.kinds.multilabel import MultilabelTask
from nlpmt.kinds.multiple_choice import MultipleChoiceTask
from nlpmt.kinds.regression import RegressionTask
from nlpmt.kinds.span_classification import SpanClassificationTask
from nlpmt.kinds.tagging import TaggingTask
from nlpmt.tasks.base import Task
from nlpmt.tasks.declared import parsers
from nlpmt.tasks.declared.task import DeclaredTask
from nlpmt.tasks.files import DataFile


class Kind(NamedTuple):
    task: type[Task]
    parser: type[parsers.Parser]
    keys: tuple[str, ...]  # besides the common ones


KINDS = {
    kind.task.kind: kind
    for kind in (
        Kind(ClassificationTask, parsers.Parser, ("text_b", "label", "labels")),
        Kind(MultilabelTask, parsers.MultilabelParser, ("text_b", "label", "labels")),
        Kind(RegressionTask, parsers.RegressionParser, ("text_b", "label", "decimal")),
        Kind(MultipleChoiceTask, parsers.ChoiceParser, ("text_b", "label", "labels", "choices")),
        Kind(TaggingTask, parsers.TaggingParser, ("label", "labels")),
        Kind(SpanClassificationTask, parsers.SpanParser, ("text_b", "label", "labels", "spans")),
        Kind(ExtractiveQATask, parsers.AnswerParser, ("text_b", "label", "spans")),
        Kind(MaskedLMTask, parsers.TextParser, ()),
    )
}
_TABLE_KEYS = ("header", "separator", "quoting")
_COMMON_KEYS = ("kind", "train", "val", "test", "text", "id", "metrics", "encoding", *_TABLE_KEYS)
_NOT_TABLES = (".json", ".jsonl", ".ndjson", ".parquet", ".conllu")


def declare(name: str, declaration: Declaration) -> type[Task]:
    """The class of a declared task. The declaration is checked, and no file is read yet."""
    d, kind = declaration, KINDS[declaration.kind]
    paths = {split: path for split in ("train", "val", "test") if isinstance(path := getattr(d, split), str)}
    _check(name, d, list(paths.values()))
    _check_addresses(name, paths)
    if isinstance(d.val, float):
        paths["val"] = paths["train"]
    parse = kind.parser(d)
    parse.check_columns(name)
    dialect = Dialect(d.header, d.separator, d.quoting, d.encoding, d.decimal, parse.columns())
    read = read_tagged if kind.task is TaggingTask else read_records
    members = {
        "name": name,
        "declaration": d,
        "hub": Hub(),
        "file_sets": [{split: [DataFile(path, parse, dialect, read)] for split, path in paths.items()}],
        "labels": parse.labels() if issubclass(kind.task, LabelledTask) else (),
        "metrics": d.metrics or kind.task.metrics,
        "val_is_ordered": True,  # a user's file may well be sorted
    }
    return type(name, (DeclaredTask, kind.task), {**members, "__module__": __name__})


def _check(name: str, d: Declaration, paths: list[str]) -> None:
    """Refuse what would otherwise be without effect, or could not be read."""
    if not paths or (isinstance(d.val, float) and d.train is None):
        raise ConfigError(f"tasks.{name} has no training file. Set tasks.{name}.train.")
    no_table = all(extension(path) in _NOT_TABLES for path in paths)
    for key in (field.name for field in fields(d) if getattr(d, field.name) is not None):
        if key not in (*_COMMON_KEYS, *KINDS[d.kind].keys):
            takers = ", ".join(other for other, kind in KINDS.items() if key in kind.keys)
            raise ConfigError(f"tasks.{name}.{key} does not apply to {d.kind}, only to {takers}. Remove it.")
        if key in _TABLE_KEYS and no_table:
            raise ConfigError(f"tasks.{name}.{key} applies to tables, and {paths[0]} is not one. Remove it.")
    if isinstance(d.label, tuple) and len(d.label) > 1:
        if d.kind != "multilabel":
            raise ConfigError(f"tasks.{name}.label names several columns. Give one, or set kind = multilabel.")
        if d.labels and len(d.labels) != len(d.label):
            raise ConfigError(f"tasks.{name}.labels needs one name for each of the {len(d.label)} label columns.")
    if d.kind == "extractive_qa" and isinstance(d.spans, tuple) and len(d.spans) > 1:
        raise ConfigError(f"tasks.{name}.spans must be the one column that says where the answers start.")


def _check_addresses(name: str, paths: dict[str, str]) -> None:
    for split, path in paths.items():
        if path.startswith((SCHEME, "http:", "https:")):
            try:
                Address.parse(path)
            except ValueError as error:
                raise ConfigError(f"tasks.{name}.{split} = {path} names no file on the hub: {error}.") from None
