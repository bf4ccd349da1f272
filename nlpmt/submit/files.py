"""The leaderboard files of a finished run."""

import json
import shlex
from collections.abc import Iterable
from pathlib import Path

from nlpmt.errors import DataError, UserError
from nlpmt.run_files import PARAMS, RESULTS
from nlpmt.runs.reader import RunReader, UnreadableFile
from nlpmt.submit.boards import Board, Sheet


class LeaderboardFiles:
    """Only the files that `results.json` lists count: any other may be left over from another model."""

    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, RunReader(path)
        try:
            results = self._folder.read(RESULTS, lambda found: {*found["files"], *found["scored_with"]})
        except UnreadableFile as error:
            if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                raise UserError(self._why_no_results()) from None
            raise UserError(f"{path / RESULTS} is damaged or unreadable. {self.rewriting()}") from None
        self._files, self._tasks = set(results["files"]), set(results["scored_with"])

    def takes_part_in(self, board: Board) -> bool:
        return any(sheet.task in self._tasks or self.file(sheet) for sheet in board.sheets)

    def file(self, sheet: Sheet) -> str | None:
        """Where a plugin's task took the leaderboard's name first, the built-in task's file has a prefix."""
        names = (f"{sheet.task}_{sheet.name}", sheet.name)
        return next((name for name in names if name in self._files), None)

    def read(self, name: str) -> bytes:
        try:
            return self._folder.read_bytes(name)
        except UnreadableFile as error:
            raise DataError(f"Cannot read {self.path}/{error.brief}. {self.rewriting()}") from None

    def lacking(self, sheets: Iterable[Sheet]) -> list[str]:
        """The tasks that the run scored without writing any leaderboard file for them."""
        sheets = list(sheets)
        return sorted(({s.task for s in sheets} & self._tasks) - {s.task for s in sheets if self.file(s)})

    def rewriting(self) -> str:
        """How to have the leaderboard files written."""
        folder = self.path.absolute()
        overrides = 'write_preds = "val,test", write_strict_glue_format = 1'
        if self._folder.phases():
            lead = "This writes its leaderboard files, and trains nothing"
        else:
            lead = "It has no checkpoints, so this runs it again in a new folder"
            folder = folder.with_name(f"{folder.name}-test")
        return f"{lead}:\n  {self._command(folder, overrides)}"

    def _command(self, folder: Path, *overrides: str) -> str:
        """It names the folder, since the run may have moved from where its config puts it."""
        settings = ", ".join([*overrides, f"run_dir = {json.dumps(str(folder), ensure_ascii=False)}"])
        return shlex.join(["nlpmt", "--config", str(self.path.absolute() / PARAMS), "--overrides", settings])

    def _why_no_results(self) -> str:
        if (self.path / PARAMS).is_file():
            return f"The run in {self.path} is not finished. This resumes it:\n  {self._command(self.path.absolute())}"
        if inside := sorted(path.parent.name for path in self.path.glob(f"*/{RESULTS}")):
            return f"{self.path} is a folder of runs. Name those to submit, such as {self.path / inside[0]}."
        return f"{self.path} is not a run folder. Name a folder that holds results.json."
