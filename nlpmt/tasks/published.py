"""Lists the built-in tasks' files on the Hugging Face hub, and their paths below `data_dir`.

GLUE goes into jiant 2's JSON lines, since its own unquoted tables cannot hold a tab or a line end.
"""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from nlpmt.data.hub import CONVERTED, Address
from nlpmt.tasks.files import DataFile


class PublishedFile(NamedTuple):
    """One file below `data_dir`."""

    split: str
    path: str
    address: Address
    rows: int  # as published


_GLUE, _SUPERGLUE = "nyu-mll/glue", "aps/super_glue"
_SPLITS = {"train": "train", "val": "validation", "test": "test"}


def _splits(repository: str, folder: str, path: str, *rows: int, revision: str = "main") -> list[PublishedFile]:
    """`rows` are those of train, val and, if the hub has it, test. The `{}` in `path` stands for the split."""
    pattern = "{}/{}/*.parquet" if revision == CONVERTED else "{}/{}-*.parquet"
    return [
        PublishedFile(split, path.format(split), Address(repository, pattern.format(folder, name), revision), count)
        for (split, name), count in zip(_SPLITS.items(), rows, strict=False)
    ]


def _diagnostic(repository: str, folder: str, name: str, rows: int) -> list[PublishedFile]:
    address = Address(repository, f"{folder}/test-*.parquet")
    return [PublishedFile("test", f"{name}_diagnostics/test.jsonl", address, rows)]


def _mnli_half(folder: str, half: str, **rows: int) -> list[PublishedFile]:
    addresses = {split: Address(_GLUE, f"mnli/{_SPLITS[split]}_{half}-*.parquet") for split in rows}
    return [PublishedFile(split, f"{folder}/{split}.jsonl", addresses[split], rows[split]) for split in rows]


PUBLISHED: dict[str, list[PublishedFile]] = {
    "cola": _splits(_GLUE, "cola", "cola/{}.jsonl", 8551, 1043, 1063),
    "sst": _splits(_GLUE, "sst2", "sst/{}.jsonl", 67349, 872, 1821),
    "mrpc": _splits(_GLUE, "mrpc", "mrpc/{}.jsonl", 3668, 408, 1725),
    "qqp": _splits(_GLUE, "qqp", "qqp/{}.jsonl", 363846, 40430, 390965),
    "sts-b": _splits(_GLUE, "stsb", "stsb/{}.jsonl", 5749, 1500, 1379),
    "qnli": _splits(_GLUE, "qnli", "qnli/{}.jsonl", 104743, 5463, 5463),
    "rte": _splits(_GLUE, "rte", "rte/{}.jsonl", 2490, 277, 3000),
    "wnli": _splits(_GLUE, "wnli", "wnli/{}.jsonl", 635, 71, 146),
    # The matched half alone is a layout too, so it comes last: an interrupted download must not pass for a whole one.
    "mnli": [
        *_splits(_GLUE, "mnli", "mnli/{}.jsonl", 392702),
        *_mnli_half("mnli_mismatched", "mismatched", val=9832, test=9847),
        *_mnli_half("mnli", "matched", val=9815, test=9796),
    ],
    "glue-diagnostic": _diagnostic(_GLUE, "ax", "glue", 1104),
    "boolq": _splits(_SUPERGLUE, "boolq", "BoolQ/{}.jsonl", 9427, 3270, 3245),
    "commitbank": _splits(_SUPERGLUE, "cb", "CB/{}.jsonl", 250, 56, 250),
    "copa": _splits(_SUPERGLUE, "copa", "COPA/{}.jsonl", 400, 100, 500),
    "multirc": _splits(_SUPERGLUE, "multirc", "MultiRC/{}.jsonl", 27243, 4848, 9693),
    "record": _splits(_SUPERGLUE, "record", "ReCoRD/{}.jsonl", 100730, 10000, 10000),
    "rte-superglue": _splits(_SUPERGLUE, "rte", "RTE/{}.jsonl", 2490, 277, 3000),
    "wic": _splits(_SUPERGLUE, "wic", "WiC/{}.jsonl", 5428, 638, 1400),
    "winograd-coreference": _splits(_SUPERGLUE, "wsc", "WSC/{}.jsonl", 554, 104, 146),
    "broadcoverage-diagnostic": _diagnostic(_SUPERGLUE, "axb", "superglue_broadcoverage", 1104),
    "winogender-diagnostic": _diagnostic(_SUPERGLUE, "axg", "superglue_winogender", 356),
    "snli": _splits("stanfordnlp/snli", "plain_text", "snli/{}.jsonl", 550152, 10000, 10000),
    # The hub's tsv_format was read with CSV quoting, which merged 499 of its training rows into others.
    "scitail": _splits("allenai/scitail", "snli_format", "scitail/{}.jsonl", 23596, 1304, 2126),
    "commonsenseqa": _splits("tau/commonsense_qa", "data", "commonsenseqa/{}.jsonl", 9741, 1221, 1140),
    "cosmosqa": _splits("allenai/cosmos_qa", "default", "cosmosqa/{}.jsonl", 25262, 2985, 6963, revision=CONVERTED),
    "socialiqa": _splits("allenai/social_i_qa", "default", "socialiqa/{}.jsonl", 33410, 1954, revision=CONVERTED),
    "hellaswag": _splits("Rowan/hellaswag", "data", "HellaSwag/hellaswag_{}.jsonl", 39905, 10042, 10003),
    "swag": _splits("allenai/swag", "regular", "SWAG/{}.csv", 73546, 20006, 20005),
}
_WRITTEN_FOR = {part.path: name for name, parts in PUBLISHED.items() for part in parts}


def supplier(layouts: Iterable[Sequence[DataFile]]) -> str | None:
    """The task whose download fills one of these layouts of a split. A variant is supplied by the task it varies."""
    for files in layouts:
        if files and all(file.path in _WRITTEN_FOR for file in files):
            return _WRITTEN_FOR[files[0].path]
    return None


def download_command(name: str, data_dir: Path) -> str:
    return shlex.join(["nlpmt", "download", name, "--to", str(data_dir.absolute())])
