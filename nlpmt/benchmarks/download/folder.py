"""Downloads the files that a data folder lacks, and records their origin in a manifest."""

import csv
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from nlpmt import storage
from nlpmt.benchmarks.download.conversions import CONVERSIONS, JsonRow
from nlpmt.console import log
from nlpmt.data.hub import Hub
from nlpmt.data.readers import Record, read_parquet
from nlpmt.errors import DataError, UserError, suggest
from nlpmt.hashing import file_digest
from nlpmt.tasks import ALIASES, GROUPS, TASKS
from nlpmt.tasks.files import usual_paths
from nlpmt.tasks.published import PUBLISHED, PublishedFile, supplier

MANIFEST = "downloads.json"
_FORMAT = 1


class Outcome(NamedTuple):
    task: str
    file: str
    rows: int | None  # of the hub's copy; unknown for a file of the user's
    state: str


class _ManifestEntry(NamedTuple):
    repository: str
    commit: str
    files: list[str]
    rows: int
    sha256: str  # of the file that was written


def download(names: Iterable[str], data_dir: Path) -> list[Outcome]:
    """Fetch tasks, groups and aliases into `data_dir`. No file that is there is changed."""
    tasks = published_tasks(names)
    try:
        with storage.writing_to(data_dir, "Give another folder to --to."):
            data_dir.mkdir(parents=True, exist_ok=True)
            with FileLock(data_dir / ".download.lock", timeout=0):
                folder = _DataFolder(data_dir)
                return list(dict.fromkeys(folder.ensure(task, part) for task in tasks for part in PUBLISHED[task]))
    except Timeout:
        raise UserError(f"Another download is running in {data_dir}. Wait for it, and repeat the command.") from None


class _DataFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.hub = path, Hub()
        try:
            entries = dict(storage.read_json(path / MANIFEST, _FORMAT)["files"])
            self.manifest = {name: _ManifestEntry(**entry) for name, entry in entries.items()}
        except FileNotFoundError:
            self.manifest = {}
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f"{path / MANIFEST} is damaged, or was not written by nlpmt. Move it away.") from None

    def ensure(self, task: str, part: PublishedFile) -> Outcome:
        target = self.path / part.path
        if own := self._other_layout(task, part.split):
            return Outcome(task, own, None, "kept: your own")
        if not target.is_file():
            if target.is_symlink() or target.exists():
                raise UserError(f"{target} is a folder or a broken link, where {task} needs a file. Move it away.")
            self._write(task, part)
            state = "written"
        elif part.path not in self.manifest:
            return Outcome(task, part.path, None, "kept: your own")
        elif file_digest(target) != self.manifest[part.path].sha256:
            return Outcome(task, part.path, None, "kept: changed since its download")
        else:
            state = "there already"
        rows = self.manifest[part.path].rows
        if rows != part.rows:
            log.warning(
                "%s has %s rows, and the published split %s. Its scores do not compare with published ones.",
                *(target, f"{rows:,}", f"{part.rows:,}"),
            )
        return Outcome(task, part.path, rows, state)

    def _other_layout(self, task: str, split: str) -> str | None:
        """The split's files if they are there in another layout. A download would hide them, or never be read."""
        for files in (layout[split] for layout in TASKS[task].file_sets if split in layout):
            if not supplier([files]) and all((self.path / file.path).exists() for file in files):
                return ", ".join(file.path for file in files)
        return None

    def _write(self, task: str, part: PublishedFile) -> None:
        log.info("Fetching %s from %s.", part.path, part.address)
        shards = self.hub.fetch(part.address)
        rows = 0

        def records() -> Iterator[Record]:
            nonlocal rows
            for shard in shards:
                for record in read_parquet(shard.path):
                    rows += 1
                    yield record

        with storage.atomic(self.path / part.path) as scratch:
            try:
                _save(CONVERSIONS[task](records()), scratch, as_csv=part.path.endswith(".csv"))
            except DataError as error:
                raise DataError(
                    f"{part.address} is not as nlpmt expects it, so {part.path} was not written. {error} "
                    f"Upgrade nlpmt, or get the data of {task} from its authors."
                ) from None
            # Recorded before the file appears, so that after a crash it is not mistaken for the user's own.
            names = [shard.name for shard in shards]
            entry = _ManifestEntry(part.address.repository, shards[0].commit, names, rows, file_digest(scratch))
            self.manifest[part.path] = entry
            entries = {name: entry._asdict() for name, entry in self.manifest.items()}
            storage.write_json(self.path / MANIFEST, {"format": _FORMAT, "files": entries})


def _save(rows: Iterable[JsonRow], path: Path, as_csv: bool) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        if not as_csv:
            file.writelines(json.dumps(row) + "\n" for row in rows)
            return
        table = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        for number, row in enumerate(rows):
            table.writerows([row.values()] if number else [row.keys(), row.values()])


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
