import ast
from collections import Counter

import pytest

from nlpmt.runs.reader import RunReader, UnreadableFile
from tests.report.folders import answers, checksum, write_run
from tests.support import ROOT


@pytest.fixture
def run(tmp_path):
    return RunReader(write_run(tmp_path, "run", {"rte": answers(3, count=4)}, pretrain=["mnli"]))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "No such file"),
        (b'{"format": 1, "ta', "Unterminated string"),
        (b"\xff", "can't decode"),
        (b"[" * 100_000, "recursion"),
        (b"{}", "no format number"),
        (b'{"format": 1}', "it lacks 'tasks'"),
    ],
)
def test_damage_names_the_file_and_the_reason(run, content, reason):
    (path := run.path / "results.json").unlink()
    if content:
        path.write_bytes(content)
    run.refuse_newer()
    with pytest.raises(UnreadableFile, match=reason) as caught:
        run.read("results.json", lambda results: results["tasks"])
    assert str(caught.value).startswith(f"{path} cannot be read") and caught.value.brief.startswith("results.json: ")


def test_a_cut_line_is_skipped_in_the_journal_and_refused_in_predictions(run):
    assert run.predictions("rte", "val") == answers(3, count=4)
    for name in ("metrics.jsonl", "predictions/rte_val.jsonl"):
        (run.path / name).write_bytes((run.path / name).read_bytes()[:-9])
    assert list(run.validations("target-rte", "rte")) == [10, 20]
    assert run.validations("pretrain", "rte") == run.validations("target-rte", "wic") == {}
    with pytest.raises(UnreadableFile, match="line 4 is not a prediction"):
        run.predictions("rte", "val")


def test_a_checkpoint_that_was_set_aside_does_not_count(run):
    assert run.phases() == ["pretrain", "target-rte"]
    step = run.path / "checkpoints/target-rte/step-00000030"
    step.rename(step.with_name(f"damaged-{step.name}"))
    assert run.phases() == ["pretrain"]
    assert run.checkpoints_by_checksum() == {
        checksum(str(run.path), "pretrain"): run.path / "checkpoints/pretrain/step-00000030"
    }


def test_no_two_classes_of_the_package_share_a_name():
    modules = [ast.parse(path.read_bytes()) for path in (ROOT / "nlpmt").rglob("*.py")]
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert names["RunReader"] and not [name for name, count in names.items() if count > 1]
