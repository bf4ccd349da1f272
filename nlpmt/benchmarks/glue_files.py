"""GLUE's prediction files: jiant's table, and the leaderboard's."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nlpmt.storage import inert
from nlpmt.tasks.base import Task
from nlpmt.tasks.registry import register_task

Line = Mapping[str, Any]


class GlueFiles(Task):
    stem = ""
    """The leaderboard's name for the task's file. Without one, the task writes none of these files."""

    def benchmark_files(self, lines: Sequence[Line], split: str, strict: bool) -> Mapping[str, str]:
        files = {}
        for name, stem, part in self.file_parts(lines, split) if self.stem else ():
            if strict:
                rows: list[Sequence[object]] = [(i, self.submitted(line["prediction"])) for i, line in enumerate(part)]
                files[f"{stem}.tsv" if split == "test" else f"{stem}_{split}.tsv"] = tsv(("index", "prediction"), rows)
            else:
                rows = [
                    (i, self.submitted(line["prediction"]), *_sentences(line), self.true_label(line["label"]))
                    for i, line in enumerate(part)
                ]
                files[f"{name}_{split}.tsv"] = tsv(
                    ("index", "prediction", "sentence_1", "sentence_2", "true_label"), rows
                )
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
    return inert(line["text"]), inert(line.get("text_b", ""))
