"""Resolves task, group and alias names to the tasks that can be downloaded."""

from collections.abc import Iterable

from nlpmt.errors import UserError, suggest
from nlpmt.tasks.files import usual_paths
from nlpmt.tasks.published import supplier
from nlpmt.tasks.registry import ALIASES, GROUPS, TASKS


def published_tasks(names: Iterable[str]) -> list[str]:
    """Every name is checked before anything is fetched. A variant stands for the task whose files it reads."""
    words = [word for name in names for word in name.replace(",", " ").split()]
    if not words:
        raise UserError("Name the tasks to download, such as glue, superglue or rte.")
    return sorted({_resolve(ALIASES.get(name, name)) for word in words for name in GROUPS.get(word, (word,))})


def _resolve(name: str) -> str:
    if name not in TASKS:
        raise UserError(f"There is no built-in task {name!r}. {suggest(name.lower(), {*TASKS, *ALIASES, *GROUPS})}")
    layouts = [files for layout in TASKS[name].file_sets for files in layout.values()]
    if found := supplier(layouts):
        return found
    paths = usual_paths(TASKS[name].file_sets)
    place = f", and put it below data_dir as {', '.join(paths)}" if paths else ""
    raise UserError(f"{name} cannot be downloaded. Get the data from its authors{place}.")
