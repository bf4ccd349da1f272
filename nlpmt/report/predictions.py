"""Streams a prediction file, and keeps only a little of each line that was scored."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from nlpmt.metrics import Line
from nlpmt.report.trials import ScoredTrial
from nlpmt.run_files import predictions_file
from nlpmt.runs.reader import UnreadableFile

Kept = TypeVar("Kept")
_EXAMPLE_FIELDS = ("idx", "label", "text", "text_b", "choices", "group")


class Unusable(Exception):
    """The predictions give no interval. The message says why."""


@dataclass(frozen=True)
class ScoredExamples:
    ids: Sequence[object]
    fingerprint: int
    """Within one process, equal for runs that scored the same examples in the same order."""


def read_examples(trial: ScoredTrial) -> ScoredExamples:
    return _examples(_scored(trial, _identity))


def examples_in(lines: Sequence[Line]) -> ScoredExamples:
    return _examples(map(_identity, lines))


def read_predictions(trial: ScoredTrial) -> Sequence[Line]:
    """A line keeps the probabilities of its gold and its prediction alone. The first also names every class."""
    classes: dict[str, Any] = {}

    def trimmed(line: dict[str, Any]) -> dict[str, Any]:
        if isinstance(shares := line.get("probabilities"), dict):
            sides = (line[side] for side in ("label", "prediction") if line[side] is not None)
            names = [str(name) for side in sides for name in (side if isinstance(side, list) else [side])]
            line["probabilities"] = {name: shares.get(name, 0.0) for name in names}
            classes.update(shares | line["probabilities"])
        return line

    lines = _scored(trial, trimmed)
    if classes:
        lines[0]["probabilities"] = dict.fromkeys(classes, 0.0) | lines[0]["probabilities"]
    return lines


def _scored(trial: ScoredTrial, keep: Callable[[dict[str, Any]], Kept]) -> list[Kept]:
    """Of a partly labelled split, only the labelled lines were scored. A kind without labels scores every line."""
    every, labelled = [], []
    try:
        for line in trial.run.folder.stream_predictions(trial.task, trial.split):
            every.append(keep(line))
            if line["label"] is not None:
                labelled.append(every[-1])
    except UnreadableFile as error:
        raise Unusable(error.brief) from None
    kept = labelled if labelled and len(every) > trial.examples else every
    if len(kept) != trial.examples or not kept:
        name, lines = (
            predictions_file(trial.task, trial.split),
            "lines" if len(kept) == len(every) else "labelled lines",
        )
        raise Unusable(f"{name} has {len(kept):,} {lines} for {trial.examples:,} examples")
    return kept


def _identity(line: Line) -> tuple[object, int]:
    return line["idx"], hash(repr([line.get(key) for key in _EXAMPLE_FIELDS]))


def _examples(identities: Iterable[tuple[object, int]]) -> ScoredExamples:
    ids, hashes = zip(*identities, strict=True)
    return ScoredExamples(ids, hash(hashes))
