"""The readers on the published files, or on slices of them."""

import pytest

from tests.support import read_lines

pytestmark = pytest.mark.real_data

# Examples in train, val and test. None marks a split that the test data lacks.
COUNTS = {
    "cola": (8551, 1043, 1063),
    "sst": (67349, 872, 1821),
    "mrpc": (3668, 408, 1725),
    "sts-b": (5749, 1500, 1379),
    "rte": (2490, 277, 3000),
    "wnli": (635, 71, 146),
    "qnli": (4463, 1000, 1000),
    "qqp": (3000, 1000, None),
    "mnli": (480, 16, 10),
    "glue-diagnostic": (None, 1104, 1104),
    "glue-diagnostic-binary": (None, 1104, 1104),
    "commitbank": (250, 56, 250),
    "copa": (400, 100, 500),
    "winograd-coreference": (554, 104, 146),
    "rte-superglue": (2490, 277, 3000),
    "wic": (5428, 638, 1400),
    "multirc": (27243, 4848, 9693),
    "broadcoverage-diagnostic": (None, 1104, 1104),
    "winogender-diagnostic": (None, 356, 356),
    "boolq": (2270, 1000, 1000),
    "record": (32, 32, None),
    "commonsenseqa": (9741, 1221, 1140),
    "cosmosqa": (1985, 1000, None),
    "scitail": (1000, 304, 2126),
    "socialiqa": (1454, 500, 2224),
    "hellaswag": (750, 250, None),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts(task, real_data, name):
    for split, count in zip(("train", "val", "test"), COUNTS[name], strict=True):
        if count:
            assert sum(1 for _ in task(name, real_data).checked_examples(split)) == count, split


def test_the_genres_make_up_mnli(task, real_data):
    genres = ("fiction", "slate", "government", "telephone", "travel")
    assert sum(len(list(task(f"mnli-{genre}", real_data).checked_examples("train"))) for genre in genres) == 480


def test_both_copies_of_the_diagnostic_have_the_same_tags(task, real_data):
    glue, broad = (task(f"{name}-diagnostic", real_data).checked_examples("val") for name in ("glue", "broadcoverage"))
    assert [example.meta for example in glue] == [example.meta for example in broad]


@pytest.mark.parametrize(
    ("split", "odd"), [("train", set()), ("val", {42}), ("test", {80, 81, 82, 117, 119, 120, 144})]
)
def test_winograd_spans_hold_their_text_unless_the_file_is_at_fault(task, real_data, split, odd):
    examples, differing = task("winograd-coreference", real_data).checked_examples(split), set()
    for example, row in zip(examples, read_lines(real_data / f"WSC/{split}.jsonl"), strict=True):
        for number, (start, end) in enumerate(example.spans, 1):
            if example.text[start:end].lower().split() != row["target"][f"span{number}_text"].lower().split():
                differing.add(example.idx)
    assert differing == odd


def test_every_answer_of_record_is_a_candidate(task, real_data):
    assert all(set(e.label) <= set(e.choices) for e in task("record", real_data).checked_examples("val"))
