"""The reader for Parquet files."""

import gzip
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nlpmt.data.readers import classlabels, limits
from nlpmt.data.readers.columns import Header
from nlpmt.data.readers.dialect import DETECT, Column, Dialect
from nlpmt.data.readers.record import FileInfo, Malformed, Record, Row
from nlpmt.data.readers.source import chunks, no_records, open_bytes
from nlpmt.errors import DataError


def read_parquet(path: Path, dialect: Dialect = DETECT) -> Iterator[Record]:
    """One record for each row. Rows count from 1 and take the place of lines in `where`.

    Class numbers are replaced by their names, where the file's metadata has these.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    origin = FileInfo(path, dialect.decimal, lambda: read_parquet(path, dialect))
    number = 0
    with open_bytes(path) as file:
        if not file.read(1):
            raise no_records(path)
        # Parquet is read from its end, and gzip cannot seek there.
        content = io.BytesIO(b"".join(chunks(path))) if isinstance(file, gzip.GzipFile) else file
        try:
            table = pq.ParquetFile(content)
            _check_size(path, table.metadata)
            names = table.schema_arrow.names
            header = Header(str(path), names, len(names))
            features = classlabels.features_of(table.schema_arrow.metadata)
            namers = {at: classlabels.namer(features[name]) for at, name in enumerate(names) if name in features}
            origin.class_names = partial(_class_names, features, names, header)
            for batch in table.iter_batches(batch_size=1024):
                for cells in zip(*map(_values, batch.columns), strict=True):
                    number += 1
                    try:
                        record: Record = Row(origin, number, header, _named(cells, namers) if namers else cells)
                    except ValueError as error:
                        record = Malformed(origin, number, f"{error}.")
                    yield record
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise DataError(f"{path} cannot be read as Parquet ({cause}). Export or fetch it again.") from None
    if not number:
        raise no_records(path)


def _named(cells: Sequence[Any], namers: Mapping[int, Callable[[Any], Any]]) -> list[Any]:
    return [namers[at](cell) if at in namers else cell for at, cell in enumerate(cells)]


def _class_names(features: Mapping[str, Any], names: Sequence[str], header: Header, column: Column) -> Sequence[str]:
    path: list[str] = []
    if header.find(column) is None and isinstance(column, str):
        column, *path = column.split(".")
    at = header.find(column)
    return () if at is None else classlabels.names_of(features.get(names[at]), path)


def _values(column: Any) -> list[Any]:
    """Times become text, since Python has no type for nanoseconds and a column that nobody reads must not fail."""
    import pyarrow as pa

    return (column.cast(pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()


def _check_size(path: Path, metadata: Any) -> None:
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    if size > limits.unpacked_size(path.stat().st_size):
        raise DataError(
            f"{path} unpacks to over {limits.EXPANSION} times its size, which is the limit. "
            "If it really is data, save it without compression."
        )
