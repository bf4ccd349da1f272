import json
from pathlib import Path

import pytest
import torch

from benchmark import parity
from nlpmt.training import checkpoints, trainer

PLUGINS = f'plugins = ["{Path(__file__).parents[1] / "parallel/plugins.py"}"]'
TOO_GOOD = """
from nlpmt import ClassificationTask, Example, register_task

@register_task("lucky")
class Lucky(ClassificationTask):
    labels = ("a", "b")

    def examples(self, split):
        return [Example(text="good", label="a"), Example(text="bad", label="b")]

    def get_metrics(self, reset=False):
        return super().get_metrics(reset) | {"accuracy": 1.0167}
"""


def bench(lab, tasks, modes, *overrides):
    out = lab.folder / "parity"
    status = parity.main(
        [*lab.arguments("select = last", *overrides), "--tasks", *tasks, "--modes", *modes, "--out", str(out)]
    )
    return status, json.loads((out / "parity.json").read_text())["cells"], (out / "parity.md").read_text()


def test_sound_modes_pass_and_finished_cells_are_skipped(lab, monkeypatch):
    arguments = ["mood+size", "echo"], ["single", "dp:3", "single,batch_size=2,accumulation_steps=2"]
    status, cells, table = bench(lab, *arguments)
    assert status == 0 and len(cells) == 9 and "Every mode agrees" in table
    assert all(cell["differing"] == 0 and cell["gap"] < 1e-5 and cell["examples_per_second"] > 0 for cell in cells)
    assert [line.split()[1] for line in table.splitlines()[2:5]] == ["mood", "size", "echo"]
    monkeypatch.delattr(trainer.Trainer, "train")
    assert bench(lab, *arguments)[1] == cells


@pytest.mark.parametrize(("mode", "settings"), [("dp:2", "split_invariant = 0"), ("first-half:2", PLUGINS)])
def test_it_catches_a_run_that_depends_on_the_split(mode, settings, lab):
    status, (first, second), table = bench(lab, ["mood"], ["single", mode], settings)
    assert status == 1 and not first["problems"] and second["gap"] > 1e-3
    assert f"{mode}: outputs are up to" in table


def test_with_shards_sound_modes_have_equal_hashes(lab):
    modes = ["single", "watched:3", "single,batch_size=2,accumulation_steps=2", "nodes:2", "ddp:2..dp:3"]
    recipe = "shards = 4, precision = bf16, max_epochs = 5, target_train_val_interval = 2"
    status, cells, table = bench(lab, ["mood"], modes, PLUGINS, recipe)
    assert status == 0 and all(cell["hashes"] == cells[0]["hashes"] for cell in cells), table
    assert table.count(cells[0]["hashes"]["weights"][:12]) == len(modes)
    logs = {path.parent.name: path.read_text() for path in lab.folder.glob("parity/cells/*/log.log")}
    assert "Devices: ddp, 2 replicas" in logs["mood-seed1234-nodes_2"]
    assert all(text in logs["mood-seed1234-ddp_2..dp_3"] for text in ("Devices: ddp, 2", "Devices: dp, 3", "Resuming"))


def test_with_shards_it_catches_a_single_flipped_bit(lab, monkeypatch):
    save = checkpoints.CheckpointStore.save

    def spoilt(store, state, weights, optimizer):
        if "dp" in store.folder.parents[1].name:  # the last bit of a row that no example reads
            name = "encoder.model.embeddings.position_embeddings.weight"
            weights = {**weights, name: weights[name].clone()}
            weights[name].view(torch.int32)[-1, -1] ^= 1
        save(store, state, weights, optimizer)

    monkeypatch.setattr(checkpoints.CheckpointStore, "save", spoilt)
    status, (_, second), _ = bench(lab, ["mood"], ["single", "dp:2"], "shards = 2")
    assert (status, second["gap"], second["problems"]) == (1, 0, ["its weights do not have the bits of single"])


def test_with_shards_it_catches_a_strategy_that_sums_in_another_order(lab):
    status, (_, second), _ = bench(lab, ["mood"], ["single", "left-to-right"], PLUGINS, "shards = 4, batch_size = 8")
    assert status == 1 and second["gap"] < 1e-4, "a tolerance would have let it pass"
    assert "its weights do not have the bits of single" in second["problems"]


def test_it_says_where_a_model_has_learnt_nothing():
    cells = [parity.Cell(task, 1, "single", score=0.5, distinct=count) for task, count in (("idle", 1), ("apt", 2))]
    assert "shows little: idle." in parity.markdown(cells, ["single"], "")


def test_it_catches_a_score_out_of_range(lab):
    status, _, table = bench(lab, ["lucky"], ["single"], lab.plugin(TOO_GOOD))
    assert status == 1 and "accuracy = 1.0167 is outside" in table


def test_a_differing_prediction_passes_only_as_a_tie():
    def problems(share):
        lines = [
            [{"idx": 0, "prediction": p, "probabilities": {"a": s, "b": 1 - s}}]
            for p, s in (("b", share), ("a", 0.50001))
        ]
        cell, first = (parity.Cell("t", 1, mode, score=1.0, n=1) for mode in ("dp", "single"))
        parity.compare(cell, lines[0], first, lines[1], 1e-4)
        return cell.differing, cell.ties, len(cell.problems)

    assert (problems(0.49999), problems(0.4)) == ((1, 1, 0), (1, 0, 2))
