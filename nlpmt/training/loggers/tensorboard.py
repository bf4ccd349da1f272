"""The `tensorboard` logger, which writes event files into the run folder."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nlpmt import storage
from nlpmt.run_files import PRETRAIN, TENSORBOARD
from nlpmt.training.loggers.base import Logger, final_scores, register_logger


@register_logger("tensorboard")
class TensorBoardLogger(Logger):
    """Each folder is a "run" to TensorBoard: `train` and `val` as in jiant, one for each phase, and two more."""

    def __init__(self, run_dir: Path, run_id: str, settings: Mapping[str, Any]) -> None:
        from tensorboard.plugins.text.summary_v2 import text_pb

        super().__init__(run_dir, run_id, settings)
        self._file = f"events.out.tfevents.{time.time():.6f}"  # read in the order of their names
        # Indented, since TensorBoard would read the lines as Markdown.
        text = "\n".join(f"    {key} = {json.dumps(value)}" for key, value in settings.items())
        storage.remove(run_dir / TENSORBOARD / "settings")
        self._write("settings", 0, text_pb("settings", text).value)

    def log(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        folders: dict[str, dict[str, float]] = defaultdict(dict)
        for name, value in values.items():
            match name.split("/", 2):
                case [split, task, metric]:
                    again = phase != PRETRAIN and task in self.settings["pretrain_tasks"]  # its steps start anew
                    folders[f"{phase}/{split}" if again else split][f"{task}/{task}_{metric}"] = value
                case _:
                    folders[phase][name] = value
        for folder, scalars in folders.items():
            self._write(folder, step, _scalars(scalars))

    def close(self, results: Mapping[str, Any] | None) -> None:
        if results:
            storage.remove(self.run_dir / TENSORBOARD / "final")
            self._write("final", 0, _scalars(final_scores(results)))

    def _write(self, folder: str, step: int, values: Iterable[Any]) -> None:
        """Not by SummaryWriter, whose thread holds events back, and prints a traceback if the disk is full."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        path = self.run_dir / TENSORBOARD / folder / self._file
        with storage.naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as stream:
                header = [] if stream.tell() else [Event(wall_time=time.time(), file_version="brain.Event:2")]
                for event in (*header, Event(wall_time=time.time(), step=step, summary={"value": values})):
                    RecordWriter(stream).write(event.SerializeToString())


def _scalars(values: Mapping[str, float]) -> list[dict[str, Any]]:
    return [{"tag": tag, "simple_value": value} for tag, value in values.items()]
