"""Groups the tasks that share an encoder pass: the heads of one declaration. Any other task is a group by itself."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from nlpmt.batch import OWN_SEQUENCES, Batch, take
from nlpmt.config import Config
from nlpmt.data.by_sequence import SequenceSplit
from nlpmt.data.dataset import Dataset
from nlpmt.data.joint import JointDataset
from nlpmt.errors import ConfigError, DataError, printable
from nlpmt.joint_batch import HeadView
from nlpmt.tasks.base import Task, key_path
from nlpmt.tasks.preparation import TaskData

_SAMPLED, _TOKENS_SHOWN = 64, 40
_NOTABLY_MORE = 1.25


class TaskGroup:
    def __init__(self, name: str, members: Mapping[str, TaskData]) -> None:
        self.name, self.members = name, members
        self.tasks = [data.task for data in members.values()]
        self.options = self.tasks[0].options  # those of the inputs and of training are the same for all
        self._splits: dict[str, Dataset | JointDataset] = {}

    def __getitem__(self, split: str) -> Dataset | JointDataset:
        if split not in self._splits:
            self._splits[split] = joined({name: data[split] for name, data in self.members.items()})
        return self._splits[split]

    @cached_property
    def training_rows(self) -> Dataset | JointDataset | SequenceSplit:
        """What the batch plan draws from."""
        return model_rows(self.tasks[0], self["train"])

    def check_sharing(self, split: str) -> Iterator[str]:
        """Refuse heads that never read the same tokens. Yields warnings, as when they often do not."""
        if not isinstance(data := self[split], JointDataset):
            return
        files = [own.provenance()["files"] for own in self.members.values()]
        if changed := next((name for own in files for name in own if files[0].get(name, own[name]) != own[name]), None):
            raise DataError(f"{changed} changed while it was being read. Repeat the command once it is saved.")
        contents: dict[tuple[str, str], str] = {}
        for name, own in self.members.items():
            if (first := contents.setdefault((own.task.kind, own[split].summary.digest), name)) != name:
                yield f"{first} and {name} have the same labels in every row. Check {key_path(own.task, 'label')}."
        batch = data.batch(data.sample(_SAMPLED))
        views = [HeadView(batch, name) for name in self.members]
        # A text that is cut for one head and read whole by another shows nothing.
        comparable = [own for own in views if 2 * (cut := data.members[own.head].summary).truncated <= cut.examples]
        for number, view in enumerate(comparable):
            if other := next((own for own in comparable[:number] if (own.present & view.present).any()), None):
                self._compare(batch, other, view)
        longest = np.zeros(len(batch["idx"]))
        for view in views:
            longest[view.present] = np.maximum(longest[view.present], view.batch["input_ids"].lengths.numpy())
        if (ratio := len(batch["input_ids"].values) / longest.sum()) > _NOTABLY_MORE:
            yield (
                f"its heads make different tokens of many texts, so the encoder reads {ratio:.1f} times as much as for "
                "one. That happens to texts over max_length, and to those with unusual spaces."
            )

    def _compare(self, batch: Batch, first: HeadView, second: HeadView) -> None:
        both = take(batch, np.flatnonzero(first.present & second.present))
        own, theirs = (both[view.head + OWN_SEQUENCES].tolist() for view in (first, second))
        if any(set(these) & set(those) for these, those in zip(own, theirs, strict=True)):
            return
        lines = []
        for head in (first.head, second.head):
            read = HeadView(both, head).batch
            ids = read["input_ids"].values[: min(_TOKENS_SHOWN, int(read["sequence_lengths"].values[0]))]
            lines.append(f"  {head}: {printable(self.members[head].tokenizer.stock.decode(ids.tolist()))}")
        kinds = (self.members[view.head].task.kind for view in (first, second))
        raise ConfigError(
            f"{first.head} and {second.head} cannot share a text: {' and '.join(kinds)} give the encoder different "
            "inputs here. Declare them as separate tasks, and train both in pretrain_tasks. One row begins:\n"
            + "\n".join(lines)
        )


def model_rows(task: Task, data: Dataset | JointDataset) -> Dataset | JointDataset | SequenceSplit:
    """The examples, or their sequences where a pass need not hold all those of an example."""
    return SequenceSplit(data) if task._independent_sequences and isinstance(data, Dataset) else data


def joined(datasets: Mapping[str, Dataset], by_row: bool = True) -> Dataset | JointDataset:
    return JointDataset(datasets, by_row) if len(datasets) > 1 else next(iter(datasets.values()))


def grouped(config: Config, tasks: Mapping[str, TaskData]) -> dict[str, TaskGroup]:
    groups = config.together(tasks).items()
    return {name: TaskGroup(name, {task: tasks[task] for task in members}) for name, members in groups}
