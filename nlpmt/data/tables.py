"""Hashes a data frame, a `datasets.Dataset` or a list of dicts, and writes it as a Parquet file."""

import hashlib
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlpmt.data.readers.parquet import class_features, table_metadata
from nlpmt.errors import DataError

_BATCH = 1024
_SURROGATE = re.compile("[\ud800-\udfff]")
_ARROW_TYPES = {str: "string", int: "int64", float: "float64", bool: "bool"}
_JSON = json.JSONEncoder(separators=(",", ":"))


class DataInMemory:
    """Data in memory. Its `digest` covers the column names, the class names and the cells, and no frame's index."""

    def __init__(self, data: Any, key: str) -> None:
        """`key` names the data in messages."""
        self.features = features_of(data)
        self._data, self._columns = _opened(data, key)
        if not (len(self._data) and self._columns):
            raise DataError(f"{key} is empty: it has {len(self._data):,} rows and {len(self._columns)} columns.")
        self._names = list(map(str, self._columns))
        self._types: list[set[type]] = [set() for _ in self._columns]
        content = hashlib.sha256(json.dumps([self._names, self.features], sort_keys=True).encode())
        for columns in self._batches():
            for types, cells in zip(self._types, columns, strict=True):
                types.update(_stored_type(cell) for cell in cells if cell is not None)
            content.update("".join(map(_JSON.encode, zip(*columns, strict=True))).encode())
        self.digest = content.hexdigest()

    def write(self, path: Path) -> None:
        """A column of lists, dicts or mixed types is written as JSON, since Arrow would refuse or convert its cells."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        types = [_ARROW_TYPES.get(next(iter(own), str)) if len(own) < 2 else None for own in self._types]
        as_json = [at for at, own in enumerate(types) if own is None]
        fields = [(name, own or "string") for name, own in zip(self._names, types, strict=True)]
        schema = pa.schema(fields, table_metadata(self.features, as_json))
        with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
            for columns in self._batches():
                for at in as_json:
                    columns[at] = list(map(_JSON.encode, columns[at]))
                writer.write_batch(pa.record_batch(columns, schema=schema))

    def _batches(self) -> Iterator[list[list[Any]]]:
        """The cells of some rows at a time, by column."""
        data = self._data
        for rows in (slice(start, start + _BATCH) for start in range(0, len(data), _BATCH)):
            if isinstance(data, Sequence):
                columns = [[row.get(name) for row in data[rows]] for name in self._columns]
            elif _is(data, "pandas", "DataFrame"):
                columns = [column.tolist() for _, column in data.iloc[rows].items()]
            else:
                columns = [column.to_pylist() for column in data[rows].columns]
            yield [list(map(_plain, cells)) for cells in columns]


def features_of(data: Any) -> dict[str, Any]:
    """The features of a Dataset's columns that hold class labels."""
    return class_features(data.features.to_dict()) if _is(data, "datasets", "Dataset") else {}


def _is(value: object, library: str, name: str) -> bool:
    """Whoever holds one of a library's objects has imported it."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _opened(data: Any, key: str) -> tuple[Any, list[Any]]:
    """The data in a form that can be sliced, and its columns."""
    if _is(data, "pandas", "DataFrame"):
        return data, list(data.columns)
    if _is(data, "datasets", "Dataset"):
        if data.format["type"] == "custom":
            raise DataError(f"{key} has a transform, which is no part of its data. Apply the function with map.")
        return data.with_format("arrow"), data.column_names  # no image or sound is decoded
    if not isinstance(data, list | tuple):
        raise DataError(f"{key} cannot be of the type {type(data).__name__}. {_remedy(data)}")
    for position, row in enumerate(data):
        if not isinstance(row, Mapping):
            found = f"a {type(row).__name__}" if hasattr(row, "shape") else f"{row!r:.60}"
            raise DataError(f'{key}[{position}] is {found}. Each row must be a dict, such as {{"text": "..."}}.')
    return data, list(dict.fromkeys(name for row in data for name in row))


def _remedy(data: Any) -> str:
    if _is(data, "datasets", "DatasetDict") or _is(data, "datasets", "IterableDatasetDict"):
        return f"Give one of its splits: {', '.join(f'data[{str(split)!r}]' for split in data)}."
    if _is(data, "datasets", "IterableDataset"):
        return "A stream may differ each time it is read. Give Dataset.from_list(list(data), data.features)."
    return "Give a file's name, a pandas data frame, a datasets.Dataset, or a list with a dict for each row."


def _plain(value: Any) -> Any:
    """As JSON would hold it, and the same in every process. No cell is refused, since its column may go unused."""
    if isinstance(value, str):
        return str.__str__(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas' own nulls
        return None
    if isinstance(value, int):
        return value if isinstance(value, bool) else int(value)
    if isinstance(value, float):
        return float(value) if value == value else None
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    elif hasattr(type(value), "tolist") and type(listed := value.tolist()) is not type(value):  # numpy, torch
        return _plain(listed)
    elif type(value).__str__ is not object.__str__:  # a date or a Decimal; the default holds an address
        return str(value)
    return {"Python object": type(value).__name__}


def _stored_type(cell: Any) -> type:
    """`object` for what Arrow cannot hold as it is."""
    if isinstance(cell, str) and not cell.isascii() and _SURROGATE.search(cell):
        return object
    return object if isinstance(cell, int) and cell.bit_length() > 63 else type(cell)
