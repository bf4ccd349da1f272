"""Parses a list or an object in a table's cell, as JSON, pandas or NumPy write it. Nothing in it is run.

`ast.literal_eval` cannot do this job: NumPy leaves out the commas, so it would read `['a' 'b']` as `['ab']`.
"""

import ast
import re
import warnings
from typing import Any

from nlpmt.data.readers import jsonvalues, limits

_TOKEN = re.compile(
    r"""[\s,]*+(?:
        (?P<text>u?'(?:[^'\\]|\\.)*+'|u?"(?:[^"\\]|\\.)*+")
      | (?P<number>[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)
      | (?:np\.)?(?P<constant>True|False|None|nan)_?
      | (?P<call>array|list|np\.\w++)\(
      | (?P<annotation>dtype=[^)]*+)
      | (?P<mark>[][(){}:])
    )""",
    re.VERBOSE | re.ASCII,
)
_CONSTANTS = {"True": True, "False": False, "None": None, "nan": None}
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_STARTS_LIKE_ONE = re.compile(r"""\s*(?:[\[{]|array\(|\((?:u?['"]|np\.|\)|(?:-?[\d.]+|True|False),)|set\(\))""")


def starts_like_literal(value: object) -> bool:
    """Whether a cell may hold a list or an object."""
    return isinstance(value, str) and _STARTS_LIKE_ONE.match(value) is not None


def decoded(value: Any) -> Any:
    """The list or object that a cell holds. Any other value comes back as it is."""
    try:
        return parse(value) if starts_like_literal(value) else value
    except ValueError:
        return value


def parse(text: str) -> Any:
    """Tuples, sets and arrays become lists. Raises ValueError with the cause."""
    try:
        return jsonvalues.parse(text)
    except ValueError:
        value = [] if text.strip() == "set()" else _python(text.strip())
    if problem := jsonvalues.find_problem(value):
        raise ValueError(problem)
    return value


def _python(text: str) -> Any:
    stack: list[tuple[str, list[Any]]] = [("", [])]  # each open bracket, and what it holds so far
    at = 0
    while at < len(text) and not stack[0][1] and (token := _TOKEN.match(text, at)):
        opener, items = stack[-1]
        if token["call"] or token["mark"] in _CLOSERS:
            stack.append(("call(" if token["call"] else token["mark"], []))
            if len(stack) > limits.JSON_DEPTH:
                raise ValueError(jsonvalues.TOO_DEEP)
        elif token["mark"] == ":" and opener in ("{", "object{") and len(items) % 2:
            stack[-1] = ("object{", items)
        elif token["mark"]:
            if token["mark"] != _CLOSERS.get(opener[-1:]):
                break
            value = _closed(*stack.pop())
            stack[-1][1].append(value)
        elif not token["annotation"]:
            items.append(_scalar(token))
        at = token.end()
    if text[at:].lstrip(", \r\n").startswith("..."):
        raise ValueError("it was cut short with '...' when it was saved. Turn arrays into lists before saving")
    if at < len(text) or len(stack) > 1:
        raise ValueError(f"neither JSON nor Python's notation, at character {at + 1}")
    return stack[0][1][0]


def _closed(opener: str, items: list[Any]) -> Any:
    if opener == "object{":
        return {str(key): value for key, value in zip(items[::2], items[1::2], strict=True)}
    if opener == "call(" and len(items) != 1:
        raise ValueError("neither JSON nor Python's notation")
    return items[0] if opener == "call(" else items


def _scalar(token: re.Match[str]) -> Any:
    if number := token["number"]:
        return int(number) if number.lstrip("+-").isdecimal() else float(number)
    if not (text := token["text"]):
        return _CONSTANTS[token["constant"]]
    if "\\" not in text:
        return text.removeprefix("u")[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):  # about an unknown escape, which stays as it is
            return ast.literal_eval(text)
    except SyntaxError as error:
        raise ValueError(error.msg) from None
