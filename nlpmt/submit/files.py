"""Finds a finished run's leaderboard files, and gives the command that writes missing ones."""

import json
import shlex
from collections.abc import Iterable
from pathlib import Path

from nlpmt.errors import DataError, UserError
from nlpmt.run_files import PARAMS, RESULTS
from nlpmt.runs.reader import RunReader, UnreadableFile
from nlpmt.submit.boards import FileSpec, Leaderboard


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
