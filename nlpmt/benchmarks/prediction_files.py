"""Writes the prediction files of GLUE's and SuperGLUE's tasks, in jiant's formats and in the leaderboards'."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nlpmt.storage import escape_formula
from nlpmt.tasks import Task, register_task

Line = Mapping[str, Any]


class GlueFiles(Task):
    stem = ""
    """The leaderboard's name for the task's file. Without one, the task writes none of these files."""

    def benchmark_files(self, lines: Sequence[Line], split: str, strict: bool) -> Mapping[str, str]:
        files = {}
        for name, stem, part in self.file_parts(lines, split) if self.stem else ():
            header, rows = ["index", "prediction"], list(enumerate(self.submitted(line["prediction"]) for line in part))
            if strict:
                files[f"{stem}.tsv" if split == "test" else f"{stem}_{split}.tsv"] = tsv(header, rows)
            else:
                full = [(*rows[i], *_sentences(line), self.true_label(line["label"])) for i, line in enumerate(part)]
                files[f"{name}_{split}.tsv"] = tsv([*header, "sentence_1", "sentence_2", "true_label"], full)
        return files

    def file_parts(self, lines: Sequence[Line], split: str) -> list[tuple[str, str, Sequence[Line]]]:
        """Each file of a split: jiant's name for it, the leaderboard's, and its lines."""
        return [(self.name, self.stem, lines)]

    def submitted(self, prediction: Any) -> object:
        return prediction

    def true_label(self, label: Any) -> object:
        return self.labels.index(label) if label is not None and self.labels else label


def register_variant(name: str, base: type[GlueFiles], **changes: object) -> None:
    """A task like `base`, with a head of its own, and with no files that could pass for the leaderboard's."""
    register_task(name)(type(name, (base,), {"stem": "", "__module__": base.__module__, **changes}))


def tsv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def _sentences(line: Line) -> tuple[str, str]:
    return escape_formula(line["text"]), escape_formula(line.get("text_b", ""))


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
