"""Parses one JSON value, and refuses it if it is nested too deeply or holds a lone surrogate."""

import json
import re
from typing import Any

from nlpmt.data.readers import limits

DECODER = json.JSONDecoder(strict=False)  # control characters inside strings are text
TOO_DEEP = f"the JSON is nested deeper than the limit of {limits.JSON_DEPTH} levels"
COMMENT_MARKS = ("#", "//", "/*")
COMMENT = "this is a comment, and JSON allows none. Remove it"

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(text: str) -> Any:
    """Raises ValueError with the cause if the text is not a valid value."""
    try:
        value = DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}") from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if problem := find_problem(value, text):
        raise ValueError(problem)
    return value


def find_problem(value: Any, text: str = "") -> str | None:
    """What is wrong with a value, if anything. Given its JSON text, most values need not be traversed."""
    if text and text.count("[") + text.count("{") <= limits.JSON_DEPTH and not _SURROGATE_ESCAPE.search(text):
        return None
    level = [value]
    for _ in range(limits.JSON_DEPTH + 1):
        inner: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                inner += [*item, *item.values()]
            elif isinstance(item, list):
                inner += item
            elif isinstance(item, str) and (found := _SURROGATE.search(item)):
                return f"a string holds \\u{ord(found[0]):04x}, half of a surrogate pair, which is not a character"
        if not inner:
            return None
        level = inner
    return TOO_DEEP
