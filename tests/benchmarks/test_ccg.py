import json

import pytest

from nlpmt.benchmarks.ccg import Ccg
from nlpmt.errors import DataError
from tests.benchmarks.reading_samples import TAGS, write_samples
from tests.tasks.bench import surveyed


def test_ccg_takes_its_tags_from_their_list_or_else_from_training(tmp_path):
    write_samples(tmp_path)
    listed = tmp_path / "CCG/tags_to_id.json"
    listed.write_text(json.dumps({"unused": 5} | {tag: number for number, tag in enumerate(TAGS)}))
    assert surveyed(Ccg(data_dir=tmp_path)).labels == (*TAGS, "unused")
    listed.write_text(json.dumps({tag: number for number, tag in enumerate(TAGS[1:])}))
    with pytest.raises(DataError, match="lacks the training tag 'NP/N'"):
        surveyed(Ccg(data_dir=tmp_path))
    listed.unlink()
    assert set(surveyed(Ccg(data_dir=tmp_path)).labels) == set(TAGS)
