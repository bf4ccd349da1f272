"""Size limits, far above real use, that stop a damaged file from filling the memory."""

from pathlib import Path

from nlpmt.errors import DataError

LINE_LENGTH = 16_000_000  # characters in a line, a quoted cell or one record of a JSON document
JSON_DEPTH = 100
SENTENCE_LENGTH = 100_000  # lines in a CoNLL sentence
EXPANSION = 200  # text compresses by a factor of 3 to 30
ALWAYS_UNPACKED = 64 << 20  # bytes


def check_unpacked_size(path: Path, size: int, remedy: str) -> None:
    if size > ALWAYS_UNPACKED and size > EXPANSION * path.stat().st_size:
        raise DataError(
            f"{path} unpacks to over {EXPANSION} times its size, which is the limit. If it really is data, {remedy}."
        )
