"""Hashes that are the same in every process and on every machine."""

import hashlib
import json
import zlib
from pathlib import Path

import numpy as np


def digest(*parts: object) -> str:
    """The SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def stable_key(*parts: object) -> int:
    """A 63-bit seed made from values that JSON can hold."""
    return int(digest(*parts)[:16], 16) >> 1


def child_keys(keys: np.ndarray | int, index: np.ndarray | int) -> np.ndarray:
    """The `index`-th output of SplitMix64 seeded with each key. The two arguments broadcast."""
    x = np.atleast_1d(index).astype(np.uint64) + np.uint64(1)
    x = np.asarray(keys, dtype=np.uint64) + x * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def to_unit(keys: np.ndarray) -> np.ndarray:
    """Keys as floats in [0, 1)."""
    return (keys >> np.uint64(11)) / float(1 << 53)


def file_digest(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def file_checksum(path: Path) -> str:
    """A file's size and CRC-32: enough to detect corruption, and fast enough for gigabytes."""
    crc = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return f"{stream.tell()}-{crc:08x}"
