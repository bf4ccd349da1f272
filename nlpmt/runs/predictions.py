"""Writes a split's prediction lines to their file as they come, and keeps only what a report needs of them."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

from nlpmt.data.example import to_builtin
from nlpmt.metrics import Line, ReportSection
from nlpmt.runs.example_stats import ExampleStats, SectionReader
from nlpmt.tasks import Task
from nlpmt.training.evaluation import Score


def json_line(line: Mapping[str, Any]) -> str:
    text = json.dumps(line, ensure_ascii=False, default=to_builtin)
    # Some readers take these three for line ends.
    return text.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029") + "\n"


class PredictionWriter:
    def __init__(self, task: Task, file: IO[bytes]) -> None:
        self.task, self.file = task, file
        self.lines: list[Line] = []  # only for a task that makes further files of them
        self._keeps = type(task).benchmark_files is not Task.benchmark_files

    def write(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self.file.write(json_line(line).encode())
            self.lines += [line] * self._keeps


class StatsCollector:
    """A plugin's code that fails here costs a part of the report, and not the run's results."""

    def __init__(self, task: Task, complain: Callable[[str], object]) -> None:
        self.task, self.complain = task, complain
        self._own: SectionReader | None = SectionReader(task.report_section)
        self._plain = SectionReader(ReportSection())

    def add(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self._plain.add(line)
            try:
                if self._own:
                    self._own.add(line)
            except Exception as error:
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._own = None
        self.complain(f"its report_section cannot read its predictions ({error!r}), so a report will list no errors.")

    def stats(self, score: Score) -> ExampleStats:
        task = self.task
        try:
            stats = (self._own or self._plain).stats()
        except Exception as error:
            self._give_up(error)
            stats = self._plain.stats()
        for name, metric in task.available_metrics().items():
            try:
                stats.higher_is_better[name] = metric.higher_is_better
                if metric.statistics and name in score.metrics and score.tally:
                    found = metric.statistics(score.tally)
                    if (rows := found.matrix.shape[0]) != score.n:
                        raise ValueError(f"it has {rows} rows for {score.n} examples")
                    stats.statistics[name] = found
            except Exception as error:
                self.complain(
                    f"{name} gives no per-example statistics ({error!r}), so a report will give it no interval."
                )
        stats.higher_is_better |= {name: False for name in task.lower_is_better if name not in stats.higher_is_better}
        return stats
