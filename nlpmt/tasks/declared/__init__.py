"""Tasks without code: a class for each entry of the config's `tasks` block."""

from nlpmt.config.keys import KINDS
from nlpmt.data.hub import SCHEME, Address, Hub
from nlpmt.data.readers import Dialect, extension
from nlpmt.errors import ConfigError
from nlpmt.tasks.base import Task
from nlpmt.tasks.declaration import Declaration, all_columns, refuse_label_as_input
from nlpmt.tasks.declared.task import DeclaredTask
from nlpmt.tasks.files import DataFile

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
