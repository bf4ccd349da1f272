"""Official files, reshaped as the hub's loading script does it, must come back as the same examples."""

import json
from dataclasses import replace

import pytest

from nlpmt.benchmarks.download import download
from nlpmt.catalogue import task_classes
from tests.benchmarks.download.copies import COPIES


def multirc(row):
    for question in row["passage"]["questions"]:
        for answer in question["answers"]:
            ids = {"paragraph": row["idx"], "question": question["idx"], "answer": answer["idx"]}
            texts = {"paragraph": row["passage"]["text"], "question": question["question"], "answer": answer["text"]}
            yield texts | {"idx": ids, "label": str(bool(answer["label"]))}


def record(row):
    text = row["passage"]["text"]
    starts, ends = zip(*((entity["start"], entity["end"] + 1) for entity in row["passage"]["entities"]), strict=True)
    spans = {"text": [text[a:b] for a, b in zip(starts, ends, strict=True)], "start": starts, "end": ends}
    for query in row["qas"]:
        answers = list(dict.fromkeys(answer["text"] for answer in query["answers"]))
        ids = {"passage": row["idx"], "query": query["idx"]}
        yield {"passage": text, "query": query["query"], "entity_spans": spans, "answers": answers, "idx": ids}


def flat(row):
    yield row | row.get("target", {}) | {"label": str(row["label"])}


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "folder", "reshape"),
    [
        ("multirc", "MultiRC", multirc),
        ("record", "ReCoRD", record),
        ("wic", "WiC", flat),
        ("winograd-coreference", "WSC", flat),
        ("commitbank", "CB", flat),
        ("sts-b", "STS-B", None),
    ],
)
def test_the_download_equals_the_official_file(hub, real_data, tmp_path, name, folder, reshape):
    if reshape:
        with (real_data / folder / "val.jsonl").open(encoding="utf-8") as file:
            rows = [row for line in file for row in reshape(json.loads(line))]
    else:
        lines = (real_data / folder / "dev.tsv").read_text(encoding="utf-8").strip("\n").split("\n")[1:]
        cells = enumerate(line.split("\t") for line in lines)
        rows = [{"idx": n, "sentence1": row[7], "sentence2": row[8], "label": float(row[9])} for n, row in cells]
    COPIES[name]._replace(rows=rows).publish(hub)
    download([name], tmp_path / "data")
    fetched, official = (
        [replace(example, where="") for example in task_classes({})[name](None, place).checked_examples("val")]
        for place in (tmp_path / "data", real_data)
    )
    if name == "sts-b":  # a few official scores have more digits than the hub's 32 bits hold
        official = [replace(example, label=pytest.approx(example.label, rel=2**-23, abs=0)) for example in official]
    assert fetched == official and official
