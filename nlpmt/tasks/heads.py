"""Makes a task class of each head of a declaration. All read the same rows, and hold out the same ones."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

from nlpmt.config import TaskOptions
from nlpmt.config.keys import shared_value
from nlpmt.data import Example
from nlpmt.errors import ConfigError, DataError
from nlpmt.hashing import digest, stable_key
from nlpmt.tasks import conventions
from nlpmt.tasks.base import Task, trained_as
from nlpmt.tasks.declaration import Declaration
from nlpmt.tasks.declared import DeclaredTask, declare
from nlpmt.tasks.holdout import Candidate, stratified_by_all


class HeadTask(DeclaredTask):
    _siblings: ClassVar[Mapping[str, type["HeadTask"]]]  # with itself, and whether or not a run lists them
    _divisions: ClassVar[dict[object, set[int]]]  # which the siblings share, so that each file is divided once
    reads_file_sets = True

    def examples(self, split: str) -> Iterator[Example]:
        before = -1
        for example in super().examples(split):
            if example._row <= before:
                raise ConfigError(
                    f"{self.name} cannot be one of several heads: the kind {self.kind} makes its own examples, which "
                    "cannot be matched with the rows of the file. Declare it as a task of its own."
                )
            before = example._row
            yield example

    def _validation_test(self, whole: DeclaredTask) -> Callable[[int, Example], bool]:
        states = ((self.data_dir / file.path).stat() for file in self.files("train"))
        version = self.data_dir, self.options.inputs, *((own.st_mtime_ns, own.st_ctime_ns) for own in states)
        if version not in self._divisions:
            self._divisions[version] = self._divide()
        self._division = digest(sorted(chosen := self._divisions[version]))
        return lambda position, example: example._row in chosen

    def _divide(self) -> set[int]:
        """The `_row`s of the validation examples."""
        by_row: dict[int, Candidate] = {}
        places: dict[int, tuple[str, str]] = {}
        for name, sibling in self._siblings.items():
            task = sibling(TaskOptions(inputs=self.options.inputs), self.data_dir)
            task._conventions = conventions.detect(task)
            for example in Task.checked_examples(task, "train"):
                if (first := places.setdefault(example._row, (name, example.where)))[1] != example.where:
                    raise DataError(
                        f"{example.where}: {first[0]} and {name} divide the file into different examples here. Give "
                        f"them the same keys for that, such as sentence_id, in tasks.{trained_as(self)}."
                    )
                labels = frozenset([name, *(f"{name} {label}" for label in task.holdout_strata(example))])
                text = " ".join(example.text) if isinstance(example.text, list) else example.text
                draw = stable_key(*(task.holdout_group(example) or (text, example.text_b)))
                known = by_row.get(example._row, Candidate(draw, draw, labels))
                by_row[example._row] = known._replace(labels=known.labels | labels)
        rows = sorted(by_row)
        folds, share = shared_value(self.declaration, "folds"), float(self.declaration.val or 0)
        shares = [1 / folds] * folds if folds else [1 - share, share]
        parts = stratified_by_all([by_row[row] for row in rows], shares, first_has_all=not folds)
        chosen = {rows[position] for position in parts[self.declaration.fold if folds else 1]}
        for name in self._siblings:
            labelled = [row in chosen for row in rows if name in by_row[row].labels]
            if labelled and not any(labelled):
                setting, remedy = (f"folds = {folds}", "Set fewer") if folds else (f"val = {share}", "Raise it")
                few = f"{name} has a label in {len(labelled):,} row{'s' * (len(labelled) > 1)}, too few"
                raise DataError(f"{few} for tasks.{trained_as(self)}.{setting}. {remedy}, or give a validation file.")
        return chosen


def declare_all(declarations: Mapping[str, Declaration]) -> dict[str, type[Task]]:
    """The class of each declared task and head."""
    classes: dict[str, type[Task]] = {}
    for name, declaration in declarations.items():
        if not declaration._head_of:
            classes[name] = declare(name, declaration)
        elif name not in classes:
            siblings: dict[str, type[Task]] = {}
            base = type("Heads", (HeadTask,), {"_siblings": siblings, "_divisions": {}, "__module__": __name__})
            for head, own in declaration._head_of.heads:
                siblings[head] = cls = declare(head, replace(own, _head_of=declaration._head_of), base)
                if cls._cannot_share and len(declaration._head_of.heads) > 1:
                    raise ConfigError(
                        f"{head} cannot share a text with other heads: {cls._cannot_share}. Declare it as a task of "
                        "its own, and train both in pretrain_tasks."
                    )
            classes |= siblings
    return classes
