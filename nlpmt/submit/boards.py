"""Lists the files that the GLUE and SuperGLUE leaderboards expect in an archive."""

from typing import NamedTuple


class FileSpec(NamedTuple):
    """One file of an archive."""

    name: str
    task: str
    size: int  # predictions in the official test split, whose ids count from 0
    labels: tuple[str | int, ...] = ()
    scale: float | None = None  # a score from 0 to this. With neither labels nor a scale, the prediction is a text
    groups: tuple[int, ...] = ()  # how many passages and questions the predictions are nested in


class Leaderboard(NamedTuple):
    title: str
    specs: tuple[FileSpec, ...]


_BINARY = ("0", "1")
_TWO_WAY = ("entailment", "not_entailment")
_THREE_WAY = ("entailment", "neutral", "contradiction")

BOARDS = {
    "glue": Leaderboard(
        "GLUE",
        (
            FileSpec("CoLA.tsv", "cola", 1063, _BINARY),
            FileSpec("SST-2.tsv", "sst", 1821, _BINARY),
            FileSpec("MRPC.tsv", "mrpc", 1725, _BINARY),
            FileSpec("QQP.tsv", "qqp", 390965, _BINARY),
            FileSpec("STS-B.tsv", "sts-b", 1379, scale=5),
            FileSpec("MNLI-m.tsv", "mnli", 9796, _THREE_WAY),
            FileSpec("MNLI-mm.tsv", "mnli", 9847, _THREE_WAY),
            FileSpec("QNLI.tsv", "qnli", 5463, _TWO_WAY),
            FileSpec("RTE.tsv", "rte", 3000, _TWO_WAY),
            FileSpec("WNLI.tsv", "wnli", 146, _BINARY),
            FileSpec("AX.tsv", "glue-diagnostic", 1104, _THREE_WAY),
        ),
    ),
    "superglue": Leaderboard(
        "SuperGLUE",
        (
            FileSpec("BoolQ.jsonl", "boolq", 3245, ("false", "true")),
            FileSpec("CB.jsonl", "commitbank", 250, _THREE_WAY),
            FileSpec("COPA.jsonl", "copa", 500, (0, 1)),
            FileSpec("MultiRC.jsonl", "multirc", 9693, (0, 1), groups=(166, 1820)),
            FileSpec("ReCoRD.jsonl", "record", 10000),
            FileSpec("RTE.jsonl", "rte-superglue", 3000, _TWO_WAY),
            FileSpec("WiC.jsonl", "wic", 1400, ("false", "true")),
            FileSpec("WSC.jsonl", "winograd-coreference", 146, ("False", "True")),
            FileSpec("AX-b.jsonl", "broadcoverage-diagnostic", 1104, _TWO_WAY),
            FileSpec("AX-g.jsonl", "winogender-diagnostic", 356, _TWO_WAY),
        ),
    ),
}
