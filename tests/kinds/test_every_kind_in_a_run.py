"""One joint run of a declared task of each kind, repeated under other layouts and numbers of replicas."""

import math

import pytest

from tests import support
from tests.kinds.joint import every_kind


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_model):
    lab = support.Lab(tmp_path_factory.mktemp("kinds"), tiny_model())
    recipe = [*every_kind(lab), "batch_size = 5, max_epochs = 1, optimizer = sgd, lr = 0.02"]

    def start(name, overrides):
        return lab, lab.run(*recipe, f"run_name = {name}, {overrides}")

    return start


@pytest.fixture(scope="module")
def single(run):
    return run("single", "strategy = single")[1]


@pytest.mark.parametrize(("name", "overrides"), [("padded", "packing = off"), ("dp", "strategy = dp, replicas = 3")])
def test_layout_and_replicas_change_nothing(run, single, name, overrides):
    lab, results = run(name, overrides)
    assert single["setup"]["packed"] and results["setup"] != single["setup"]
    support.assert_same_tensors(lab.tensors(name), lab.tensors("single"), 1e-5)
    for task, scores in single["tasks"].items():
        assert results["tasks"][task]["val"]["metrics"] == pytest.approx(scores["val"]["metrics"], rel=1e-4, abs=1e-5)
        for split in ("val", "test"):
            lines, expected = (lab.predictions(task, folder, split) for folder in (name, "single"))
            for line in (*lines, *expected) if task == "a_lm" else ():
                # An absolute bound on the log of a perplexity is a relative bound on the perplexity.
                line["prediction"] = line["prediction"] and math.log(line["prediction"])
            support.assert_same_predictions(lines, expected)
        assert [(line["idx"], line["label"]) for line in lines] == [(0, None), (1, None), (2, None)]
