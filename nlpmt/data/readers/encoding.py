"""Finds a text file's encoding from its byte order mark, or with charset-normalizer."""

import codecs
import re
from collections.abc import Iterable
from itertools import islice

from charset_normalizer import from_bytes

UNDECODED = re.compile("[\udc80-\udcff]")  # what the surrogateescape handler makes of an invalid byte

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_BOMS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}
_WIDE = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_PASSAGE = re.compile(r".{1,20}[^\r\n]{0,1000}", re.DOTALL)  # a line, or several if they are too short to judge
_SAMPLE_PASSAGES = 1000


def bom_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark announces."""
    return next((encoding for encoding, boms in _BOMS.items() if head.startswith(boms)), None)


def detect_encoding(head: bytes, chunks: Iterable[bytes]) -> str | None:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, or None if charset-normalizer accepts none of them."""
    sample, accepted = (head, _WIDE) if b"\0" in head[:4] else (_not_utf8(chunks), ["utf_8", "cp1252"])
    match = from_bytes(sample, cp_isolation=accepted, preemptive_behaviour=False).best()
    return match.encoding if match else None


def _not_utf8(chunks: Iterable[bytes]) -> bytes:
    """The first passages that are not ASCII, however late they come; nothing if they are mostly valid UTF-8.

    The library prefers the reading that looks most like prose, so it would turn UTF-8 that is full of symbols, or has
    one invalid byte, into mojibake.
    """
    texts = (text for text in codecs.iterdecode(chunks, "utf-8", "surrogateescape") if not text.isascii())
    passages = (passage for text in texts for passage in _PASSAGE.findall(text) if not passage.isascii())
    sample = "\n".join(islice(passages, _SAMPLE_PASSAGES))
    is_utf8 = 2 * len(UNDECODED.findall(sample)) <= sum(not character.isascii() for character in sample)
    return b"" if is_utf8 else sample.encode("utf-8", "surrogateescape")
