"""`make gpu-check` reports every failure, and passes nothing that did not run. No test here needs a GPU."""

import json
import math
import os
import subprocess
import sys
from unittest import mock

import psutil
import pytest
import torch

from benchmark import gpu_check, gpu_stages
from benchmark.gpu_check import FAILED, NOT_RUN, PASSED, Outcome, Row
from benchmark.gpu_stages import Stage
from nlpmt.kernels import backends, triton_launch
from tests.support import ROOT

REPORTS = "import sys, pathlib; from benchmark.gpu_check import Row; "
REPORTS += "Row('own', 'pass', '').append_to(pathlib.Path(sys.argv[1])); "


def test_a_stage_that_crashes_or_is_silent_fails_and_hides_no_other(tmp_path):
    scripts = {"crashes": REPORTS + "1 / 0", "silent": "pass", "good": REPORTS}
    found = gpu_check.run_round({name: ["-c", script] for name, script in scripts.items()}, tmp_path, lambda: False)
    statuses = {name: [row.status for row in outcome.rows] for name, outcome in found.items()}
    assert statuses == {"crashes": [PASSED, FAILED], "silent": [FAILED], "good": [PASSED]}
    assert found["crashes"].rows[1].result.endswith("crashes.log: ZeroDivisionError: division by zero")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["crashes.log", "good.log", "silent.log"]


def test_a_stage_that_overruns_is_ended_with_its_children(tmp_path):
    script = REPORTS + "import subprocess; child = subprocess.Popen(['sleep', '600']); print(child.pid); child.wait()"
    log = tmp_path / "slow.log"
    [outcome] = gpu_check.run_round({"slow": ["-c", script]}, tmp_path, lambda: "\n" in log.read_text()).values()
    assert [row.status for row in outcome.rows] == [PASSED, FAILED] and "ran out of time" in outcome.rows[1].result
    children = [process for process in psutil.process_iter() if process.pid == int(log.read_text())]
    _, alive = psutil.wait_procs(children, timeout=1)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


@pytest.mark.parametrize(("status", "verdict"), [(PASSED, "No row failed."), (FAILED, "**1 of 7 rows failed.**")])
def test_the_table_holds_every_stage_and_sets_the_exit_status(status, verdict, tmp_path, monkeypatch):
    def run_round(commands, *_):
        return {stage: Outcome([Row(stage, status if stage == "bits" else PASSED, "a | b")], 1) for stage in commands}

    monkeypatch.setattr(gpu_check, "run_round", run_round)
    assert gpu_check.main(["--rehearse", f"--out={tmp_path}"]) == (status == FAILED)
    text, record = (tmp_path / "gpu-check.md").read_text(), json.loads((tmp_path / "gpu-check.json").read_text())
    assert text.startswith(gpu_check.REHEARSAL) and verdict in text and f"| bits | {status} | a \\| b |" in text
    assert list(record["stages"]) == list(gpu_stages.STAGES) and torch.__version__ in record["hardware"]


def test_without_a_gpu_it_says_so_and_fails(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert gpu_check.main([f"--out={tmp_path / 'out'}"]) == 1
    assert capsys.readouterr().err.startswith("No GPU") and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("second", "gpus", "status", "result"),
    [
        ("pass", 1, PASSED, "2 passed, 0 failed or skipped"),
        ("assert 1 == 2", 1, FAILED, "1 passed, 1 failed or skipped"),
        ("pytest.skip('needs a GPU')", 1, FAILED, "1 passed, 1 failed or skipped"),
        ("pytest.skip('needs two GPUs')", 1, PASSED, "1 passed, 0 failed or skipped, 1 need two GPUs"),
        ("pytest.skip('needs two GPUs')", 2, FAILED, "1 passed, 1 failed or skipped"),
        ("pass\npytest.importorskip('absent')", 1, FAILED, "0 passed, 1 failed or skipped; pytest ended with NO_TESTS"),
        ("pass\npytestmark = []", 1, FAILED, "0 passed, 0 failed or skipped; pytest ended with NO_TESTS"),
        ("pass\nimport absent", 1, FAILED, "0 passed, 1 failed or skipped"),
    ],
)
def test_a_skip_is_no_pass_unless_the_test_needs_a_second_gpu(second, gpus, status, result, tmp_path, monkeypatch):
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = gpu\n")
    path = tmp_path / f"test_{tmp_path.name}.py"
    path.write_text(f"import pytest\npytestmark = pytest.mark.gpu\ndef test_a(): pass\ndef test_b(): {second}\n")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    row = gpu_stages.run_tests(Stage(tmp_path, gpus), "tests", [path])
    assert row.status == status and row.result.startswith(result)
    assert (tmp_path / "rows.jsonl").exists() == ("1 failed" in result), "each failure has a row of its own"


def test_an_operation_that_launches_kernels_only_in_its_probe_has_fallen_back(monkeypatch):
    def launches(*_):
        triton_launch.launch()

    backend = mock.Mock(attention=launches, dropout=launches, dropout_add_norm=launches)
    backend.name = "triton 1.0"
    monkeypatch.setattr(triton_launch, "launch", lambda: None)
    monkeypatch.setattr(backends, "backend_for", lambda device: backend)
    assert gpu_stages.triton_in_use(torch.device("meta")).status == PASSED
    probes = [launches]
    backend.dropout = lambda *_: probes and probes.pop()()
    row = gpu_stages.triton_in_use(torch.device("meta"))
    assert row.status == FAILED and "stand in for dropout;" in row.result


@pytest.mark.parametrize(("gpus", "ratio", "status"), [(1, 1.5, PASSED), (1, 1.49, FAILED), (0, 9, "")])
def test_a_ratio_is_judged_only_on_a_gpu(gpus, ratio, status, tmp_path):
    assert gpu_stages.judged(Stage(tmp_path, gpus), "speed", ratio, "", 1.5).status == status


def test_one_gpu_leaves_nccl_unchecked(tmp_path):
    assert [row.status for row in gpu_stages.nccl(Stage(tmp_path, 1))] == [NOT_RUN]


def test_equal_bits_pass_and_another_learning_rate_fails(tmp_path):
    [same] = gpu_stages.bits(Stage(tmp_path / "same", 0))
    other = gpu_stages.same_bits(Stage(tmp_path / "other", 0), "other", "dp:2,lr=1e-4")
    assert (same.status, other.status) == (PASSED, FAILED) and "do not have the bits of single" in other.result


def test_a_rehearsal_races_on_all_of_glues_lengths(tmp_path):
    rows = list(gpu_stages.glue_speed(Stage(tmp_path, 0)))
    ratios = [float(row.result.split()[0]) for row in rows]
    assert [row.check.split()[-1] for row in rows[:4]] == ["cola", "sts-b", "mrpc", "rte"]
    assert ratios[4] == pytest.approx(math.prod(ratios[:4]) ** 0.25, rel=0.1) and rows[4].target == "1.5 ×"


PYTHON = """#!/bin/sh
case "$2" in
  *is_available*) {cuda} ;;
  *metadata*) {torch} && echo 2.12.0+cu128 ;;
  *pytest*) {extras} ;;
  *) echo "{name} $*" ;;
esac
"""


@pytest.mark.parametrize(
    ("gpu", "venv", "system", "done"),
    [
        (False, "", "", []),
        (True, "torch cuda extras", "torch cuda", ["venv benchmark/gpu_check.py"]),
        (True, "torch extras", "torch cuda", ["system benchmark/gpu_check.py"]),
        (True, "", "torch", ["make --always-make .venv/.all", "venv benchmark/gpu_check.py"]),
        (True, "torch cuda", "", ["venv -m pip install --quiet torch==2.12.0+cu128", "venv benchmark/gpu_check.py"]),
    ],
)
def test_make_installs_only_what_is_missing_and_keeps_torch(gpu, venv, system, done, tmp_path):
    def python(name, has):
        return PYTHON.format(name=name, **{part: str(part in has).lower() for part in ("torch", "cuda", "extras")})

    programs = {".venv/bin/python": python("venv", venv), "python3": python("system", system)}
    programs |= {
        "make": '#!/bin/sh\necho "make $*"',
        "nvidia-smi": f"#!/bin/sh\necho {'GPU 0' if gpu else 'No devices'}",
    }
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    script, environment = ROOT / "benchmark/gpu_check.sh", {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    ended = subprocess.run(["sh", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert [line.partition(" --editable")[0] for line in ended.stdout.splitlines()] == done
    assert (ended.returncode, ended.stderr[:6]) == ((0, "") if gpu else (1, "No GPU"))
