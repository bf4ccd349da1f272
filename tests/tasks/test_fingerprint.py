import pytest

from nlpmt import ClassificationTask, UserError
from nlpmt.runs.entry import load_config
from nlpmt.runs.run_plan import RunPlan
from nlpmt.tasks.fingerprint import Fingerprint

PLUGIN = """
from nlpmt import ClassificationTask, Example, register_task

@register_task("own")
class Own(ClassificationTask):
    def examples(self, split):
        for line in (self.data_dir / "mood/train.tsv").read_text().splitlines()[1:]:
            yield Example(text=line.split("\\t")[0], label=line.split("\\t")[2])
"""


def labels(lab, task):
    data = RunPlan(load_config(lab.config, [lab.plugin(PLUGIN), f"target_tasks = {task}"])).data[task]
    return data.task.labels, [example.label for example in data["train"].batch(range(4))["examples"]]


@pytest.mark.parametrize("task", ["mood", "own"])
@pytest.mark.parametrize("keys_made", [1, 2])
def test_a_file_saved_after_it_was_hashed_is_not_cached_under_that_hash(lab, monkeypatch, task, keys_made):
    """The first key is that of the survey, and the second that of the tokens."""
    path, key, made = lab.data / "mood/train.tsv", Fingerprint.key, []
    original = path.read_text()

    def saving(*arguments):
        made.append(key(*arguments))
        if len(made) == keys_made:
            path.write_text(original.replace("pos", "x" if keys_made == 1 else "neg"))
        return made[-1]

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"changed while (it was|they were) being read"):
        patch.setattr(Fingerprint, "key", saving)
        labels(lab, task)
    path.write_text(original)
    assert labels(lab, task) == (("neg", "pos"), ["neg", "pos"] * 2)


def test_a_file_that_was_changed_back_meanwhile_is_noticed(lab, monkeypatch):
    path, encode = lab.data / "mood/train.tsv", ClassificationTask.encode

    def saving(*arguments):
        path.write_text(path.read_text())
        return encode(*arguments)

    monkeypatch.setattr(ClassificationTask, "encode", saving)
    with pytest.raises(UserError, match="changed while"):
        labels(lab, "mood")
