"""Keeps the rows that one task holds out from the training of all, and counts the duplicates that remain."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from hashlib import blake2b

import numpy as np

from nlpmt.data import Example
from nlpmt.data.cache import Cache
from nlpmt.errors import DataError
from nlpmt.tasks import conventions
from nlpmt.tasks.base import Task, trained_as
from nlpmt.tasks.declared import holds_out
from nlpmt.tasks.fingerprint import Fingerprint
from nlpmt.tasks.overview import Overview


def withheld_rows(tasks: Mapping[str, Fingerprint], trained: Collection[str], cache: Cache) -> dict[str, set[str]]:
    """For each trained task, the `where` of the rows of its files that another task holds out.

    Files are the same if their content is, whatever their names.
    """
    holders = [name for name, own in tasks.items() if holds_out(own.task)]
    withheld: dict[str, set[str]] = {name: set() for name in trained}
    for name in trained:
        for holder in (holder for holder in holders if trained_as(tasks[holder].task) != trained_as(tasks[name].task)):
            files = _training_files(tasks[name])
            if files.keys() & _training_files(tasks[holder]).keys():
                for content, place in _held_out_rows(tasks[holder], cache):
                    withheld[name].update([f"{files[content]}:{place}"] if content in files else ())
    return withheld


def _training_files(fingerprint: Fingerprint) -> dict[str, str]:
    """Each path, as it stands in an example's `where`, by the hash of its content."""
    task: Task = fingerprint.task
    with suppress(DataError):  # a task that is only scored needs no training file
        files = task.files("train") if task.reads_file_sets else ()
        return {fingerprint.of_file(file.path): str(task.data_dir / file.path) for file in files}
    return {}


def _held_out_rows(fingerprint: Fingerprint, cache: Cache) -> list[list[str]]:
    """Each as the hash of its file, and its place there."""
    contents = {f"{path}:": content for content, path in _training_files(fingerprint).items()}

    def rows() -> list[list[str]]:
        with fingerprint.examples("val") as examples:
            places = [example.where for example in examples]
        return [[own, at.removeprefix(path)] for at in places for path, own in contents.items() if at.startswith(path)]

    return cache.value(fingerprint.key("val", "held out", getattr(fingerprint.task, conventions.ATTRIBUTE, None)), rows)


def input_hash(overview: Overview, example: Example) -> int:
    """Equal for examples whose inputs differ at most in letter case and spacing."""

    def plain(part: object) -> str:
        return " ".join(map(plain, part)) if isinstance(part, list | tuple) else "" if part is None else str(part)

    text = "\n".join(" ".join(plain(part).casefold().split()) for part in overview.inputs(example)).rstrip()
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=8).digest())


def duplicates(scored: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """The positions of the scored examples that are also trained on, from the `input_hash` of each."""
    return np.flatnonzero(np.isin(scored, trained))
