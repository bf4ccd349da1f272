"""Every layout gives the examples that its files hold."""

import shutil

import pytest

from nlpmt.catalogue import task_names
from nlpmt.config import InputOptions, TaskOptions
from nlpmt.data.tokenizer import Tokenizer
from nlpmt.errors import DataError
from nlpmt.tasks.registry import GROUPS
from tests.benchmarks import samples
from tests.benchmarks.samples import THREE_WAY, TWO_WAY, context, cued, write_jsonl, write_tsv
from tests.support import wordpiece_tokenizer

FOUR = ["bad dog", "good dog", "awful dog", "poor dog"]

# For each task, the second example of val: idx, text, text_b, label and choices.
SECOND = {
    "cola": (1, "good dog sat", None, "1", []),
    "sst": (1, "good dog sat", None, "1", []),
    **dict.fromkeys(("mrpc", "qqp", "qqp-alt", "wnli"), (1, "the dog sat", "good dog sat", "1", [])),
    **dict.fromkeys(("sts-b", "sts-b-alt"), (1, "the dog sat", "good dog sat", 2.5, [])),
    **dict.fromkeys(
        ("qnli", "qnli-alt", "rte", "mnli", "mnli-alt", "mnli-two", "glue-diagnostic", "glue-diagnostic-binary"),
        (1, "the dog sat", "good dog sat", "entailment", []),
    ),
    **dict.fromkeys(("mnli-ho", "mnli-two-ho"), (1, "good dog sat", None, "entailment", [])),
    "mnli-slate": (1, "the we sat", "bad we sat", "neutral", []),
    "mnli-slate-ho": (1, "bad we sat", None, "neutral", []),
    "snli": ("p1", "the dog sat", "good dog sat", "entailment", []),
    "scitail": (1, "the dog sat", "good dog sat", "entails", []),
    **dict.fromkeys(("boolq", "wic"), (101, "the dog sat", "good dog sat", "true", [])),
    **dict.fromkeys(("commitbank", "rte-superglue"), (101, "the dog sat", "good dog sat", "entailment", [])),
    "broadcoverage-diagnostic": ("101", "the dog sat", "good dog sat", "entailment", []),
    "winogender-diagnostic": (101, "the cat sat not", "bad cat sat", "not_entailment", []),
    "winograd-coreference": (101, "good dog sat it.", None, "true", []),
    "multirc": (101, "the cat sat", "is it cat", "1", ["good dog sat"]),
    "record": (101, "good , poor , bad , good the cat sat", "a @placeholder dog", ["good"], ["bad", "good", "poor"]),
    "copa": (101, "the dog sat", "What was the cause of this?", 1, FOUR[:2]),
    **dict.fromkeys(("commonsenseqa", "commonsenseqa-easy"), ("001", "the dog sat", None, 1, [*FOUR, "not dog"])),
    "cosmosqa": ("001", '"the dog sat", it', "is it", 1, FOUR),
    "socialiqa": (1, "the dog sat", "is it", 1, FOUR[:3]),
    "hellaswag": (101, "the dog sat", "it is", 1, FOUR),
    "swag": (1, "the dog sat", "it is", 1, FOUR),
}
LABELLED_TESTS = ("snli", "scitail", "socialiqa")


def read(task, split="val"):
    return list(task.checked_examples(split))


def content(example):
    return example.text, example.text_b, example.label, list(example.choices), list(example.spans)


def marked(example):
    return [(example.text_b if span[2:] else example.text)[span[0] : span[1]] for span in example.spans]


@pytest.mark.parametrize("name", SECOND)
def test_examples(task, name):
    found = task(name)
    val, test = read(found), read(found, "test")
    assert (val[1].idx, *content(val[1])[:4]) == SECOND[name]
    assert {example.label is not None for example in test} == {found.diagnostic or name in LABELLED_TESTS}
    if found.diagnostic:
        assert len(val) == 12 and val == test
    else:
        sizes = (
            (9, 2, 1) if "slate" in name else (45, 14, 8) if "mnli" in name else (12, 6 + 2 * (name == "multirc"), 4)
        )
        assert (len(read(found, "train")), len(val), len(test)) == sizes
        assert (test[0].text, test[0].text_b) == (val[0].text, val[0].text_b)


@pytest.mark.parametrize("genre", samples.GENRES)
def test_a_genre_keeps_its_own_rows(task, genre):
    rows = range(samples.GENRES.index(genre), 45, 5)
    assert [example.text for example in read(task(f"mnli-{genre}"), "train")] == [context(row) for row in rows]
    assert [example.text for example in read(task(f"mnli-{genre}-ho"), "train")] == [cued(row, 3) for row in rows]


def test_groups_aliases_and_lenders():
    names = task_names({})
    assert {names.find(word) for word in ("social-iqa", "SocialIQA", "socialiqa")} == {"socialiqa"}
    assert names.find("wsc") == "winograd-coreference"
    assert len(set(GROUPS["superglue"]) & names.names) == len(set(GROUPS["glue"]) & names.names) == 10
    assert {name: names.lenders.get(name) for name in names.diagnostics} == {
        "glue-diagnostic": "mnli",
        "glue-diagnostic-binary": None,
        "broadcoverage-diagnostic": "rte-superglue",
        "winogender-diagnostic": "rte-superglue",
    }


def texts(row, first, second, label):
    return {first: context(row), second: cued(row, 2 + isinstance(label, float)), "label": label}


def jiant2_commonsenseqa(row):
    choices = {"label": list("ABCDE"), "text": samples.options(row, 5)}
    return {"question": context(row), "choices": choices, "answerKey": "ABCDE"[row % 5]}


JIANT2 = {
    **{name: (name, lambda row: {"text": cued(row), "label": str(row % 2)}) for name in ("cola", "sst")},
    **{name: (name, lambda row: texts(row, "text_a", "text_b", str(row % 2))) for name in ("mrpc", "qqp")},
    "sts-b": ("stsb", lambda row: texts(row, "text_a", "text_b", 2.5 * (row % 3))),
    **{
        name: (name.removesuffix("-superglue"), lambda row: samples.pair(row, TWO_WAY))
        for name in ("qnli", "rte", "rte-superglue")
    },
    **{name: ("mnli", lambda row: samples.pair(row, THREE_WAY)) for name in ("mnli", "mnli-ho")},
    "wnli": ("wnli", lambda row: samples.pair(row, ("0", "1"))),
    "commitbank": ("cb", lambda row: samples.pair(row, THREE_WAY)),
    "scitail": ("scitail", lambda row: samples.pair(row, ("neutral", "entails"))),
    "boolq": ("boolq", lambda row: samples.pair(row, (False, True), "passage", "question")),
    **{name: (name, getattr(samples, name)) for name in ("copa", "wic", "hellaswag", "cosmosqa", "multirc", "record")},
    "winograd-coreference": ("wsc", samples.wsc),
    "commonsenseqa": ("commonsenseqa", jiant2_commonsenseqa),
    "socialiqa": (
        "socialiqa",
        lambda row: samples.without(samples.socialiqa(row), "correct") | {"label": f"{row + 1}\n"},
    ),
}


@pytest.mark.parametrize("name", JIANT2)
def test_jiant2_folders_give_the_same_examples(task, tmp_path, name):
    folder, make = JIANT2[name]
    rows = [make(row) for row in range(2)]
    write_jsonl(tmp_path / folder / "val.jsonl", rows)
    found = read(task(name, tmp_path))
    assert len(found) >= 2 and list(map(content, found)) == list(map(content, read(task(name))[: len(found)]))
    if name not in ("multirc", "record"):
        withheld = {"answerKey": ""} if name == "commonsenseqa" else {"label": -1.0 if name == "sts-b" else -1}
        write_jsonl(tmp_path / folder / "test.jsonl", [row | withheld for row in rows])
        assert [example.label for example in read(task(name, tmp_path), "test")] == [None, None]


def test_jiant2_keeps_the_halves_of_mnli_apart(task, tmp_path):
    for folder in ("mnli", "mnli_mismatched"):
        write_jsonl(tmp_path / folder / "val.jsonl", [samples.pair(0, THREE_WAY)])
    assert [example.meta["half"] for example in read(task("mnli", tmp_path))] == ["matched", "mismatched"]


@pytest.mark.parametrize(
    ("name", "folder", "label", "expected"),
    [
        ("glue-diagnostic", "glue_diagnostics", -1, None),
        ("broadcoverage-diagnostic", "superglue_broadcoverage_diagnostics", "entailment", "entailment"),
        ("winogender-diagnostic", "superglue_winogender_diagnostics", "entailment", "entailment"),
    ],
)
def test_jiant2_diagnostics(task, tmp_path, name, folder, label, expected):
    write_jsonl(tmp_path / folder / "test.jsonl", [{"premise": "p", "hypothesis": "h", "label": label}])
    for split in ("val", "test"):
        assert [content(example)[:3] for example in read(task(name, tmp_path), split)] == [("p", "h", expected)]


@pytest.mark.parametrize(("name", "stem"), [("broadcoverage-diagnostic", "AX-b"), ("winogender-diagnostic", "AX-g")])
def test_diagnostics_are_found_where_their_archives_unpack(task, sample_dir, tmp_path, name, stem):
    (tmp_path / stem).mkdir()
    shutil.copy(sample_dir / f"RTE/diagnostics/{stem}.jsonl", tmp_path / stem)
    assert read(task(name, tmp_path)) == read(task(name))


def test_snli_leaves_out_only_pairs_without_a_majority(task, tmp_path):
    rows = [samples.snli(row) for row in range(3)]
    write_jsonl(tmp_path / "SNLI/dev.jsonl", [rows[0], rows[1] | {"gold_label": "-"}, rows[2]])
    write_jsonl(tmp_path / "snli/test.jsonl", [samples.pair(0, (-1,)), samples.pair(1, THREE_WAY)])
    write_jsonl(tmp_path / "SNLI/train.jsonl", [rows[0] | {"gold_label": "nuetral"}])
    snli = task("snli", tmp_path)
    assert [example.idx for example in read(snli)] == ["p0", "p2"]
    assert [example.label for example in read(snli, "test")] == ["entailment"]
    with pytest.raises(DataError, match=r"train.jsonl:1: 'nuetral'"):
        read(snli, "train")


def test_rte_may_be_labelled_true_or_false(task, tmp_path):
    write_jsonl(tmp_path / "RTE/val.jsonl", [samples.pair(row, (False, True)) for row in range(2)])
    assert [example.label for example in read(task("rte-superglue", tmp_path))] == list(TWO_WAY)


def test_a_test_row_with_an_empty_text_is_kept_and_an_empty_label_is_no_zero(task, tmp_path):
    write_tsv(tmp_path / "QQP/test.tsv", ["id", "a", "b"], [[0, "", "x"], [1, '"y', "NA"]])
    write_tsv(tmp_path / "QQP/train.tsv", list("abcdef"), [[0, 1, 2, "x", "y", 1], [1, 1, 2, "x", "y", ""]])
    assert [content(example)[:2] for example in read(task("qqp", tmp_path), "test")] == [("", "x"), ('"y', "NA")]
    with pytest.raises(DataError, match=r"train.tsv:3: the label is missing"):
        read(task("qqp", tmp_path), "train")
    lenient = task("qqp", tmp_path, TaskOptions(InputOptions(skip_bad_rows=True)))
    assert len(read(lenient, "train")) == len(lenient.skipped_rows) == 1


def test_wic_goes_by_the_offsets_and_not_by_the_first_match(task, tmp_path):
    sentences = {"sentence1": "A cattle dog saw a cat.", "sentence2": "Cats sat.", "word": "cat"}
    write_jsonl(
        tmp_path / "WiC/val.jsonl", [samples.wic(0) | sentences | {"start1": 19, "end1": 22, "start2": 0, "end2": 4}]
    )
    [example] = read(task("wic", tmp_path))
    assert example.spans == [[19, 22], [0, 4, 1]] and marked(example) == ["cat", "Cats"]


@pytest.mark.parametrize(
    ("index", "wanted", "expected"),
    [
        (0, "the cat", "The  cat"),
        (2, "saw", "saw"),
        (3, "big\ndog", "big dog"),
        (5, "it", "it"),
        (6, "Ann", "Ann"),
        (2, "it", "saw"),
    ],
)
def test_winograd_spans_count_words_and_shed_punctuation(task, tmp_path, index, wanted, expected):
    target = {"span1_index": index, "span1_text": wanted, "span2_index": 1, "span2_text": "cat"}
    write_jsonl(
        tmp_path / "WSC/val.jsonl",
        [samples.wsc(0) | {"text": 'The  cat\nsaw "big dog", it: Ann\'s.', "target": target}],
    )
    assert marked(read(task("winograd-coreference", tmp_path))[0]) == [expected, "cat"]


def test_multirc_keeps_an_empty_answer_and_groups_by_question(task, tmp_path):
    passage = samples.multirc(0)
    passage["passage"]["questions"][0]["answers"][0]["text"] = ""
    write_jsonl(tmp_path / "MultiRC/train.jsonl", [passage])
    examples = read(task("multirc", tmp_path), "train")
    assert [example.group for example in examples] == ["10-50", "10-50", "10-51", "10-51"]
    assert examples[0].choices == [""]


def changed(record, part, **values):
    return record | {part: record[part] | values}


@pytest.mark.parametrize(
    ("name", "path", "rows", "message"),
    [
        ("wic", "WiC/val", [samples.wic(0) | {"version": 1.0}], "1: this is version 1.0"),
        ("wic", "WiC/val", [samples.wic(0) | {"end2": 99}], "1: the span .* outside its text"),
        ("multirc", "MultiRC/val", [samples.multirc(0) | {"version": 1.0}], "1: this is version 1.0"),
        ("winograd-coreference", "WSC/val", [changed(samples.wsc(0), "target", span2_index=4)], "1: .* the text has 4"),
        ("record", "ReCoRD/val", [changed(samples.record(0), "passage", text="good")], "1: the entity from 7 to 10"),
        ("record", "ReCoRD/val", [changed(samples.record(0), "passage", entities=[])], "1: .* no entities"),
        (
            "record",
            "ReCoRD/val",
            [samples.record(0) | {"qas": [{"idx": 0, "query": "q", "answers": [{"text": "a"}]}]}],
            "1: .* no @placeholder",
        ),
        ("copa", "COPA/val", [samples.copa(0) | {"label": 2}], "1: the label '2' must be the position"),
        ("socialiqa", "socialiqa/val", [samples.socialiqa(0) | {"correct": "D"}], "1: .* one of A, B, C"),
        ("winogender-diagnostic", "AX-g/AX-g", [samples.winogender(row) for row in (0, 2)], "2: its hypothesis"),
    ],
)
def test_a_malformed_record_is_named(task, tmp_path, name, path, rows, message):
    write_jsonl(tmp_path / f"{path}.jsonl", rows)
    with pytest.raises(DataError, match=f"{path}.jsonl:{message}"):
        read(task(name, tmp_path))


@pytest.mark.parametrize(
    ("name", "row", "pairs"),
    [
        ("copa", 0, [("the cat sat", f"What happened as a result? {word} cat") for word in ("good", "bad")]),
        ("commonsenseqa", 1, [("Q:the dog sat", f"A:{text}") for text in (*FOUR, "not dog")]),
        ("hellaswag", 0, [("the cat sat", f"{word} cat") for word in ("good", "bad", "awful", "poor")]),
        ("swag", 1, [("the dog sat", f"it is {text}") for text in FOUR]),
        ("multirc", 1, [("the cat sat", "is it cat good dog sat")]),
        ("record", 1, [(SECOND["record"][1], f"a {word} dog") for word in ("bad", "good", "poor")]),
    ],
)
def test_what_the_encoder_reads(task, name, row, pairs):
    stock = wordpiece_tokenizer()
    [features] = task(name).encode([read(task(name))[row]], Tokenizer(stock, InputOptions(), 512))
    assert [sequence.ids for sequence in features.sequences] == [stock(*pair)["input_ids"] for pair in pairs]


def test_a_long_query_loses_its_ends_and_not_its_candidate(task):
    stock, example = wordpiece_tokenizer(), read(task("record"))[0]
    example.text_b = f"{'cat ' * 30}@placeholder{' dog' * 30}"
    [features] = task("record").encode([example], Tokenizer(stock, InputOptions(max_length=19), 512))
    assert features.tensors["labels"] == [0, 1, 0]
    assert [stock.convert_ids_to_tokens(sequence.ids[10:-1]) for sequence in features.sequences] == [
        ["cat"] * 4 + [word] + ["dog"] * 3 for word in ("bad", "good", "poor")
    ]


def test_max_seq_len_does_not_cut_winograd(task):
    tokenizer = Tokenizer(wordpiece_tokenizer(), InputOptions(max_seq_len=3), 512)
    for name, cut in (("winograd-coreference", False), ("wic", True)):
        assert task(name).encode(read(task(name))[:1], tokenizer)[0].truncated == cut
