"""SuperGLUE's prediction files: JSON lines with jiant's keys, and the leaderboard's."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nlpmt.benchmarks.glue_files import Line
from nlpmt.tasks.base import Task


class SuperGlueFiles(Task):
    stem = ""
    """The leaderboard's name for the task's file."""

    def benchmark_files(self, lines: Sequence[Line], split: str, strict: bool) -> Mapping[str, str]:
        if strict:
            name = self.stem if split == "test" else f"{self.stem}_{split}"
            return {f"{name}.jsonl": _json_lines(self.submission(lines))}
        rows = (row for line in lines for row in self.jiant_rows(line, split))
        return {f"{self.name}_{split}.jsonl": _json_lines(rows)}

    def submission(self, lines: Sequence[Line]) -> Iterable[Line]:
        return ({"idx": numeric_id(line["idx"]), "label": self.submitted(line["prediction"])} for line in lines)

    def submitted(self, prediction: Any) -> object:
        return prediction

    def jiant_rows(self, line: Line, split: str) -> list[dict[str, Any]]:
        """What jiant writes for a prediction line, but with the file's own id and text, and no made-up label."""
        row = {"idx": line["idx"], "preds": self._id(line["prediction"]), "labels": self._id(line["label"])}
        return [row | {"sent1_str": line["text"]} | ({"sent2_str": line["text_b"]} if "text_b" in line else {})]

    def _id(self, label: Any) -> Any:
        return self.labels.index(label) if label in self.labels else label


def numeric_id(idx: int | str) -> int | str:
    """The leaderboard wants integers, also where the data spells them as strings."""
    return int(idx) if isinstance(idx, str) and idx.isdecimal() else idx


def _json_lines(rows: Iterable[Line]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
