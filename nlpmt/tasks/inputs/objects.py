"""Turns Python objects into a task's examples."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlpmt.data import Example
from nlpmt.data.readers.record import FileInfo, Object
from nlpmt.errors import DataError
from nlpmt.tasks.base import Task, checked_inputs
from nlpmt.tasks.files import Parse, files_in, identifier
from nlpmt.tasks.inputs.fields import Fields

_ORIGIN = FileInfo(Path("inputs"))


def from_objects(task: Task, inputs: Any) -> Iterator[Example]:
    """The checked examples of strings, pairs, lists of words, dicts, Examples, or the rows of a data frame."""
    if isinstance(inputs, str | Mapping | Example):
        inputs = [inputs]
    elif hasattr(inputs, "columns") and hasattr(inputs, "to_dict"):  # iterating over it would give the column names
        inputs = inputs.to_dict("records")
    if isinstance(inputs, bytes) or not isinstance(inputs, Iterable):
        raise DataError(f"inputs must be a list of texts, pairs, dicts or Examples, not {type(inputs).__name__}.")
    fields = Fields(task)
    own = [file.parse for file in files_in(task.file_sets)]

    def read() -> Iterator[Example]:
        for number, given in enumerate(inputs):
            where = f"inputs[{number}]"
            if isinstance(given, Mapping):
                found = _parsed(Object(_ORIGIN, number, _plain(given)), own, fields, where)
            elif isinstance(given, Example):
                found = [given]
            else:
                texts = _texts(fields, _plain(given), where)
                found = [_sound(Example(**texts, where=where), task, fields)]
                if task.declaration:  # its parser made the training examples, and may do more than copy the texts
                    cells = {fields.names[key][0]: text for key, text in texts.items() if fields.names[key]}
                    found = _parsed(Object(_ORIGIN, number, cells), [], fields, where)
            for example in found:
                yield _sound(replace(example, where=where), task, fields)

    return checked_inputs(task, read)


def _parsed(record: Object, own: list[Parse], fields: Fields, where: str) -> list[Example]:
    for parse in own:
        with suppress(DataError):
            if found := list(parse(record)):
                if len(found) == 1 and found[0].idx is None and record.has("idx"):
                    found[0].idx = identifier(record, "idx")
                return found
    try:
        return list(fields(record))
    except DataError as error:
        problem = str(error).removeprefix(f"{record.where}: ")
        raise DataError(f"{where}: {problem} A dict needs the keys {fields.expected()}.") from None


def _texts(fields: Fields, given: Any, where: str) -> Mapping[str, Any]:
    if isinstance(given, str):
        return {"text": given}
    if isinstance(given, list) and (texts := fields.declaration.from_list(given)):
        return texts
    raise DataError(f"{where} is {given!r:.60}. Give a text, a pair of texts, a dict or an nlpmt.Example.")


def _sound(example: Example, task: Task, fields: Fields) -> Example:
    if fields.paired and example.text_b is None:
        example.fail(f"{task.name} reads two texts. Give a pair, or a dict with the keys {fields.expected()}.")
    if fields.paired is False and example.text_b is not None:
        example.fail(f"{task.name} reads one text, and this has two. Leave the second out.")
    for text in (example.text, example.text_b, example.choices):
        try:
            "".join(map(str, text if isinstance(text, list | tuple) else [text])).encode()
        except UnicodeEncodeError:
            example.fail("a text holds half of a surrogate pair. Decode it as UTF-8.")
    return example


def _plain(value: Any) -> Any:
    """As JSON would hold it."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
