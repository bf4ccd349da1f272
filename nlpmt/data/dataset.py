"""Writes and reads a tokenised split as an Arrow file, which is memory-mapped so that processes share it."""

import hashlib
import json
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from nlpmt.batch import Batch, Ragged
from nlpmt.data.example import Example, Features, Flags
from nlpmt.errors import DataError
from nlpmt.hashing import to_unit

CHUNK = 1024
_MAX_RESIDENT_BYTES = 64 << 20
_FLAGS = pa.list_(pa.uint32())  # the width, and then the places of the ones
ROW = "row in file"  # the column by which the examples of several heads are matched
_NOT_TENSORS = ("examples", "info", "draw", "input_hash", ROW)
_RESERVED = ("input_ids", "token_type_ids", "sequence_lengths", "position", "idx", *_NOT_TENSORS)


@dataclass
class Summary:
    """What is known about a split without opening it."""

    examples: int = 0
    tokens: int = 0
    truncated: int = 0
    labelled: bool = False
    digest: str = ""  # of the examples, whatever file they came from
    encoding_digest: str = ""  # of the tensors that they became
    division: str = ""  # a hash of the rows that all the heads of its declaration hold out
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # of the readers
    unlabelled: int = 0  # rows without a label: left out of training and validation, and only predicted in a test
    withheld: int = 0  # training examples that are left out, since another task holds their rows out
    label_counts: dict[str, int] = field(default_factory=dict)
    label_places: dict[str, str] = field(default_factory=dict)  # where each label first occurs


def write_dataset(
    path: Path,
    chunks: Iterable[tuple[Sequence[Example], Sequence[Features]]],
    input_hash: Callable[[Example], int] = lambda example: 0,
    draws_by_row: bool = False,
) -> Summary:
    """Write chunks of `CHUNK` examples, of which only the last may be shorter.

    Fractions and limits go by a hash of each example. With `draws_by_row`, all the heads of a row get the same one.
    """
    summary, content, encoding = Summary(), hashlib.sha256(), hashlib.sha256()
    writer = schema = None
    with path.open("wb") as sink:
        for examples, features in chunks:
            texts = [example.to_json() for example in examples]
            columns = _columns(examples, texts, features, schema)
            columns["draw"] = _draws(examples, [str(own._row) for own in examples] if draws_by_row else texts)
            columns["input_hash"] = pa.array(list(map(input_hash, examples)), pa.uint64())
            columns[ROW] = pa.array([example._row for example in examples], pa.int64())
            rows = pa.record_batch(columns)
            schema = rows.schema
            writer = writer or pa.ipc.new_file(sink, schema)
            writer.write_batch(rows)
            content.update("\n".join([*texts, ""]).encode())
            for column in (column for name, column in sorted(columns.items()) if name not in _NOT_TENSORS):
                for values in _in_full(column):
                    encoding.update(values.data)
            summary.examples += len(examples)
            summary.tokens += len(columns["input_ids"].values)
            summary.truncated += sum(item.truncated for item in features)
        if writer:
            writer.close()
    summary.digest, summary.encoding_digest = content.hexdigest(), encoding.hexdigest()
    return summary


def _draws(examples: Sequence[Example], texts: Sequence[str]) -> pa.Array:
    keys = (text if own.group is None else repr(own.group) for own, text in zip(examples, texts, strict=True))
    return pa.array(np.frombuffer(b"".join(hashlib.sha256(key.encode()).digest()[:8] for key in keys), "<u8"))


def _in_full(column: pa.Array) -> Iterable[np.ndarray]:
    if column.type == _FLAGS:
        return (Flags(places, width).dense() for width, *places in column.to_pylist())
    return [(column.flatten() if pa.types.is_list(column.type) else column).to_numpy()]


def _columns(
    examples: Sequence[Example], texts: Sequence[str], features: Sequence[Features], schema: pa.Schema | None
) -> dict[str, pa.Array]:
    def per_token(part: int, dtype: pa.DataType) -> pa.Array:
        rows = [list(chain.from_iterable(sequence[part] for sequence in item.sequences)) for item in features]
        return pa.array(rows, pa.list_(dtype))

    names = [name for name in schema.names if name not in _RESERVED] if schema else list(features[0].tensors)
    for example, item in zip(examples, features, strict=True):
        if not item.sequences:
            example.fail("the task made no sequence of it")
        if item.tensors.keys() != set(names) or not item.tensors.keys().isdisjoint(_RESERVED):
            example.fail(f"its tensors are {list(item.tensors)}; all examples need the same, none of {_RESERVED}")
    return {
        "input_ids": per_token(0, pa.int32()),
        "token_type_ids": per_token(1, pa.int8()),
        "sequence_lengths": pa.array([[len(s.ids) for s in item.sequences] for item in features], pa.list_(pa.int32())),
        "examples": pa.array(texts),
        "info": pa.array([json.dumps(item.info, separators=(",", ":")) for item in features]),
        **{name: _numbers(name, [item.tensors[name] for item in features], schema) for name in names},
    }


def _numbers(name: str, values: list[Any], schema: pa.Schema | None) -> pa.Array:
    if all(isinstance(value, Flags) for value in values):
        return pa.array([[value.width, *value.places] for value in values], _FLAGS)
    try:
        array = pa.array([list(value) if isinstance(value, Flags) else value for value in values])
        if schema:
            return array.cast(schema.field(name).type)
        nested = pa.types.is_list(array.type)
        dtype = pa.float64() if pa.types.is_floating(array.type.value_type if nested else array.type) else pa.int64()
        return array.cast(pa.list_(dtype) if nested else dtype)
    except pa.ArrowException as error:
        raise DataError(f"The tensor {name!r} must be a number, or a flat list, of one type ({error}).") from error


class Split:
    """Examples by position."""

    def __len__(self) -> int:
        raise NotImplementedError

    def _hashes(self) -> np.ndarray:
        """A hash of each example, or of its group."""
        raise NotImplementedError

    def fraction(self, share: float) -> np.ndarray:
        """Positions of about that share of the examples: the same for every seed, and nested in any larger share."""
        return np.arange(len(self)) if share >= 1 else np.flatnonzero(to_unit(self._hashes()) <= share)

    def limited(self, limit: int | None, spread: bool) -> np.ndarray:
        """The first `limit` positions, or with `spread` a fixed sample of that size; rounded up to whole groups."""
        if limit is None or limit >= len(self):
            return np.arange(len(self))
        hashes = self._hashes()
        order = np.argsort(hashes, kind="stable") if spread else np.arange(len(self))
        while limit < len(self) and hashes[order[limit]] == hashes[order[limit - 1]]:
            limit += 1
        return np.sort(order[:limit])


class Dataset(Split):
    """Random access to a written split."""

    corpus: "Dataset | None" = None  # the documents among which its examples are searched for

    def __init__(self, path: Path, summary: Summary, first: int = 0) -> None:
        """If the file holds only a slice of a split, `first` is the position at which the slice starts."""
        self.summary, self._first = summary, first
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        reader = pa.ipc.open_file(pa.py_buffer(self._map))
        self._chunks = [reader.get_batch(number) for number in range(reader.num_record_batches)]
        self._release_pages()

    def _release_pages(self) -> None:
        """The pages stay in the page cache, but stop counting as resident memory, which job schedulers limit."""
        if len(self._map) > _MAX_RESIDENT_BYTES:
            self._map.madvise(mmap.MADV_DONTNEED)

    def __len__(self) -> int:
        return self.summary.examples

    @property
    def mean_tokens(self) -> float:
        return self.summary.tokens / len(self)

    def batch(self, positions: Sequence[int] | np.ndarray) -> Batch:
        """The examples at these positions, in that order."""
        rows = pa.concat_batches([self._chunks[at // CHUNK].slice(at % CHUNK, 1) for at in map(int, positions)])
        self._release_pages()
        examples = [Example.from_json(text) for text in rows["examples"].to_pylist()]
        return {
            "position": torch.tensor(np.asarray(positions), dtype=torch.int64) + self._first,
            "idx": [example.idx for example in examples],
            "examples": examples,
            "info": [json.loads(text) for text in rows["info"].to_pylist()],
            **{name: _tensor(rows[name]) for name in rows.schema.names if name not in _NOT_TENSORS},
        }

    def examples(self, positions: Iterable[int]) -> Iterator[Example]:
        for at in map(int, positions):
            yield Example.from_json(self._chunks[at // CHUNK]["examples"][at % CHUNK].as_py())
            if not at % CHUNK:
                self._release_pages()

    def column(self, name: str) -> np.ndarray:
        """A tensor that is one number for each example, or `input_hash`."""
        return np.concatenate([chunk[name].to_numpy() for chunk in self._chunks])

    def ragged(self, name: str) -> Ragged:
        """A tensor that is a list for each example, or `sequence_lengths`."""
        found = _tensor(pa.concat_arrays([chunk[name] for chunk in self._chunks]))
        assert isinstance(found, Ragged)
        return found

    def _hashes(self) -> np.ndarray:
        return self.column("draw")


def _tensor(column: pa.Array) -> torch.Tensor | Ragged:
    if column.type == _FLAGS:
        rows = column.to_pylist()
        widths = torch.tensor([width for width, *_ in rows])
        starts, ones = (widths.cumsum(0) - widths).tolist(), torch.zeros(int(widths.sum()), dtype=torch.int64)
        ones[[start + place for start, (_, *places) in zip(starts, rows, strict=True) for place in places]] = 1
        return Ragged(ones, widths)
    if pa.types.is_list(column.type):
        values, lengths = _tensor(column.flatten()), _tensor(column.value_lengths())
        assert isinstance(values, torch.Tensor) and isinstance(lengths, torch.Tensor)
        return Ragged(values, lengths)
    return torch.from_numpy(column.to_numpy().astype(np.float32 if pa.types.is_floating(column.type) else np.int64))
