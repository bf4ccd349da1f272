"""Per-example statistics of a scored split: all that a report needs of a task, kept beside its predictions.

The task's metrics and its `ReportSection` make them when it is scored, so a report needs neither torch nor plugins.
"""

import json
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from nlpmt import storage
from nlpmt.hashing import file_digest
from nlpmt.metrics import Line, ReportSection
from nlpmt.metrics.sufficient_stats import FORMULAS, Statistics
from nlpmt.run_files import FORMAT

FOLDER = "statistics"
_DAMAGED = (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass
class ExampleStats:
    units: list[int]
    """For each example, the number of the set of examples with which it is resampled."""
    labels: list[str]
    confusions: list[tuple[str, str, int]]
    """Gold, predicted and count."""
    errors: list[tuple[int, float, list[str], str, str]]
    """For each wrong example: its position, its error, its texts, its gold and its prediction."""
    error_is_confidence: bool
    higher_is_better: dict[str, bool] = field(default_factory=dict)
    statistics: dict[str, Statistics] = field(default_factory=dict)
    """Both by metric."""


class SectionReader:
    """Applies a `ReportSection` to one line at a time, and keeps none."""

    def __init__(self, section: ReportSection) -> None:
        self.section = section
        self._numbers: dict[object, int] = {}
        self._units: list[int] = []
        self._pairs: Counter[tuple[Any, Any]] = Counter()
        self._named: list[str] = []
        self._errors: list[tuple[int, float, list[str], str, str]] = []
        self._sides: list[tuple[float, float]] = []

    def add(self, line: Line) -> None:
        section, position = self.section, len(self._units)
        unit = section.unit(line)
        self._units.append(self._numbers.setdefault(position if unit is None else (unit,), len(self._numbers)))
        self._pairs.update(pair for pair in section.confusions(line))
        if not position and self._pairs:
            self._named = list(line.get("probabilities", ()))
        if section._by_rank:
            self._sides.append((line["label"], line["prediction"]))
        if size := float(section._by_rank or section.error(line)):
            texts, gold, predicted = section.describe(line)
            shown = list(map(str, filter(None, texts)))
            self._errors.append((position, size, shown, _in_words(gold), _in_words(predicted)))

    def stats(self) -> ExampleStats:
        """All but the metrics."""
        seen = {label for pair in self._pairs for label in pair}
        return ExampleStats(
            self._units,
            [str(label) for label in (self._named if seen <= set(self._named) else sorted(seen))],
            [(str(gold), str(predicted), count) for (gold, predicted), count in self._pairs.items()],
            self._ranked_errors() if self._sides else self._errors,
            self.section.error_is_confidence,
        )

    def _ranked_errors(self) -> list[tuple[int, float, list[str], str, str]]:
        """As a share of the examples. Equal values share the mean of their ranks."""
        from scipy.stats import rankdata  # takes a second

        gaps = np.abs(np.subtract(*rankdata(self._sides, axis=0).T)) / len(self._sides)
        return [(own[0], gap, *own[2:]) for own, gap in zip(self._errors, gaps.tolist(), strict=True) if gap]


def apply_section(section: ReportSection, lines: Iterable[Line]) -> ExampleStats:
    reader = SectionReader(section)
    for line in lines:
        reader.add(line)
    return reader.stats()


def _in_words(value: object) -> str:
    if isinstance(value, list):
        value = "; ".join(dict.fromkeys(map(str, value)))
    return f"{value:.4g}" if isinstance(value, float) else str(value) or "(none)"


def save(stats: ExampleStats, predictions: Path) -> None:
    """One NumPy archive: the sparse matrix of each metric, and the rest as JSON."""
    about = {**vars(stats), "statistics": {name: own.terms for name, own in stats.statistics.items()}}
    about |= {"format": FORMAT, "predictions_sha256": file_digest(predictions)}
    arrays: dict[str, Any] = {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)}
    for number, own in enumerate(stats.statistics.values()):
        entries = own.matrix.tocoo()
        arrays |= {f"values_{number}": entries.data, f"places_{number}": np.stack([entries.row, entries.col])}
    with storage.atomic(_path(predictions)) as scratch, scratch.open("wb") as stream:
        np.savez_compressed(stream, **arrays)


def load(predictions: Path, metric: str) -> ExampleStats | None:
    """With the statistics of this metric alone. None unless they are whole, and were made with these predictions."""
    try:
        with np.load(_path(predictions)) as arrays:
            about = json.loads(arrays["about"].tobytes())
            if about["predictions_sha256"] != file_digest(predictions):
                return None
            stats = ExampleStats(**{name: about[name] for name in ExampleStats.__dataclass_fields__})
            stats.statistics = {}
            if (terms := about["statistics"].get(metric)) and all(name in FORMULAS for name, _ in terms):
                number, shape = list(about["statistics"]).index(metric), (len(stats.units), sum(n for _, n in terms))
                matrix = sparse.csr_array((arrays[f"values_{number}"], tuple(arrays[f"places_{number}"])), shape)
                stats.statistics[metric] = Statistics(matrix, terms)
            return stats
    except _DAMAGED:
        return None


def remove_orphans(run_dir: Path, files: Collection[str]) -> None:
    """Delete the statistics of predictions that are not among the run's files any more."""
    for path in set((run_dir / FOLDER).glob("*.npz")) - {_path(run_dir / name) for name in files}:
        path.unlink()


def _path(predictions: Path) -> Path:
    return predictions.parents[1] / FOLDER / f"{predictions.stem}.npz"
