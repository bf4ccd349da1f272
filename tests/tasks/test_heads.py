"""What the heads of one declaration read, and how their rows are divided."""

import json
import random
from collections import Counter

import pytest

from nlpmt.catalogue import create_tasks
from nlpmt.errors import ConfigError, DataError
from nlpmt.runs.dry_run import dry_run
from nlpmt.runs.entry import load_config
from nlpmt.runs.run_plan import RunPlan
from tests import support, tickets

THREE = {name: f"kind = classification, label = {name}" for name in "abc"}


def read(lab, *overrides, split="val"):
    tasks = create_tasks(load_config(lab.config, ["target_tasks = tickets", *overrides]))
    return {name: list(task.checked_examples(split)) for name, task in tasks.items()}


def described(lab, *overrides):
    return dry_run(load_config(lab.config, ["target_tasks = tickets", *overrides]))


@pytest.fixture
def table(lab):
    """Three columns that have nothing to do with each other: one even, one with a long tail, one a third blank."""
    chance, tail = random.Random(0), [0.6**rank for rank in range(9)]
    columns = chance.choices("xy", k=600), chance.choices("123456789", tail, k=600), chance.choices(["", *"pq"], k=600)
    rows = [{"body": f"text {i}", "a": a, "b": b, "c": c} for i, (a, b, c) in enumerate(zip(*columns, strict=True))]
    tickets.write(lab.data / "tickets.csv", rows)
    return rows


@pytest.mark.parametrize(("division", "share"), [("val = 0.1", 0.1), ("val = 0.7", 0.7), ("folds = 4, fold = 3", 0.25)])
def test_one_split_gives_every_label_of_every_column_its_share(lab, table, division, share):
    declared = tickets.declared(THREE, f"train = tickets.csv, {division}")
    train, val = (read(lab, declared, split=split) for split in ("train", "val"))
    held_out = {example.idx for example in val["tickets.a"]}
    for column in "abc":
        name, labelled = f"tickets.{column}", {number for number, row in enumerate(table) if row[column]}
        assert {example.idx for example in val[name]} == held_out & labelled
        assert {example.idx for example in train[name]} == labelled - held_out
        counts = Counter(example.label for example in val[name])
        for label, count in Counter(table[number][column] for number in labelled).items():
            assert abs(counts[label] - share * count) <= 1.5 and counts[label] < count, (column, label)


def test_the_folds_are_a_partition_and_a_head_alone_keeps_its_split(lab, table):
    folds = [tickets.declared(THREE, f"train = tickets.csv, folds = 3, fold = {fold}") for fold in range(3)]
    assert sorted(example.idx for fold in folds for example in read(lab, fold)["tickets.a"]) == list(range(600))
    assert read(lab, folds[0], "target_tasks = tickets.c") == {"tickets.c": read(lab, folds[0])["tickets.c"]}


def test_copies_of_a_text_stay_on_one_side(lab, table):
    tickets.write(lab.data / "tickets.csv", [row | {"body": f"text {i % 200}"} for i, row in enumerate(table)])
    train, val = (read(lab, tickets.declared(THREE), split=split)["tickets.a"] for split in ("train", "val"))
    assert len(val) > 100 and {example.text for example in val}.isdisjoint(example.text for example in train)


def test_a_head_with_too_few_labels_to_hold_out_is_named(lab, table):
    tickets.write(lab.data / "tickets.csv", [row | {"c": "p" * (i == 7)} for i, row in enumerate(table)])
    with pytest.raises(DataError, match=r"tickets\.c has a label in 1 rows?, too few for tasks\.tickets\.val = 0\.25"):
        read(lab, tickets.declared(THREE))


def test_a_label_may_be_absent_from_all_the_first_objects_but_not_from_all(lab, table):
    rows = [row if number > 300 else {"body": row["body"], "a": row["a"]} for number, row in enumerate(table)]
    (lab.data / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    declared = tickets.declared(THREE, "train = a.jsonl, val = 0.2")
    assert "tickets.b   train        239" in described(lab, declared)
    with pytest.raises(DataError, match=r"Name the right one with tasks\.tickets\.heads\.b\.label"):
        read(lab, declared, "tasks.tickets.heads.b.label = d")


def test_a_bad_label_is_skipped_for_its_own_head_and_moves_no_row(lab):
    rows = list(tickets.rows())
    rows[4]["size"] = "long"
    tickets.write(lab.data / "tickets.csv", rows)
    with pytest.raises(DataError, match=r"tickets\.csv:6"):
        read(lab, tickets.declared())
    found = [read(lab, tickets.declared(), "skip_bad_rows = 1", split=split) for split in ("train", "val")]
    for own in found:
        assert {example.where for example in own["tickets.size"]} <= {example.where for example in own["tickets.words"]}
    assert [sum(len(own[name]) for own in found) for name in tickets.NAMES] == [29, 23, 36]


def test_a_multilabel_head_tells_a_blank_from_an_empty_set(lab):
    cells = [("a,b", "1", "0"), ("", "0", "1"), ("[]", "", "")]
    tickets.write(lab.data / "tickets.csv", [{"body": "a cat", "set": s, "x": x, "y": y} for s, x, y in cells])
    heads = {"cell": "kind = multilabel, label = set", "flags": "kind = multilabel, label = [x, y]"}
    found = read(lab, tickets.declared(heads, "train = tickets.csv, val = tickets.csv"))
    assert [(own.idx, own.label) for own in found["tickets.cell"]] == [(0, ("a", "b")), (2, ())]
    assert [(own.idx, own.label) for own in found["tickets.flags"]] == [(0, ["x"]), (1, ["y"])]


WORDS = [(["a", "good", "cat"], ["O", "B-X", "O"], "up"), (["bad", "dog"], ["B-X", "O"], "down")] * 3
LAYOUTS = {
    "a.jsonl": "".join(json.dumps({"tokens": w, "slots": t, "intent": i}) + "\n" for w, t, i in WORDS),
    "lists.csv": "tokens,slots,intent\n" + "".join(f'"{w}","{t}",{i}\n' for w, t, i in WORDS),
    "rows.csv": "sentence_id,word,slots,intent\n"
    + "".join(f"{n},{a},{b},{i}\n" for n, (w, t, i) in enumerate(WORDS) for a, b in zip(w, t, strict=True)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_text_level_head_reads_the_sentences_of_a_word_level_one(lab, name):
    (lab.data / name).write_text(LAYOUTS[name])
    heads = "heads { intent { kind = classification, label = intent }, slots { kind = tagging, label = slots } }"
    found = read(lab, f"tasks.tickets {{ train = {name}, val = {name}, {heads} }}")
    assert [(own.text, own.label) for own in found["tickets.intent"]] == [(" ".join(w), i) for w, _, i in WORDS]
    assert [(own.text, own.label) for own in found["tickets.slots"]] == [(w, t) for w, t, _ in WORDS]


def test_kinds_that_give_the_encoder_other_inputs_are_refused_with_an_example(lab):
    rows = [{"body": t, "mood": m, "choices": ["good", "bad"], "at": 0} for t, m in support.sentences(8, 0)]
    (lab.data / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    heads = {"mood": tickets.HEADS["mood"], "pick": "kind = multiple_choice, label = at"}
    with pytest.raises(ConfigError, match="classification and multiple_choice give the encoder different") as caught:
        described(lab, tickets.declared(heads, "train = a.jsonl, val = a.jsonl"))
    assert f"tickets.pick: [CLS] {rows[0]['body']} [SEP] good [SEP]" in str(caught.value)


def test_long_texts_that_heads_cut_differently_cost_a_warning_and_no_refusal(lab):
    assert "different tokens" not in described(lab, tickets.in_lab(lab))
    tickets.write(lab.data / "tickets.csv", [row | {"body": "a xyz", "tags": "O B-X"} for row in tickets.rows()])
    assert "different tokens" in described(
        lab, tickets.declared(files="train = tickets.csv, val = tickets.csv"), "max_length = 5"
    )


def test_another_task_on_the_same_file_does_not_train_on_the_held_out_rows(lab):
    other = "tasks.other { kind = masked_lm, train = tickets.csv, val = mood/val.tsv }, tasks.other.text = 0"
    shown = described(lab, tickets.in_lab(lab), other, "pretrain_tasks = other")
    assert shown.count("left out, since other tasks hold") == 1
    assert f"{len(read(lab, tickets.declared())['tickets.words'])} training examples are left out" in shown


def test_a_data_fraction_gives_a_head_the_same_rows_alone_and_among_the_others(lab, table):
    def trained(tasks):
        settings = [tickets.declared(THREE), f"target_tasks = {tasks}, target_train_data_fraction = 0.3"]
        [phase] = RunPlan(load_config(lab.config, settings)).phases
        return phase.groups["tickets"]["train"].batch(phase.plan.streams[0].positions)["idx"]

    together = trained("tickets")
    assert 110 < len(together) < 160
    for column in "abc":
        assert trained(f"tickets.{column}") == [idx for idx in together if table[idx][column]]


def test_heads_that_cut_the_file_into_other_sentences_are_refused(lab):
    rows = [
        {"body": "a", "tag": "XY"[n % 2], "sid": n // 2, "doc": n // 2 if n < 20 else n // 4 + 9} for n in range(40)
    ]
    tickets.write(lab.data / "tickets.csv", rows)
    heads = {name: f"kind = tagging, label = tag, sentence_id = {name}" for name in ("sid", "doc")}
    with pytest.raises(DataError, match=r"tickets\.csv:24: tickets\.doc and tickets\.sid divide the file"):
        read(lab, tickets.declared(heads))


def test_two_heads_on_one_column_get_a_warning(lab, table):
    shown = described(lab, tickets.declared(THREE | {"b": THREE["a"]}))
    assert "tickets.a and tickets.b have the same labels in every row. Check tasks.tickets.heads.b.label" in shown
