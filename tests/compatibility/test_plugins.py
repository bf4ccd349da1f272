"""Plugins that were written against the first release, and know none of the later hooks."""

from pathlib import Path

import pytest

import nlpmt
from nlpmt import UserError
from nlpmt.inference.export import export
from nlpmt.registry import load_plugins
from nlpmt.report.study import Study
from nlpmt.testing import check_task
from tests import support

PLUGIN, SAMPLES = Path(__file__).with_name("first_release_plugin.py"), support.ROOT / "config/samples"
SUBCLASS = """
import nlpmt
from tests import support

class Mixin:
{mixin}

@nlpmt.register_task("own")
class Own(Mixin, nlpmt.ClassificationTask):
    labels = ("neg", "pos")

    def examples(self, split):
        return (nlpmt.Example(text=text, label=label) for text, label in support.sentences(24, split))
"""
OWN_SCORES = """
    seen = ()

    def update_metrics(self, out, batch):
        self.seen = [*self.seen, *(out["logits"].argmax(-1) == batch["labels"]).tolist()]

    def get_metrics(self, reset=False):
        seen, self.seen = self.seen, () if reset else self.seen
        return {"accuracy": sum(seen) / len(seen), "right": sum(seen)} if seen else {}
"""


def test_a_task_with_its_own_head_and_scores(lab):
    results = lab.run(f'plugins = ["{PLUGIN}"], data_dir = "{SAMPLES}", target_tasks = graded')
    lines = lab.predictions("graded")
    distance = sum(abs(line["prediction"] - line["label"]) for line in lines) / len(lines)
    assert results["tasks"]["graded"]["val"]["metrics"]["distance"] == pytest.approx(distance)
    [found] = nlpmt.load(lab.run_dir()).predict(None, [(lines[0]["text"], lines[0]["text_b"])])
    assert found["above"] == pytest.approx(lines[0]["above"], abs=1e-5)
    assert not Study(lab.run_dir()).measures["graded"].higher_is_better
    load_plugins([str(PLUGIN)])
    assert check_task("graded", SAMPLES)["distance"] == 0


def test_a_subclass_keeps_its_kinds_promises(lab, tmp_path):
    plugin = lab.plugin(SUBCLASS.format(mixin="    pass"))
    with pytest.raises(UserError, match=r"own\.val_metric: no metric 'right'"):
        lab.run(plugin, "target_tasks = own, val_metric = right")
    assert not (lab.run_dir() / "checkpoints").exists()
    lab.run(plugin, "target_tasks = own")
    assert export(lab.run_dir(), "own", tmp_path / "out")["auto_class"] == "AutoModelForSequenceClassification"


def test_a_mixin_with_its_own_scores_may_name_one_and_gets_intervals_for_the_usual_one(lab):
    plugin = lab.plugin(SUBCLASS.format(mixin=OWN_SCORES))
    assert lab.run(plugin, "target_tasks = own, val_metric = right")["scored_with"]["own"]["val_metric"] == "right"
    assert Study(lab.run_dir(), metrics={"own": "accuracy"}).notes() == []


def test_a_mixin_with_its_own_predictions_is_not_exported(lab, tmp_path):
    own = "    def predict(self, out, batch):\n        return [{'prediction': 'pos'} for _ in batch['idx']]"
    lab.run(lab.plugin(SUBCLASS.format(mixin=own)), "target_tasks = own")
    with pytest.raises(UserError, match="predicts in a way of its own"):
        export(lab.run_dir(), "own", tmp_path / "out")


def test_a_task_that_would_ignore_the_inputs_is_an_error(lab):
    own = "    def checked_examples(self, split):\n        return self.examples(split)"
    lab.run(lab.plugin(SUBCLASS.format(mixin=own)), "target_tasks = own")
    with pytest.raises(UserError, match="must call that of its base class"):
        nlpmt.load(lab.run_dir()).predict("own", ["good"])
