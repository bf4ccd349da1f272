"""Tokenises a task's splits, or finds them in the cache."""

import inspect
import marshal
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import Any

from nlpmt.console import log, progress
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.data.cache import Cache
from nlpmt.data.dataset import CHUNK, Dataset, Summary, write_dataset
from nlpmt.errors import DataError
from nlpmt.hashing import digest, file_digest
from nlpmt.model import Backbone
from nlpmt.registry import plugin_classes
from nlpmt.tasks.base import Task

_PACKAGE = Path(__file__).parents[1]
_SKIPS_SHOWN = 20
_SAMPLED = 1000


class TaskData:
    """A task with its splits, each prepared when it is first asked for."""

    def __init__(self, task: Task, backbone: Backbone, cache_dir: Path, surveyed: dict[str, Any] | None = None) -> None:
        """`surveyed` is what a checkpoint knows of the training data, which then need not be there."""
        self.task = task
        self.tokenizer = Tokenizer(backbone.tokenizer, task.options.inputs, backbone.max_length, backbone.vocab_size)
        self.splits: dict[str, Dataset] = {}
        self.keys: list[str] = []  # of their cache entries
        self._cache = Cache(cache_dir)
        self._file_digests: dict[str, str] = {}
        self.surveyed = self._survey() if surveyed is None else surveyed
        adopt(task, self.surveyed)

    def __getitem__(self, split: str) -> Dataset:
        if split not in self.splits:
            key = self._key(split, self.tokenizer.fingerprint, self.surveyed)
            self.splits[split] = self._cache.dataset(key, lambda path: self._tokenise(split, path))
            self.keys.append(key)
            self._report(split, self.splits[split].summary)
            if split == "train":
                for caution in self.task.cautions(_sample(self.splits[split])):
                    log.warning("%s: %s", self.task.name, caution)
        return self.splits[split]

    def provenance(self) -> dict[str, Any]:
        """For each prepared split, the hash of its examples; and that of each file that was read."""
        splits = {
            split: {"examples": len(data), "truncated": data.summary.truncated, "sha256": data.summary.digest}
            | ({"skipped_rows": len(data.summary.skipped)} if data.summary.skipped else {})
            for split, data in self.splits.items()
        }
        return {"splits": splits, "files": self._file_digests}

    def _survey(self) -> dict[str, Any]:
        if not self.task.wants_survey():
            return {}
        return self._cache.value(self._key("train"), lambda: self.task.survey(self.task.checked_examples("train")))

    def _key(self, split: str, *more: object) -> str:
        """Covers the content, the options and the code, so that a stale entry is never found."""
        task = self.task
        foreign = plugin_classes(type(task))
        source: list[object] = [repr(task.declaration)]
        if task.declaration or not foreign:
            source += [self._file_digest(file.path) for file in task.files(split)]
        if foreign:  # a plugin may read anything, so only its examples themselves tell
            content = ""
            for chunk in _chunks(task.checked_examples(split)):
                content = digest(content, [example.to_json() for example in chunk])
            source += [content, task.skipped_rows, [_source(cls) for cls in foreign]]
        parts = (source, _package_source(), repr(task.options.inputs), list(task.labels), *more)
        return f"{task.name}-{split}-{digest(task.name, split, *parts)[:24]}"

    def _file_digest(self, name: str) -> str:
        if name not in self._file_digests:
            try:
                self._file_digests[name] = file_digest(self.task.data_dir / name)
            except OSError as error:
                raise DataError(f"Cannot read {self.task.data_dir / name}: {error.strerror}.") from error
        return self._file_digests[name]

    def _tokenise(self, split: str, path: Path) -> Summary:
        summary = tokenise(self.task, self.tokenizer, self.task.checked_examples(split), path, split)
        summary.skipped = self.task.skipped_rows
        if not summary.examples:
            first = f" All {len(summary.skipped)} rows are malformed: {summary.skipped[0]}" if summary.skipped else ""
            raise DataError(f"The {split} split of {self.task.name} has no examples.{first}")
        return summary

    def _report(self, split: str, summary: Summary) -> None:
        name = f"{self.task.name} {split}"
        cut = f"{summary.truncated:,} truncated ({summary.truncated / summary.examples:.1%})"
        log.info("%s: %s examples, %s", name, f"{summary.examples:,}", cut if summary.truncated else "none truncated")
        if summary.skipped:
            more = len(summary.skipped) - _SKIPS_SHOWN
            shown = [*summary.skipped[:_SKIPS_SHOWN], *[f"and {more} more"] * (more > 0)]
            log.warning("%s: skipped %d malformed rows:\n  %s", name, len(summary.skipped), "\n  ".join(shown))


def adopt(task: Task, surveyed: Mapping[str, Any]) -> None:
    """Give a task what its survey found."""
    for name, value in surveyed.items():
        setattr(task, name, tuple(value) if isinstance(value, list) else value)
    task.check_metrics()


def tokenise(task: Task, tokenizer: Tokenizer, examples: Iterator[Example], path: Path, title: str) -> Summary:
    """Write checked examples to a file that `Dataset` opens."""
    labelled = []

    def encoded() -> Iterator[tuple[Sequence[Example], Sequence[Features]]]:
        with progress(f"Tokenising {task.name} {title}", None) as advance:
            for chunk in _chunks(examples):
                labelled.append(task.has_gold(chunk[0]))
                features = task.encode(chunk, tokenizer)
                if tokenizer.spare_ids:
                    _refuse_spare_tokens(chunk, features, tokenizer)
                yield chunk, features
                advance(len(chunk), len(chunk))

    summary = write_dataset(path, encoded())
    summary.labelled = any(labelled)
    return summary


def _refuse_spare_tokens(examples: Sequence[Example], features: Sequence[Features], tokenizer: Tokenizer) -> None:
    for example, own in zip(examples, features, strict=True):
        if (highest := max(max(sequence.ids) for sequence in own.sequences)) in tokenizer.spare_ids:
            example.fail(
                f"the token {tokenizer.stock.convert_ids_to_tokens(highest)!r} has the id {highest}, and the model "
                f"has embeddings for only {tokenizer.spare_ids.start} tokens. Take it out of the text, list it in "
                "special_tokens to train one for it, or save the matching tokenizer beside the model"
            )


def _sample(dataset: Dataset) -> Iterator[Example]:
    """A generator, so that nothing is read for a task that does not look."""
    yield from dataset.batch(range(0, len(dataset), 1 + len(dataset) // _SAMPLED))["examples"]


def _chunks(examples: Iterator[Example]) -> Iterator[list[Example]]:
    while chunk := list(islice(examples, CHUNK)):
        yield chunk


@cache
def _package_source() -> str:
    return digest([file_digest(path) for path in sorted(_PACKAGE.rglob("*.py"))])


def _source(cls: type) -> str:
    """A class's plain attributes and the file that defines it; for one typed into a notebook, its methods' code."""
    members = {name: member for name, member in vars(cls).items() if not name.startswith("__") or callable(member)}
    settings = {name: member for name, member in members.items() if _is_plain(member)}
    path = Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")
    if path.is_file():
        return digest(cls.__qualname__, settings, file_digest(path))
    return digest(settings, [marshal.dumps(code).hex() for code in map(_code, members.values()) if code])


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | None)


def _code(member: Any) -> CodeType | None:
    """Of a method, a static or class method, or a property."""
    function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    return function.__code__ if inspect.isfunction(function) else None
