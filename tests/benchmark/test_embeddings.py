"""The benchmarks of embeddings run and count rightly. No test here depends on how long anything takes."""

import json

import numpy as np
import pytest

import nlpmt
from benchmark import embeddings
from tests import support


def test_both_libraries_train_and_one_judge_scores_them(tmp_path, tiny_model, capsys):
    (tmp_path / "Banking77").mkdir()
    for name in ("train", "test"):
        rows = "".join(f"{text},{mood}\n" for text, mood in support.sentences(24, name))
        (tmp_path / f"Banking77/{name}.csv").write_text(f"text,category\n{rows}")
    places = [f"--data_dir={tmp_path}", f"--model={tiny_model()}", f"--out={tmp_path}"]
    embeddings.main(["peer", *places, "--batch_size=8", "--turns=3", "--turn_steps=2"])
    record = json.loads((tmp_path / "peer.json").read_text())
    ours, theirs = record["seconds"]["nlpmt"], record["seconds"]["sentence-transformers"]
    assert len(ours) == len(theirs) == 3
    assert record["recall_at_1"]["nlpmt"] == pytest.approx(record["own_scores"]["recall_at_1"])
    assert f"nlpmt trains {sum(theirs[1:]) / sum(ours[1:]):.2f} times as fast" in capsys.readouterr().out


def test_a_text_does_not_find_itself():
    assert embeddings.recall_at_1(np.array([[1, 0], [9, 1], [1, 1], [0, 1]]), [0, 0, 0, 1]) == pytest.approx(1)
    assert embeddings.recall_at_1(np.array([[1, 0], [9, 1], [1, 9], [0, 1]]), [0, 1, 0, 1]) == 0


@pytest.mark.parametrize(("recall", "speed", "missed"), [(0.895, 150, 0), (0.88, 150, 1), (0.88, 149, 2)])
def test_a_missed_target_is_called_so(recall, speed, missed):
    sides = (embeddings.OURS, embeddings.PEER)
    recalls, speeds = (dict(zip(sides, own, strict=True)) for own in ((recall, 0.9), (speed, 100)))
    assert embeddings.verdict(recalls, speeds).count("missed") == missed


def test_memory_is_measured_on_the_updates_and_corpora_that_the_table_names(tmp_path, monkeypatch, capsys):
    def in_this_process(_, *arguments):
        nlpmt.run([], [text.removeprefix("--overrides=") for text in arguments])

    monkeypatch.setattr(embeddings, "run_python", in_this_process)
    sizes = ["--batch_size=2", "--accumulation_steps=3", "--length=8", "--documents", "5", "50"]
    embeddings.main(["memory", f"--out={tmp_path}", *sizes])
    peaks = json.loads((tmp_path / "memory.json").read_text())["peak_bytes"]
    assert list(peaks)[:2] == ["An update of 2 pairs", "An update of 6 pairs, as 3 × 2"] and min(peaks.values()) > 0
    log = capsys.readouterr().out
    assert "searched for among 5 documents" in log and "searched for among 50 documents" in log
