"""What kinds and tasks are made from: the `Task` and `Declaration` base classes, and their registration.

From file to score: a reader gives records, a `DataFile`'s parser makes examples of them, and the task checks and
encodes those. `preparation` caches the result as a `Dataset`, which gives batches. The task's head turns a batch into
outputs, and the task tallies these for its metrics.
"""

from nlpmt.tasks.base import Task
from nlpmt.tasks.declaration import Declaration, as_tuple, is_list, list_or_text
from nlpmt.tasks.files import Columns, DataFile, FileSet, Parse, Reader, gold, identifier
from nlpmt.tasks.labels import label_ids, spelling
from nlpmt.tasks.registry import ALIASES, GROUPS, TASKS, register_kind, register_task
