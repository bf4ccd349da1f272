"""Groups the tasks that share an encoder pass: the heads of one declaration. Any other task is a group by itself."""

from collections.abc import Mapping

from nlpmt.config import Config
from nlpmt.data.dataset import Dataset
from nlpmt.data.joint import JointDataset
from nlpmt.tasks.preparation import TaskData


class TaskGroup:
    def __init__(self, name: str, members: Mapping[str, TaskData]) -> None:
        self.name, self.members = name, members
        self.tasks = [data.task for data in members.values()]
        self.options = self.tasks[0].options  # those of the inputs and of training are the same for all
        self._splits: dict[str, Dataset | JointDataset] = {}

    def __getitem__(self, split: str) -> Dataset | JointDataset:
        if split not in self._splits:
            own = {name: data[split] for name, data in self.members.items()}
            self._splits[split] = JointDataset(own) if len(own) > 1 else next(iter(own.values()))
        return self._splits[split]


def grouped(config: Config, tasks: Mapping[str, TaskData]) -> dict[str, TaskGroup]:
    groups = config.together(tasks).items()
    return {name: TaskGroup(name, {task: tasks[task] for task in members}) for name, members in groups}
