"""The benchmarks of speed run and count rightly. No test here depends on how long anything takes."""

import json
import runpy
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from torch.utils.flop_counter import FlopCounterMode

from benchmark import ablation, balancers, common, scale, speed, workload
from benchmark.turns import Command, in_turns
from benchmark.workload import Timing
from nlpmt.kernels import backends, length_groups, onednn_linear, sdpa, sparse_embedding_grads
from nlpmt.kernels.reference import Backend
from nlpmt.model import fused_layer, last_layer
from nlpmt.model.multitask import ForwardSpec
from nlpmt.runs.entry import load_config
from nlpmt.training import allocator, evaluation, optimizers
from tests import support
from tests.model.test_encoder import build


@pytest.fixture
def small(tmp_path, tiny_model):
    for name, count in (("train", 40), ("dev", 6)):
        rows = [(text, int(mood == "pos")) for text, mood in support.sentences(count, 0)]
        support.write_tsv(tmp_path / "SST-2" / f"{name}.tsv", ("sentence", "label"), rows)
    sizes = ["--batch_size=4", "--steps=2", "--warmup=3", "--repeats=1", "--cuda=-1"]
    return [f"--data_dir={tmp_path}", "--tasks=sst", f"--model={tiny_model()}", f"--out={tmp_path / 'out'}", *sizes]


def test_both_sides_run_on_one_sample(small, tmp_path, capsys):
    speed.main([*small, "--peers", "grouped"])
    timings = json.loads((tmp_path / "out/speed.json").read_text())["timings"]
    ours, theirs = (timings[side]["sst"][0]["training"] for side in ("nlpmt", "grouped"))
    assert f"| nlpmt ÷ grouped | {ours / theirs:.2f} |" in capsys.readouterr().out
    assert len(support.read_lines(tmp_path / "out/sst/train.jsonl")) == 8


def test_ratios_are_of_medians_and_their_mean_is_geometric():
    ours = {"a": [Timing(speed, 1, 1e9) for speed in (1, 20, 900)], "b": [Timing(80, 1, 1e9)] * 3}
    theirs = {task: [Timing(10, 1, 2e9)] * 3 for task in "ab"}
    needed = {task: {"training": 5, "evaluation": 1} for task in "ab"}
    training = speed.tables({"dynamic": theirs, "nlpmt": ours}, needed, rate=1000)[0]
    assert "| nlpmt | 20.0 (10%) | 80.0 (40%) | 40.0 (20%) |" in training
    assert "| nlpmt ÷ dynamic | 2.00 | 8.00 | 4.00 |" in training


def test_the_side_with_torchs_library_has_ratios_of_its_own():
    speeds = {"dynamic": 10, "nlpmt": 30, speed.SAME_LIBRARY: 20}
    timings = {side: {"a": [Timing(own, 1, 1e9)]} for side, own in speeds.items()}
    training = speed.tables(timings, {"a": {"training": 5, "evaluation": 1}}, rate=1000)[0]
    assert [line for line in training.splitlines() if "÷" in line] == [
        "| nlpmt ÷ dynamic | 3.00 | 3.00 |",
        "| nlpmt with torch's matmul library ÷ dynamic | 2.00 | 2.00 |",
    ]


def test_hardware_is_described_although_a_gpu_cannot_start(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_device_name", Mock(side_effect=RuntimeError("The driver is too old")))
    assert "a GPU that cannot start; torch" in common.describe_hardware()


def test_the_needed_operations_are_those_that_torch_counts(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "_TORCH", Backend())  # the reference, which pads nothing
    model, batch = build(tiny_model(), tmp_path)
    one = {name: column[1:2] for name, column in batch.items()}
    with FlopCounterMode(display=False) as counter:
        model.train()(one, ForwardSpec("toy"))
    length, head = len(one["input_ids"].values), 2 * (32 * 32 + 32 * 3)
    assert speed.forward_flops([length], 2, 32, 2, 64) == counter.get_total_flops() - head


def test_an_ablation_runs_beside_the_default(small, tmp_path, capsys):
    ablation.main([*small, "--variants", "no last layer"])
    [race] = json.loads((tmp_path / "out/ablation.json").read_text())["races"]
    own, default = (race["timings"][name][0]["training"] for name in ("no last layer", "default"))
    assert f"| no last layer | {own / default:.2f} |" in capsys.readouterr().out


def test_only_the_passes_after_the_warm_up_count():
    work = SimpleNamespace(warmup_passes=1, repeats=2, lengths={"train": [5] * 12, "val": [5] * 6})
    seconds = {"training": [90, 9, 1, 2, 3, 3], "evaluation": [2, 3]}
    assert workload.timings(work, seconds, 7) == [Timing(4, 3, 7), Timing(2, 2, 7)]


PLAYER = """
import sys
from benchmark.turns import Clock
clock = Clock()
for _ in range(int(sys.argv[3])):
    clock.end_turn("work")
    with open(sys.argv[1], "a") as order:
        order.write(sys.argv[2])
sys.exit(sys.argv[4:] or None)
"""


def test_processes_take_turns_in_a_fixed_order(tmp_path):
    turns = {"a": 3, "b": 2}
    seconds = in_turns({name: Command(["-c", PLAYER, tmp_path / "order", name, n]) for name, n in turns.items()})
    assert {name: len(own["work"]) for name, own in seconds.items()} == turns
    assert (tmp_path / "order").read_text() == "ababa"


def test_a_side_that_fails_ends_the_race_with_its_own_words(tmp_path):
    player = ["-c", PLAYER, tmp_path / "order"]
    with pytest.raises(ChildProcessError, match=r"(?s)b failed.*out of luck"):
        in_turns({"a": Command([*player, "a", 9]), "b": Command([*player, "b", 1, "out of luck"])})


@pytest.mark.parametrize("switch", ablation.SWITCHES)
def test_each_switch_changes_something_that_exists(switch, monkeypatch):
    settings = [
        (last_layer, "with_cls_only_path"),
        (fused_layer, "fused"),
        (optimizers, "_CLASSES"),
        (sdpa, "TOKENS_PER_RUN"),
        (sparse_embedding_grads, "MIN_ROWS"),
        (length_groups, "GROUP_COST"),
        (length_groups, "GPU_GROUP_COST"),
        (onednn_linear, "MIN_ROWS"),
        (evaluation, "SORTED_BATCHES"),
        (allocator, "KEPT_BYTES"),
    ]
    before = [getattr(*setting) for setting in settings]
    for setting, value in zip(settings, before, strict=True):
        monkeypatch.setattr(*setting, dict(value) if isinstance(value, dict) else value)
    monkeypatch.setenv("SWITCH_OFF", switch)
    runpy.run_module("benchmark.switches")
    assert [getattr(*setting) for setting in settings] != before


def test_generated_pairs(tmp_path):
    scale.write_pairs(tmp_path / "pairs.tsv", 10_003, ["a", "b"])
    rows = [line.split("\t") for line in (tmp_path / "pairs.tsv").read_text().splitlines()[1:]]
    assert len(rows) == 10_003 and {len(text.split()) for row in rows for text in row[:2]} == set(range(4, 17))


def test_a_balancers_cost_is_the_median_ratio_of_its_steps_after_the_warm_up(tmp_path, monkeypatch, capsys):
    def timed(commands):
        configs = [load_config([], [text.partition("=")[2] for text in own.arguments[1:]]) for own in commands.values()]
        assert [(own.balancer, own.pretraining_parts) for own in configs] == [(None, 4), ("pcgrad", 4)]
        return {"none": {"training": [9, 1, 2, 4]}, "pcgrad": {"training": [1, 1.5, 2, 4.4]}}

    monkeypatch.setattr(balancers, "in_turns", timed)
    monkeypatch.setattr(balancers, "hocon", lambda plugins, **settings: common.hocon(**settings))
    balancers.main(["--balancers=pcgrad", "--warmup=1", "--steps=3", f"--out={tmp_path}"])
    assert "| pcgrad | 2.000 | 1.10 | 1.05 to 1.30 |" in capsys.readouterr().out
