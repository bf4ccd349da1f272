"""Finds the leaderboard files of finished runs, chooses one for each task, and writes the archive."""

import io
import json
import shlex
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nlpmt import storage
from nlpmt.errors import DataError, UserError
from nlpmt.run_files import PARAMS, RESULTS
from nlpmt.runs.reader import RunReader, UnreadableFile
from nlpmt.submit.boards import BOARDS, FileSpec, Leaderboard
from nlpmt.submit.checks import check


class Submission(NamedTuple):
    board: Leaderboard
    taken: dict[FileSpec, Path]  # the run that each file came from
    missing: list[FileSpec]


class LeaderboardFiles:
    """Only the files that `results.json` lists count: any other may be left over from another model."""

    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, RunReader(path)
        try:
            results = self._folder.read(RESULTS, lambda found: {*found["files"], *found["scored_with"]})
        except UnreadableFile as error:
            if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                raise UserError(self._why_no_results()) from None
            raise UserError(f"{path / RESULTS} is damaged or unreadable. {self.remedy()}") from None
        self._files, self._tasks = set(results["files"]), set(results["scored_with"])

    def takes_part_in(self, board: Leaderboard) -> bool:
        return any(spec.task in self._tasks or self.file(spec) for spec in board.specs)

    def file(self, spec: FileSpec) -> str | None:
        """Its name in the run. It has the task as a prefix if a plugin's task took the plain name first."""
        names = (f"{spec.task}_{spec.name}", spec.name)
        return next((name for name in names if name in self._files), None)

    def read(self, name: str) -> bytes:
        try:
            return self._folder.read_bytes(name)
        except UnreadableFile as error:
            raise DataError(f"Cannot read {self.path}/{error.brief}. {self.remedy()}") from None

    def lacking(self, specs: Iterable[FileSpec]) -> list[str]:
        """The tasks that the run scored without writing any leaderboard file for them."""
        specs = list(specs)
        return sorted(({s.task for s in specs} & self._tasks) - {s.task for s in specs if self.file(s)})

    def remedy(self) -> str:
        """A sentence with the command that writes the leaderboard files."""
        folder = self.path.absolute()
        overrides = 'write_preds = "val,test", write_strict_glue_format = 1'
        if self._folder.phases():
            lead = "This writes its leaderboard files, and trains nothing"
        else:
            lead = "It has no checkpoints, so this runs it again in a new folder"
            folder = folder.with_name(f"{folder.name}-test")
        return f"{lead}:\n  {self._command(folder, overrides)}"

    def _command(self, folder: Path, *overrides: str) -> str:
        """The command sets run_dir, since the folder may have been moved."""
        settings = ", ".join([*overrides, f"run_dir = {json.dumps(str(folder), ensure_ascii=False)}"])
        return shlex.join(["nlpmt", "--config", str(self.path.absolute() / PARAMS), "--overrides", settings])

    def _why_no_results(self) -> str:
        if (self.path / PARAMS).is_file():
            return f"The run in {self.path} is not finished. This resumes it:\n  {self._command(self.path.absolute())}"
        if inside := sorted(path.parent.name for path in self.path.glob(f"*/{RESULTS}")):
            return f"{self.path} is a folder of runs. Name those to submit, such as {self.path / inside[0]}."
        return f"{self.path} is not a run folder. Name a folder that holds results.json."


def submit(
    runs: Sequence[Path],
    to: Path,
    benchmark: str | None = None,
    prefer: Sequence[Path] = (),
    partial: bool = False,
    force: bool = False,
) -> Submission:
    """Write the archive if every check passes, and otherwise nothing. The arguments are those of the command."""
    if to.suffix.lower() != ".zip" or to.is_dir():
        raise UserError(f"--to {to} should name a file that ends in .zip.")
    opened = {path.resolve(): LeaderboardFiles(path) for path in (*runs, *prefer)}
    preferred = [opened[path.resolve()] for path in prefer]
    board = _board(list(opened.values()), benchmark)
    for run in opened.values():
        if tasks := run.lacking(board.specs):
            raise UserError(f"The run {run.path} has no leaderboard file for {', '.join(tasks)}. {run.remedy()}")

    taken, contents = {}, {}
    for spec in board.specs:
        offers = {run: name for run in (*preferred, *opened.values()) if (name := run.file(spec))}
        if not offers:
            continue
        (run, name), *others = offers.items()
        content = run.read(name)
        if run not in preferred and any(other.read(file) != content for other, file in others):
            raise UserError(
                f"Several runs have a different {spec.name}: {', '.join(str(run.path) for run in offers)}. "
                "Leave all but one out, or choose with --prefer RUN."
            )
        check(spec, run.path / name, content, f"If the file was edited or damaged, delete it. {run.remedy()}")
        taken[spec], contents[spec.name] = run.path, content

    missing = [spec for spec in board.specs if spec not in taken]
    if missing and not partial:
        listed = ", ".join(f"{spec.name} ({spec.task})" for spec in missing)
        raise UserError(f"{board.title} also needs {listed}. Add runs that score these tasks, or give --partial.")
    _write(to, _zipped(contents), force)
    return Submission(board, taken, missing)


def _board(runs: Sequence[LeaderboardFiles], benchmark: str | None) -> Leaderboard:
    """Every run must have scored a task of some leaderboard, and without `benchmark` all of the same one."""
    for run in runs:
        if not any(map(run.takes_part_in, BOARDS.values())):
            raise UserError(f"The run {run.path} scored no task of GLUE or SuperGLUE. Leave it out.")
    boards = [BOARDS[benchmark]] if benchmark else BOARDS.values()
    first = {board: run for board in boards for run in reversed(runs) if run.takes_part_in(board)}
    if not first:
        raise UserError(f"None of the runs scored a task of {next(iter(boards)).title}. Check --benchmark.")
    if len(first) > 1:
        found = " and ".join(f"of {board.title} ({run.path})" for board, run in first.items())
        raise UserError(f"There are runs {found}, and an archive is for one. Give --benchmark glue or superglue.")
    return next(iter(first))


def _zipped(contents: Mapping[str, bytes]) -> bytes:
    """Without dates, so that the same predictions give the same archive."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in contents.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _write(path: Path, content: bytes, force: bool) -> None:
    try:
        if path.exists() and not force and path.read_bytes() != content:
            raise UserError(f"{path} exists, with other content. Give another name to --to, or --force to replace it.")
        with storage.atomic(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Give another place to --to.") from None
