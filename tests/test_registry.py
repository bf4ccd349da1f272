import sys

import pytest

from nlpmt import CausalLMTask, ClassificationTask, UserError
from nlpmt.catalogue import task_classes
from nlpmt.config.keys import KINDS
from nlpmt.runs.entry import load_config
from nlpmt.tasks.registry import TASKS

SHOUTING = """
import threading
from nlpmt import ClassificationTask, Example, register_task

@register_task("shouting")
class Shouting(ClassificationTask):
    labels = ("calm", "loud")
    calls = 0

    def examples(self, split):
        yield Example(idx=0, text="GET OUT", label="loud")
        yield Example(idx="x", text="do come in", label="calm")

    def update_metrics(self, out, batch):
        assert threading.current_thread() is threading.main_thread() and not out["logits"].requires_grad
        assert len(out["logits"]) == len(batch["labels"]) == len(batch["idx"])
        self.calls += 1
        super().update_metrics(out, batch)

    def get_metrics(self, reset=False):
        scores = super().get_metrics(reset) | {"calls": self.calls * 10}
        self.calls *= not reset
        return scores
"""


@pytest.fixture
def importable(tmp_path, monkeypatch):
    """Puts the module `shout_module` on the path, and forgets it afterwards."""
    (tmp_path / "shout_module.py").write_text(SHOUTING)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("shout_module", None)
    TASKS.pop("shouting", None)


def test_a_file_relative_to_its_config(lab):
    lab.plugin(SHOUTING)
    lab.config.write_text(lab.config.read_text() + "\nplugins = [plugin.py]")
    for name in "ab":  # loading it again in one process is no second registration
        results = lab.run(f"pretrain_tasks = shouting, run_name = {name}, strategy = dp, replicas = 2")
        assert results["tasks"]["shouting"]["val"]["metrics"]["calls"] == 10
    assert [line["idx"] for line in lab.predictions("shouting", "a")] == [0, "x"]
    assert "shouting_calls: 10.000" in (lab.run_dir().parent / "results.tsv").read_text()


def test_a_module(importable):
    assert load_config([], "plugins = shout_module, target_tasks = shouting").target_tasks == ("shouting",)


def test_an_entry_point_is_loaded_in_every_worker(importable, lab):
    (info := importable / "shout-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shout\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[nlpmt.plugins]\nshout = shout_module\n")
    assert lab.run("pretrain_tasks = shouting, strategy = ddp, replicas = 2")["tasks"]["shouting"]["val"]["n"] == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import os\nimport no_such_module", r"plugin\.py:2: ModuleNotFoundError"),
        ("def broken(:", r"SyntaxError.*plugin\.py, line 1"),
        ("raise SystemExit(0)", "SystemExit"),
        (SHOUTING + SHOUTING, "'shouting' is registered twice"),
        (SHOUTING.replace('"shouting"', '"rte"'), r"'rte' is registered twice, in .*glue\.py and in .*plugin\.py"),
        (SHOUTING.replace('"shouting"', '"glue"'), "is taken"),
        (SHOUTING.replace('"shouting"', '"../up"'), "cannot name a task"),
        (SHOUTING.replace('"shouting"', '"mood"'), "tasks.mood: that name is registered already"),
        (SHOUTING.replace('label="calm"', 'label="quiet"'), "shouting, train example x: 'quiet' is not one of"),
    ],
)
def test_a_faulty_plugin_is_an_error(source, message, lab):
    with pytest.raises(UserError, match=message):
        lab.run("pretrain_tasks = shouting", lab.plugin(source))


OWN_NAMES = """
from nlpmt import ClassificationTask, register_kind, register_task

@register_kind("causal_lm")
class Kind(ClassificationTask): ...

@register_task("bwb")
class Own(ClassificationTask): ...
"""


def test_a_users_task_or_kind_keeps_a_name_that_is_now_built_in(lab):
    def classes(*overrides):
        return task_classes(load_config([], [*overrides, "target_tasks = [bwb, wiki103]"]).declarations)

    own = classes(lab.plugin(OWN_NAMES), "tasks.wiki103 { kind = causal_lm, train = a.tsv, val = 0.1, label = y }")
    assert all(issubclass(own[name], ClassificationTask) for name in ("bwb", "wiki103"))
    with pytest.raises(UserError, match="registered twice"):
        classes(lab.plugin(OWN_NAMES + OWN_NAMES))
    assert issubclass(classes()["bwb"], CausalLMTask) and KINDS["causal_lm"] is CausalLMTask


def test_only_the_names_of_the_first_release_are_reserved():
    def reserved(registry):
        return [
            name
            for name, cls in registry.items()
            if cls.__module__.startswith("nlpmt.") and name not in registry.yielding
        ]

    assert (len(reserved(KINDS)), len(reserved(TASKS))) == (8, 50), "set _yields_name = True on a new class"
