"""Reads Parquet files."""

import gzip
import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nlpmt.data.readers import classlabels, limits
from nlpmt.data.readers.columns import Header
from nlpmt.data.readers.dialect import DETECT, Column, Dialect
from nlpmt.data.readers.record import FileInfo, Malformed, Record, Row
from nlpmt.data.readers.source import chunks, no_records, nonempty, open_bytes
from nlpmt.errors import DataError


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
            names = table.schema_arrow.names
            header = Header(str(path), names, len(names))
            features = classlabels.features_of(table.schema_arrow.metadata)
            decoders = {at: classlabels.decoder(features[name]) for at, name in enumerate(names) if name in features}
            origin.class_names = partial(_class_names, features, names, header)
            batches = table.iter_batches(batch_size=1024)
            rows = (list(cells) for batch in batches for cells in zip(*map(_values, batch.columns), strict=True))
            for number, cells in enumerate(nonempty(path, rows), 1):
                try:
                    for at, decode in decoders.items():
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
    return () if at is None else classlabels.names_of(features.get(names[at]), path)


def _values(column: Any) -> list[Any]:
    """Times become text: Python has no type for nanoseconds, and an unused column must not cause an error."""
    import pyarrow as pa

    return (column.cast(pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()
