"""Whole runs in real processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nlpmt import cli
from tests import support

PLUGINS = f'plugins = ["{Path(__file__).with_name("plugins.py")}"]'
# `tiny` has 3 rows, so that some shards are empty.
RUN = f"""{PLUGINS}
    tasks.tiny {{ kind = classification, train = tiny.tsv, val = mood/val.tsv, text = text, label = label }}
    pretrain_tasks = [moody, size, tiny], weighting_method = uniform, target_tasks = mood, weight_decay = 0.1
    max_epochs = 3, max_steps = 12, val_interval = 4, lr = 3e-4
"""
DDP = "strategy = ddp, replicas = 2"
BY_THE_CLOCK = "val_interval = 100, checkpoint_minutes = 1e-12"  # after every step, and before any validation


@pytest.fixture
def lab(lab):
    support.write_tsv(lab.data / "tiny.tsv", ("text", "label"), list(support.sentences(3, 0)))
    (lab.folder / "pids").mkdir()
    return lab


def start(lab, *overrides, fault="::", launcher=()):
    environment = os.environ | {"FAULT": fault, "PID_FOLDER": str(lab.folder / "pids")}
    command = [sys.executable, *launcher, str(support.ROOT / "main.py"), *lab.arguments(RUN, *overrides)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(lab, *processes):
    """The last process's status, output and errors, once nothing that it started is left."""
    try:
        streams = [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert_no_process_is_left(lab)
    return processes[-1].returncode, *streams[-1]


def assert_no_process_is_left(lab):
    deadline = time.monotonic() + 20
    while (
        left := [pid.name for pid in (lab.folder / "pids").iterdir() if alive(pid.name)]
    ) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not left


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state and not state.startswith("Z")


def assert_equals_one_device(lab, *overrides, name="run", tolerance=1e-4):
    expected = lab.run(RUN, *overrides, "run_name = single")
    found = json.loads((lab.run_dir(name) / "results.json").read_text())
    for key in ("task_steps", "examples", "selected_step", "stopped_by"):
        assert [phase[key] for phase in found["phases"]] == [phase[key] for phase in expected["phases"]]
    support.assert_same_predictions(lab.predictions("mood", name), lab.predictions("mood", "single"), 1e-5)
    journals = [support.read_lines(lab.run_dir(run) / "metrics.jsonl") for run in (name, "single")]
    support.assert_same_predictions(*([(x["step"], x["lr"]) for x in lines] for lines in journals), 0)
    support.assert_same_predictions(*journals, tolerance)  # the training scores too
    return found


def test_ddp_with_accumulation_and_checkpointing_is_the_same_run_and_one_process_writes(lab):
    status, out, errors = finish(
        lab, start(lab, DDP, "batch_size = 2, accumulation_steps = 2, gradient_checkpointing = 1")
    )
    assert (status, errors) == (0, "")
    assert out.count("Done!") == lab.log().count("Done!") == 1 and "Devices: ddp, 2 replicas on the CPU" in out
    assert assert_equals_one_device(lab)["setup"]["replicas"] == 2


@pytest.mark.usefixtures("forked_workers")
def test_a_plugins_strategy_ends_with_the_parameters_of_ddp_and_idle_heads_are_untouched(lab):
    # Under these weights `moody`, the largest task, is never drawn.
    idle = "weighting_method = power_-20, max_steps = 8, validate_at_start = 1, keep_all_checkpoints = 1"
    split = "batch_size = 2, accumulation_steps = 2, replicas = 2"
    for name in ("ddp", "by-hand"):
        lab.run(RUN, idle, split, f"strategy = {name}, run_name = {name}")
    for phase in ("pretrain", "target-mood"):
        support.assert_same_tensors(lab.tensors("by-hand", phase), lab.tensors("ddp", phase))
    first, last = lab.tensors("ddp", step=0), lab.tensors("ddp")
    assert {name for name in first if (first[name] == last[name]).all()} == {name for name in first if "moody" in name}
    assert not any("moody" in name for name in lab.tensors("ddp", file="optimizer"))


@pytest.mark.usefixtures("forked_workers")
def test_every_worker_stops_early_at_the_same_step(lab):
    # The first half of the validation set agrees with training and the second contradicts it.
    rows = list(support.sentences(22, "1train"))
    flipped = [(text, "neg" if label == "pos" else "pos") for text, label in rows]
    support.write_tsv(lab.data / "mood/val.tsv", ("text", "label"), rows[:8] + flipped[:8])
    stopping = (
        "pretrain_tasks = none, batch_size = 16, max_epochs = 40, max_steps = 80, patience = 1, mood.val_metric = loss"
    )
    lab.run(RUN, stopping, DDP)
    assert assert_equals_one_device(lab, stopping)["phases"][0]["stopped_by"] == "patience"


def test_two_torchrun_nodes(lab):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [start(lab, launcher=[*torchrun, f"--node-rank={rank}"]) for rank in (1, 0)]
    status, _, errors = finish(lab, *nodes)
    assert (nodes[0].returncode, status) == (0, 0), errors
    assert assert_equals_one_device(lab)["setup"]["strategy"] == "ddp"


@pytest.mark.parametrize(
    ("saving", "then"), [("", "strategy = ddp, replicas = 3"), (BY_THE_CLOCK, "strategy = single")]
)
@pytest.mark.usefixtures("forked_workers")
def test_begun_on_two_workers_killed_and_resumed_on_others(saving, then, lab):
    assert finish(lab, start(lab, DDP, saving, fault="parent-SIGKILL:3:0"))[0] == -9
    assert lab.store().steps() and not (lab.run_dir() / "results.json").exists()
    lab.run(RUN, saving, then)
    assert "Resuming " in lab.log()
    assert_equals_one_device(lab, saving)


def test_kill_9_on_one_device_resumes_bit_for_bit(lab):
    assert finish(lab, start(lab, BY_THE_CLOCK, fault="self-SIGKILL:3:0"))[0] == -9
    assert not (lab.run_dir() / "metrics.jsonl").exists()
    lab.run(RUN, BY_THE_CLOCK)
    assert "Resuming pretrain" in lab.log()
    assert_equals_one_device(lab, BY_THE_CLOCK, "checkpoint_minutes = none", tolerance=0)
    support.assert_same_tensors(lab.tensors(phase="target-mood"), lab.tensors("single", "target-mood"))


@pytest.mark.parametrize(
    ("devices", "fault", "expected"),
    [
        ("", "self-SIGINT:1:0", 130),
        ("strategy = dp, replicas = 2", "self-SIGTERM:1:0", 143),
        (DDP, "parent-SIGINT:1:0", 130),
        (DDP, "self-SIGUSR1:1:1", 128 + signal.SIGUSR1),
    ],
)
def test_a_signal_writes_a_checkpoint_from_which_the_run_resumes(devices, fault, expected, lab):
    rarely = "val_interval = 100"
    status, _, errors = finish(lab, start(lab, devices, rarely, fault=fault))
    assert status == expected and "Repeat the command" in errors and "Traceback" not in errors
    assert "Saved a checkpoint" in lab.log() and not (lab.run_dir() / "results.json").exists()
    lab.run(RUN, rarely, "strategy = dp, replicas = 3")
    assert_equals_one_device(lab, rarely)


def test_under_nohup_a_hangup_changes_nothing(lab):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as nohup does; the new process inherits it
    try:
        process = start(lab, DDP, fault="parent-SIGHUP:1:0")
    finally:
        signal.signal(signal.SIGHUP, before)
    assert finish(lab, process)[0] == 0


@pytest.mark.parametrize(
    ("fault", "messages"),
    [
        ("raise:setup:1", ["Worker 1 failed", "ValueError: planted in setup"]),
        ("raise:2:1", ["Worker 1 failed", "ValueError: planted in 2"]),
        ("raise:eval:1", ["Worker 1 failed", "ValueError: planted in eval"]),
        ("self-SIGKILL:2:1", ["Worker 1 was killed by SIGKILL"]),
        ("exit:2:1", ["Worker 1 exited early, with status 0"]),
        ("hang:2:1", ["raise ddp_timeout", "Worker 1 was not responding"]),
    ],
)
def test_one_workers_fault_ends_the_run(fault, messages, lab, forked_workers, capfd):
    forked_workers.update(FAULT=fault, PID_FOLDER=str(lab.folder / "pids"))
    started = time.monotonic()
    status = cli.main(lab.arguments(RUN, DDP, "ddp_timeout = 20" if "hang" in fault else ""))
    assert time.monotonic() - started < 300, "it has waited for the default timeout of 600 s"
    assert_no_process_is_left(lab)
    out, errors = capfd.readouterr()
    assert status == 1 and all(message in errors for message in messages), errors
    assert "Done!" not in out and not (lab.run_dir() / "results.json").exists()


def test_a_worker_that_runs_out_of_memory_gives_one_message(lab):
    status, _, errors = finish(lab, start(lab, DDP, fault="allocate:2:1"))
    [message] = errors.splitlines()
    assert status == 1 and message.startswith("Error: Worker 1: Memory ran out on the host in training (moody, step")
    assert "a batch_size below 4" in message and "fewer replicas" in message


def test_a_mistake_found_in_the_workers_is_one_message(lab):
    (lab.data / "tiny.tsv").write_text("text\tlabel\ngood\n")
    status, _, errors = finish(lab, start(lab, DDP))
    assert status == 2 and errors.count("tiny.tsv:2") == 1 and "Traceback" not in errors
