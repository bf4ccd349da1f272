"""Reads Parquet files, with the class names that Hugging Face's `datasets` stores in their metadata.

A file that `data.tables` wrote for data from Python is read as its owner knows that data: see `table_metadata`.
"""

import gzip
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nlpmt.data.readers import jsonvalues, limits
from nlpmt.data.readers.columns import Header
from nlpmt.data.readers.dialect import DETECT, Column, Dialect
from nlpmt.data.readers.record import FileInfo, Malformed, Record, Row
from nlpmt.data.readers.source import chunks, no_records, nonempty, open_bytes
from nlpmt.errors import DataError

_OWN = b"nlpmt"


class _Position(int):
    """A row's place in a data frame, a Dataset or a list."""

    def __str__(self) -> str:
        return f"iloc[{int(self)}]"


class _NumberedHeader(Header):
    """Where columns have numbers for names, as in a frame that was read without a header, a number is a name."""

    def _search(self, column: Column) -> int | None:
        if (at := super()._search(str(column))) is None and isinstance(column, int):
            raise self.missing(str(column))
        return at


def table_metadata(features: Mapping[str, Any], as_json: Sequence[int]) -> dict[bytes, str]:
    """Marks a file as data from Python. The columns at the positions `as_json` hold each cell as JSON."""
    return {b"huggingface": json.dumps({"info": {"features": features}}), _OWN: json.dumps({"json": as_json})}


def read_parquet(path: Path, dialect: Dialect = DETECT) -> Iterator[Record]:
    """One record for each row. Rows count from 1 and take the place of lines in `where`.

    Class numbers are replaced by their names, where the file's metadata has them.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    origin = FileInfo(path, dialect.decimal, lambda: read_parquet(path, dialect))
    with open_bytes(path) as file:
        if not file.read(1):
            raise no_records(path)
        # Parquet is read from its end, and gzip cannot seek there.
        content = io.BytesIO(b"".join(chunks(path))) if isinstance(file, gzip.GzipFile) else file
        try:
            table = pq.ParquetFile(content)
            size = sum(table.metadata.row_group(group).total_byte_size for group in range(table.num_row_groups))
            limits.check_unpacked_size(path, size, "save it without compression")
            names, metadata = table.schema_arrow.names, table.schema_arrow.metadata or {}
            from_python, features = _OWN in metadata, _features_of(metadata)
            numbered = from_python and any(name.isdecimal() for name in names)
            header = (_NumberedHeader if numbered else Header)(str(path), names, len(names))
            as_json = json.loads(metadata[_OWN])["json"] if from_python else ()
            decoders: list[tuple[int, Callable[[Any], Any]]] = [(at, jsonvalues.parse) for at in as_json]
            decoders += [(at, _decoder(features[name])) for at, name in enumerate(names) if name in features]
            origin.class_names = partial(_class_names, features, names, header)
            batches = table.iter_batches(batch_size=1024)
            rows = (list(cells) for batch in batches for cells in zip(*map(_values, batch.columns), strict=True))
            for position, cells in enumerate(nonempty(path, rows)):
                number = _Position(position) if from_python else position + 1
                try:
                    for at, decode in decoders:
                        cells[at] = decode(cells[at])
                except ValueError as error:
                    yield Malformed(origin, number, f"{error}.")
                else:
                    yield Row(origin, number, header, cells)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise DataError(f"{path} cannot be read as Parquet ({cause}). Export or fetch it again.") from None


def _class_names(features: Mapping[str, Any], names: Sequence[str], header: Header, column: Column) -> Sequence[str]:
    path: list[str] = []
    if header.find(column) is None and isinstance(column, str):
        column, *path = column.split(".")
    at = header.find(column)
    return () if at is None else names_of(features.get(names[at]), path)


def _values(column: Any) -> list[Any]:
    """Times become text: Python has no type for nanoseconds, and an unused column must not cause an error."""
    import pyarrow as pa

    return (column.cast(pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()


_NO_LABEL = -1


def _features_of(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    """Raises ValueError if the metadata is not JSON."""
    described = json.loads(metadata.get(b"huggingface", b"{}"))
    for key in ("info", "features"):
        described = described.get(key) if isinstance(described, dict) else None
    return class_features(described) if isinstance(described, dict) else {}


def class_features(features: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the columns that hold class labels."""
    return {name: feature for name, feature in features.items() if '"ClassLabel"' in json.dumps(feature)}


def names_of(feature: Any, path: Sequence[str] = ()) -> Sequence[str]:
    """The class names of a label or a list of labels, in order. `path` leads to it through nested fields."""
    feature = _item(feature)
    for step in path:
        feature = _item(feature.get(step)) if isinstance(feature, dict) else None
    is_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    return tuple(map(str, feature["names"])) if is_label and isinstance(feature.get("names"), list) else ()


def _decoder(feature: Any) -> Callable[[Any], Any]:
    """A function that replaces the class numbers in a value by names, and raises ValueError at an unknown number.

    The label -1 becomes None, or "" inside a list.
    """
    names, inner = names_of(feature), _item(feature)
    is_struct = isinstance(inner, dict) and not isinstance(inner.get("_type"), str)
    members = {key: _decoder(member) for key, member in inner.items()} if is_struct else {}

    def decode(value: Any, no_label: str | None = None) -> Any:
        if isinstance(value, list):
            return [decode(item, "") for item in value]
        if isinstance(value, dict):
            return {key: members[key](item) if key in members else item for key, item in value.items()}
        if not names or type(value) is not int:
            return value
        if not _NO_LABEL <= value < len(names):
            last = len(names) - 1
            raise ValueError(f"the row holds the class {value}, and the file's metadata names only 0 to {last}")
        return no_label if value == _NO_LABEL else names[value]

    return decode


def _item(feature: Any) -> Any:
    """The feature of a list's items. `datasets` writes a list as `[item]`, or as a Sequence or List with `feature`."""
    if isinstance(feature, list) and feature:
        return _item(feature[0])
    if isinstance(feature, dict) and isinstance(feature.get("_type"), str) and "feature" in feature:
        return _item(feature["feature"])
    return feature
