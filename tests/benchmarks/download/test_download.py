import json
import shlex
import signal
from itertools import repeat

import pytest
from filelock import FileLock

from nlpmt import cli
from nlpmt.benchmarks.download import conversions, download
from nlpmt.catalogue import task_classes
from nlpmt.errors import DataError, Interrupted, RunError, UserError
from nlpmt.tasks.published import PUBLISHED
from nlpmt.tasks.registry import GROUPS
from tests.benchmarks.download.copies import COPIES, GLUE, SUPERGLUE
from tests.benchmarks.download.loopback import class_label, parquet
from tests.support import read_lines, write_tsv

TRAIN, VAL, TEST = (f"sst2/{split}-00000-of-00001.parquet" for split in ("train", "validation", "test"))
MOODS = class_label("negative", "positive")


@pytest.fixture
def data(tmp_path):
    return tmp_path / "my data; 'x'"


def examples(name, folder, split):
    return list(task_classes({})[name](None, folder).checked_examples(split))


def present(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.parent != folder)
    return sorted(str(path.relative_to(folder)) for path in files)


def states(names, folder):
    return {outcome.file: outcome.state for outcome in download(names, folder)}


def test_every_published_task_is_tested_and_both_groups_are_whole():
    assert COPIES.keys() == PUBLISHED.keys() == conversions.CONVERSIONS.keys()
    assert {*GROUPS["glue"], *GROUPS["superglue"]} < PUBLISHED.keys()


@pytest.mark.parametrize("reverse", [False, True], ids=["as published", "classes renumbered"])
def test_each_reader_finds_the_same_texts_and_labels(hub, data, reverse):
    for copy in COPIES.values():
        copy.publish(hub, reverse)
    download(COPIES, data)
    for name, copy in COPIES.items():
        for split in ("val", "test") if copy.splits == ("test",) else ("train", "val", "test")[: len(copy.splits)]:
            expected = copy.expected
            if name == "mnli" and split != "train":
                halves = [row | {"meta": {"half": half}} for half in ("matched", "mismatched") for row in expected]
                expected = [row | {"idx": idx} for idx, row in enumerate(halves)]
            if (split == "test" or copy.splits == ("test",)) and not copy.labelled_test:
                expected = [row | {"label": None} for row in expected]
            found = [{key: getattr(example, key) for key in expected[0]} for example in examples(name, data, split)]
            assert found == expected, (name, split)


def test_each_half_of_mnli_comes_from_its_own_file_and_neither_is_read_alone(hub, data):
    COPIES["mnli"].publish(hub)
    for half in ("matched", "mismatched"):
        rows = [{"premise": half, "hypothesis": "h", "label": 0, "idx": 0}]
        name = f"mnli/validation_{half}-00000-of-00001.parquet"
        hub.publish(GLUE, {name: parquet(rows, label=class_label("neutral"))})
        hub.faults[name] = iter(["refuse"])
    for _ in range(2):
        with pytest.raises(RunError):
            download(["mnli"], data)
        with pytest.raises(DataError, match="nlpmt download mnli"):
            examples("mnli", data, "val")
    download(["mnli"], data)
    assert [(e.text, e.meta["half"]) for e in examples("mnli", data, "val")] == [("matched",) * 2, ("mismatched",) * 2]


def test_shards_are_joined_in_order_and_their_origin_is_noted(hub, data):
    shards = {
        f"sst2/train-0000{n}-of-00003.parquet": parquet([{"sentence": f"s{n}", "label": 1, "idx": n}], label=MOODS)
        for n in range(3)
    }
    commit = hub.publish(GLUE, {name: body for name, body in COPIES["sst"].files().items() if name != TRAIN} | shards)
    download(["sst"], data)
    assert [example.text for example in examples("sst", data, "train")] == ["s0", "s1", "s2"]
    noted = json.loads((data / "downloads.json").read_text())["files"]["sst/train.jsonl"]
    assert (noted["repository"], noted["commit"], noted["files"], noted["rows"]) == (GLUE, commit, list(shards), 3)


def test_the_command_takes_groups_aliases_and_variants_and_warns_of_other_sizes(hub, data, capsys):
    for copy in COPIES.values():
        copy.publish(hub)
    assert cli.main(["download", "wsc,mnli-ho", "SocialIQA", "--to", str(data)]) == 0
    assert {path.split("/")[0] for path in present(data)} == {"WSC", "mnli", "mnli_mismatched", "socialiqa"}
    assert "WSC/val.jsonl has 2 rows, and the published split 104." in capsys.readouterr().out
    assert {outcome.task for outcome in download(["glue", "superglue"], data)} == {
        *GROUPS["glue"],
        *GROUPS["superglue"],
    }
    assert {"rte/test.jsonl", "RTE/test.jsonl"} < set(present(data))


@pytest.mark.parametrize(
    ("name", "message"),
    [("sst2", "Did you mean 'sst'?"), ("ccg", "as CCG/ccg.train"), ("mnli-slate", "mnli-slate cannot be downloaded")],
)
def test_every_name_is_checked_before_any_is_fetched(hub, data, capsys, name, message):
    assert cli.main(["download", "cola", name, "--to", str(data)]) == 2
    assert message in capsys.readouterr().err and not hub.requests and not data.exists()


def test_a_repeated_command_fetches_only_what_is_missing(hub, data, offline):
    COPIES["sst"].publish(hub)
    download(["sst"], data)
    before, hub.requests = (data / "sst/val.jsonl").read_bytes(), []
    assert set(states(["sst"], data).values()) == {"there already"} and not hub.requests
    (data / "sst/val.jsonl").unlink()
    offline()
    assert list(states(["sst"], data).values()) == ["there already", "written", "there already"]
    assert (data / "sst/val.jsonl").read_bytes() == before


def test_files_of_the_user_are_neither_overwritten_nor_hidden(hub, data):
    for name in ("sst", "commitbank"):
        COPIES[name].publish(hub)
    write_tsv(data / "SST-2/train.tsv", ("sentence", "label"), [("mine", 1)])
    write_tsv(data / "sst/val.jsonl", None, [['{"text": "mine", "label": 0}']])
    write_tsv(data / "cb/val.jsonl", None, [['{"premise": "mine", "hypothesis": "h", "label": "neutral"}']])
    found = states(["sst", "commitbank"], data)
    assert [file for file in found if found[file] != "written"] == ["cb/val.jsonl", "SST-2/train.tsv", "sst/val.jsonl"]
    for name, split in (("sst", "train"), ("sst", "val"), ("commitbank", "val")):
        assert [example.text for example in examples(name, data, split)] == ["mine"]
    (data / "sst/test.jsonl").write_text("edited")
    assert "changed" in states(["sst"], data)["sst/test.jsonl"] and (data / "sst/test.jsonl").read_text() == "edited"


@pytest.mark.parametrize("fault", ["hang up", "short", "garble", "refuse"])
def test_a_failed_transfer_leaves_no_file_and_the_next_command_goes_on(hub, data, capsys, fault):
    COPIES["sst"].publish(hub)
    hub.faults[VAL] = repeat(fault)
    assert cli.main(["download", "sst", "--to", str(data)]) == 1
    assert "epeat the command" in capsys.readouterr().err and present(data) == ["sst/train.jsonl"]
    hub.faults, hub.transfers = {}, []
    assert cli.main(["download", "sst", "--to", str(data)]) == 0
    assert hub.transfers == [VAL, TEST] and [example.label for example in examples("sst", data, "val")] == ["0", "1"]


@pytest.mark.parametrize("fault", ["hang up", "garble"])
def test_one_bad_transfer_is_made_again(hub, data, fault):
    COPIES["sst"].publish(hub)
    hub.faults[TRAIN] = iter([fault])
    download(["sst"], data)
    assert hub.transfers == [TRAIN, TRAIN, VAL, TEST] and len(examples("sst", data, "train")) == 2


def test_an_interruption_while_writing_leaves_no_part_of_the_file(hub, data, monkeypatch):
    def interrupted(records):
        yield {"text": "first"}
        raise Interrupted(signal.SIGINT)

    COPIES["sst"].publish(hub)
    with monkeypatch.context() as patch:
        patch.setitem(conversions.CONVERSIONS, "sst", interrupted)
        assert cli.main(["download", "sst", "--to", str(data)]) == 130
    assert present(data) == []
    (data / "sst/.train.jsonl.partial").write_text("what a killed process leaves")
    download(["sst"], data)
    assert present(data) == ["sst/test.jsonl", "sst/train.jsonl", "sst/val.jsonl"]


ROW = {"sentence": "s", "label": 0, "idx": 0}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (parquet([ROW]), "the label is the number 0, which the file does not name"),
        (parquet([ROW], label=class_label("LABEL_0", "LABEL_1")), "'LABEL_0', and should be one of negative, positive"),
        (parquet([ROW | {"label": 2}], label=MOODS), "the class 2, and the file's metadata names only 0 to 1"),
        (parquet([{"text": "s", "label": 0, "idx": 0}], label=MOODS), "no column 'sentence'"),
        (parquet([{"sentence": "s", "idx": 0}]), "no column 'label'"),
        (parquet([ROW, ROW | {"sentence": None, "idx": 1}], label=MOODS), ":2: column 'sentence' is null"),
        (parquet([ROW | {"idx": 1}, ROW], label=MOODS), "not in their published order"),
        (parquet([ROW], label=MOODS)[:-9], "cannot be read as Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_copy_that_has_changed_is_refused(hub, data, content, message):
    hub.publish(GLUE, {TRAIN: content})
    with pytest.raises(DataError, match=message):
        download(["sst"], data)
    assert present(data) == []


def test_entities_that_are_off_by_one_are_refused(hub, data):
    copy = COPIES["record"]
    shifted = {"entity_spans": {"text": ["Zoë"], "start": [0], "end": [2]}}
    hub.publish(SUPERGLUE, copy._replace(rows=[copy.rows[0] | shifted]).files())
    with pytest.raises(DataError, match="does not point at its entities"):
        download(["record"], data)


def test_snli_keeps_the_rows_that_its_reader_passes_over(hub, data):
    COPIES["snli"].publish(hub)
    download(["snli"], data)
    assert [row["label"] for row in read_lines(data / "snli/val.jsonl")] == [
        "neutral",
        "-",
        "entailment",
        "contradiction",
    ]


def test_a_folder_that_cannot_be_used_is_named(hub, data):
    data.write_text("a file")
    with pytest.raises(UserError, match=r"Cannot write to .*--to"):
        download(["sst"], data)
    data.unlink()
    (data / "sst/train.jsonl").mkdir(parents=True)
    with pytest.raises(UserError, match=r"train\.jsonl is a folder"):
        download(["sst"], data)
    with FileLock(data / ".download.lock"), pytest.raises(UserError, match="Another download is running"):
        download(["sst"], data)
    (data / "downloads.json").write_text("[]")
    with pytest.raises(UserError, match=r"downloads\.json is damaged, or was not written by nlpmt"):
        download(["sst"], data)


@pytest.mark.parametrize("name", ["qnli-alt", "rte-superglue", "winogender-diagnostic"])
def test_the_command_in_a_missing_data_error_mends_it(hub, data, name):
    COPIES[name.removesuffix("-alt")].publish(hub)
    with pytest.raises(DataError) as caught:
        examples(name, data, "val")
    program, *arguments = shlex.split(str(caught.value).splitlines()[-1])
    assert program == "nlpmt" and cli.main(arguments) == 0 and len(examples(name, data, "val")) == 2


@pytest.mark.parametrize(
    ("name", "split"), [("ccg", "val"), ("mnli-slate", "val"), ("commonsenseqa-easy", "val"), ("socialiqa", "test")]
)
def test_no_command_is_offered_for_what_it_cannot_fetch(data, name, split):
    with pytest.raises(DataError, match="put the file there") as caught:
        examples(name, data, split)
    assert "nlpmt download" not in str(caught.value)
