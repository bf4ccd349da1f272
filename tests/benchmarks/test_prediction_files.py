"""jiant's prediction files and the leaderboards'."""

import json

import pytest

import nlpmt
from tests.benchmarks.scoring import outputs_and_batch
from tests.support import read_lines

GLUE = {
    "cola": ("CoLA", ["1", "0"]),
    "sst": ("SST-2", ["1", "0"]),
    "mrpc": ("MRPC", ["1", "0"]),
    "qqp": ("QQP", ["1", "0"]),
    "wnli": ("WNLI", ["1", "0"]),
    "rte": ("RTE", ["entailment", "not_entailment"]),
    "qnli": ("QNLI", ["entailment", "not_entailment"]),
    "glue-diagnostic": ("AX", ["entailment", "neutral"]),
}
SUPERGLUE = {
    "boolq": ("BoolQ", ["true", "false"]),
    "wic": ("WiC", ["true", "false"]),
    "winograd-coreference": ("WSC", ["True", "False"]),
    "copa": ("COPA", [1, 0]),
    "commitbank": ("CB", ["entailment", "neutral"]),
    "rte-superglue": ("RTE", ["entailment", "not_entailment"]),
    "broadcoverage-diagnostic": ("AX-b", ["entailment", "not_entailment"]),
    "winogender-diagnostic": ("AX-g", ["entailment", "not_entailment"]),
}
OTHERS = ["snli", "scitail", "commonsenseqa", "cosmosqa", "socialiqa", "hellaswag", "swag"]


def files(task, split, strict, pattern=(1, 0)):
    """The rows of each file, for predictions that repeat `pattern`."""
    examples = list(task.checked_examples(split))
    lines = task.prediction_lines(*outputs_and_batch(task, examples, pattern * len(examples)))
    return {
        name: [json.loads(line) if name.endswith(".jsonl") else line.split("\t") for line in text.splitlines()]
        for name, text in task.benchmark_files(lines, split, strict).items()
    }


def numbered(predictions):
    return [["index", "prediction"], *([str(row), prediction] for row, prediction in enumerate(predictions))]


@pytest.mark.parametrize("name", GLUE)
def test_glue(task, name):
    found, (stem, two) = task(name), GLUE[name]
    val, test = (6, 6) if found.diagnostic else (3, 2)
    assert files(found, "val", True) == {f"{stem}_val.tsv": numbered(two * val)}
    assert files(found, "test", True) == {f"{stem}.tsv": numbered(two * test)}
    texts = ["good dog sat", ""] if name in ("cola", "sst") else ["the dog sat", "good dog sat"]
    for split in ("val", "test"):
        [(file, rows)] = files(found, split, False).items()
        assert (file, rows[0]) == (
            f"{name}_{split}.tsv",
            ["index", "prediction", "sentence_1", "sentence_2", "true_label"],
        )
        assert rows[2] == ["1", two[1], *texts, "1" if split == "val" or found.diagnostic else ""]


def test_similarity_is_clipped_and_on_the_scale_of_its_gold(task):
    pattern = (-0.2, 1.23456, 7.0, 5.0)
    assert files(task("sts-b"), "test", True, pattern) == {"STS-B.tsv": numbered(["0.000", "1.235", "5.000", "5.000"])}
    rows = files(task("sts-b"), "val", False, pattern)["sts-b_val.tsv"]
    assert rows[2] == ["1", "1.235", "the dog sat", "good dog sat", "2.5"]


def test_mnli_has_a_test_file_for_each_half(task):
    labels = ["entailment", "neutral"] * 4
    assert files(task("mnli"), "test", True) == {
        "MNLI-m.tsv": numbered(labels[:5]),
        "MNLI-mm.tsv": numbered(labels[5:]),
    }
    assert files(task("mnli"), "val", True) == {"mnli_val.tsv": numbered(["1", "0"] * 7)}
    normal = files(task("mnli"), "test", False) | files(task("mnli"), "val", False)
    assert {name: len(rows) - 1 for name, rows in normal.items()} == {
        "mnli-m_test.tsv": 5,
        "mnli-mm_test.tsv": 3,
        "mnli_val.tsv": 14,
    }


@pytest.mark.parametrize("name", SUPERGLUE)
def test_superglue(task, name):
    found, (stem, two) = task(name), SUPERGLUE[name]
    for split, file, pairs in (("val", f"{stem}_val.jsonl", 3), ("test", f"{stem}.jsonl", 2)):
        labels = two * (6 if found.diagnostic else pairs)
        assert files(found, split, True) == {file: [{"idx": 100 + row, "label": x} for row, x in enumerate(labels)]}
        row = files(found, split, False)[f"{name}_{split}.jsonl"][2]
        example = list(found.checked_examples(split))[2]
        gold = None if example.label is None else {"commitbank": 2, "winogender-diagnostic": 1}.get(name, 0)
        assert (row["idx"], row["preds"], row["labels"]) == (example.idx, 1, gold)
        assert (row["sent1_str"], row.get("sent2_str")) == (example.text, example.text_b)
        assert row.get("pair_id") == (902 if name == "winogender-diagnostic" else None)


def test_multirc(task):
    questions = [
        {"idx": 50, "answers": [{"idx": 100, "label": 1}, {"idx": 101, "label": 0}]},
        {"idx": 51, "answers": [{"idx": 102, "label": 0}, {"idx": 103, "label": 1}]},
    ]
    strict = files(task("multirc"), "test", True, (1, 0, 0))
    assert strict == {"MultiRC.jsonl": [{"idx": 10, "passage": {"questions": questions}}]}
    assert [row["idx"] for row in files(task("multirc"), "val", True)["MultiRC_val.jsonl"]] == [10, 11]
    row = files(task("multirc"), "val", False)["multirc_val.jsonl"][7]
    assert [row[key] for key in ("preds", "psg_idx", "qst_idx", "ans_idx", "ans_str")] == [
        0,
        11,
        53,
        107,
        "good cat saw",
    ]


def test_record(task):
    margins = ([0, 2, 1], [-3, -2, -1])
    expected = [{"idx": 100 + row, "label": text} for row, text in enumerate(["good", "poor"] * 2)]
    assert files(task("record"), "test", True, margins) == {"ReCoRD.jsonl": expected}
    rows = files(task("record"), "val", False, margins)["record_val.jsonl"]
    assert len(rows) == 18
    assert rows[7] == {
        "idx": 102,
        "psg_idx": "val-11",
        "qst_idx": 102,
        "ans_idx": 1,
        "ans_str": "good",
        "preds": [0, 2],
    }


@pytest.mark.parametrize("name", [*OTHERS, "mnli-alt", "mnli-two", "mnli-slate", "qqp-alt", "glue-diagnostic-binary"])
def test_tasks_outside_the_groups_write_no_leaderboard_file(task, name):
    assert files(task(name), "test", True) == files(task(name), "val", False) == {}


def test_a_run_writes_each_split_to_a_file_of_its_own(task, sample_dir, tiny_model, tmp_path):
    names = ["mnli", "record", "rte", "rte-superglue", "socialiqa", "wic", "winogender-diagnostic"]
    config = tmp_path / "all.conf"
    config.write_text(f"""
        project_dir = "{tmp_path}", data_dir = "{sample_dir}", input_module = "{tiny_model()}", run_name = run
        pretrain_tasks = "{",".join(names)}", target_tasks = ${{pretrain_tasks}}, do_target_task_training = 0
        cuda = -1, max_steps = 2, write_preds = "val,test", write_strict_glue_format = 1
    """)
    results, folder = nlpmt.run(config), tmp_path / "all" / "run"
    for name in names:
        for split in ("val", "test"):
            examples, lines = (
                list(task(name).checked_examples(split)),
                read_lines(folder / f"predictions/{name}_{split}.jsonl"),
            )
            assert [(x["idx"], x["text"], x["label"]) for x in lines] == [(e.idx, e.text, e.label) for e in examples]
            scored = results["tasks"][name].get(split, {}).get("n")
            assert scored == (None if examples[0].label is None else len(examples))
    lengths = {"RTE.tsv": 5, "RTE_val.tsv": 7, "RTE.jsonl": 4, "RTE_val.jsonl": 6, "MNLI-m.tsv": 6, "MNLI-mm.tsv": 4}
    assert {name: len((folder / name).read_text().splitlines()) for name in lengths} == lengths
    assert len([name for name in results["files"] if "/" not in name]) == 2 * 6 + 1
