"""Starting CUDA and choosing its kernels. Without the `gpu` mark, torch.cuda is a mock."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest
import torch

import nlpmt
from nlpmt import cli
from nlpmt.config import DeviceOptions
from nlpmt.model import MultiTaskModel
from nlpmt.parallel import Machine, Setup, Strategy, setup_on
from nlpmt.parallel.gpu import kernel_settings
from tests.support import ROOT

RUN = "target_tasks = mood, max_steps = 1"
TOO_OLD = "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver."
matmul = torch.backends.cuda.matmul


@pytest.fixture
def old_driver(monkeypatch):
    """Two GPUs that are counted but cannot start. Returns the list of attempts to start them."""
    attempts = []

    def start(*_):
        attempts.append(True)
        raise RuntimeError(TOO_OLD)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", start)
    return attempts


def commands(lab, cuda):
    run, stored = lab.arguments(RUN, cuda), [str(lab.run_dir()), "--overrides", cuda]
    inputs = ["--input", str(lab.data / "mood/val.tsv")]
    return [
        run,
        [*run, "--dry-run"],
        ["sweep", *lab.arguments(RUN, cuda, "run_name = null, sweep.seeds = [1]"), "--dry-run"],
        ["predict", *stored, *inputs],
        ["evaluate", *stored, *inputs],
    ]


def test_a_gpu_that_cannot_start_is_explained_and_the_cpu_works_beside_it(lab, old_driver, capsys):
    for command in (*commands(lab, "cuda = -1"), ["export", str(lab.run_dir()), "--to", str(lab.folder / "export")]):
        assert (cli.main(command), old_driver) == (0, []), command
    capsys.readouterr()
    for cuda, gpu in (("cuda = auto, strategy = single", 0), ("cuda = 1", 1)):
        for command in commands(lab, cuda):
            assert cli.main(command) == 2
            message = capsys.readouterr().err
            assert f"GPU {gpu} cannot start. Set cuda = -1" in message and message.count(TOO_OLD) == 1


def test_the_parent_of_workers_leaves_cuda_alone(lab, old_driver, monkeypatch):
    monkeypatch.setattr("nlpmt.runs.entry.launch", lambda setup, *_: setup.devices)
    assert (lab.run(RUN, "cuda = auto"), old_driver) == (("cuda:0", "cuda:1"), [])
    for name, value in {"RANK": 1, "LOCAL_RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "", "MASTER_PORT": ""}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(nlpmt.UserError, match="GPU 1 cannot start"):
        lab.run(RUN, "cuda = auto")


def test_a_gpu_that_fails_at_its_first_kernel_is_explained(monkeypatch):
    def busy(*_, **__):
        raise torch.AcceleratorError("CUDA error: CUDA-capable device(s) is/are busy or unavailable\nFor debugging")

    monkeypatch.setattr(torch, "ones", busy)
    with pytest.raises(nlpmt.UserError, match=r"GPU 3 cannot start.* busy or unavailable$"):
        Strategy(Setup(devices=("cuda:3",))).__enter__()


@pytest.mark.parametrize("precision", ["bf16", "tf32"])
def test_only_the_gpus_in_use_need_the_precision(precision):
    machine = Machine(8, 3, {0: 9, 1: 7}.__getitem__)  # asking about the third would raise
    for options in ({"cuda": (0,)}, {"strategy": "single"}, {"shards": 1}):
        assert setup_on(machine, DeviceOptions(precision=precision, **options)).gpus == (0,)
    assert setup_on(machine, DeviceOptions(precision="fp16", replicas=2)).gpus == (0, 1)
    with pytest.raises(nlpmt.UserError, match=f"precision = {precision} needs compute capability 8.* GPU 1 has 7"):
        setup_on(machine, DeviceOptions(precision=precision, replicas=2))


@pytest.mark.parametrize("devices", ["", "strategy = ddp, replicas = 2"])
def test_tf32_is_refused_on_the_cpu(devices, lab):
    with pytest.raises(nlpmt.UserError, match=r"tf32 needs a GPU.* Set precision = fp32"):
        lab.run(RUN, "precision = tf32", devices)


def switches():
    found = {"new": matmul.fp32_precision, "cpu": torch.backends.mkldnn.matmul.fp32_precision}
    with suppress(RuntimeError):
        found["old"] = matmul.allow_tf32
        found["named"] = torch.get_float32_matmul_precision()
    return found | {"cudnn": torch.backends.cuda.cudnn_sdp_enabled()}


@pytest.fixture
def default_switches():
    yield
    torch.set_float32_matmul_precision("highest")
    torch.backends.fp32_precision = matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"
    torch.backends.cuda.enable_cudnn_sdp(True)


@pytest.mark.parametrize(
    "callers",
    [
        "pass",
        "matmul.allow_tf32 = False",
        "matmul.allow_tf32 = True",
        "matmul.fp32_precision = 'tf32'",
        "matmul.allow_tf32 = True; matmul.fp32_precision = 'ieee'",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.fp32_precision = 'ieee'",
        "torch.backends.cuda.enable_cudnn_sdp(False)",
    ],
)
def test_the_callers_switches_come_back_however_they_were_set(callers, default_switches):
    exec(callers)
    before = switches()
    with pytest.raises(KeyError), kernel_settings("tf32"):
        inside = switches()
        raise KeyError
    assert (inside["new"], inside["cpu"], inside["cudnn"]) == ("tf32", before["cpu"], False)
    assert "old" not in before or inside["old"] is True
    assert switches() == before
    with kernel_settings("fp32"):
        assert switches() == before | {"cudnn": False}


def test_blocks_that_overlap_leave_the_switches_as_they_were(default_switches):
    before, blocks = switches(), [kernel_settings("tf32"), kernel_settings("tf32")]
    for block in blocks:
        block.__enter__()
    for block in blocks:
        block.__exit__(None, None, None)
    assert switches() == before


def test_tf32_holds_in_every_thread_of_a_run_and_in_predict_and_falls_back_on_the_cpu(lab, monkeypatch):
    seen, forward, before = set(), MultiTaskModel.forward, switches()

    def watched(*arguments):
        seen.add((matmul.allow_tf32, torch.backends.cuda.cudnn_sdp_enabled()))
        return forward(*arguments)

    def settings_in(call):
        seen.clear()
        result = call()
        assert switches() == before
        return seen, result

    monkeypatch.setattr(MultiTaskModel, "forward", watched)
    with monkeypatch.context() as cpu_for_gpu:
        cpu_for_gpu.setattr("nlpmt.parallel.strategy.check_devices", lambda *_: None)
        settings, results = settings_in(lambda: lab.run(RUN, "precision = tf32, strategy = dp, replicas = 2"))
        assert settings == {(True, False)} and results["setup"]["arithmetic"]["precision"] == "tf32"
        assert "In tf32, other devices" in lab.log()
        cpu_for_gpu.setattr(Setup, "gpus", (0,))
        cpu_for_gpu.setattr("nlpmt.parallel.gpu.start", lambda gpu: None)
        cpu_for_gpu.setattr(torch.cuda, "get_device_capability", lambda gpu: (8, 0))
        trained = nlpmt.load(lab.run_dir(), "cuda = -1")
        stream = trained.stream("mood", ["good", "bad"])
        assert settings_in(lambda: next(stream))[0] == {(True, False)}  # and not while the stream is paused
        assert settings_in(lambda: trained.evaluate("mood", lab.data / "mood/val.tsv"))[0] == {(True, False)}
        stream.close()
    settings, lines = settings_in(lambda: nlpmt.load(lab.run_dir(), "cuda = -1").predict("mood", ["good"]))
    assert settings == {(False, False)}
    assert lines == nlpmt.load(lab.run_dir(), "cuda = -1, precision = fp32").predict("mood", ["good"])
    assert cli.main(["export", str(lab.run_dir()), "--to", str(lab.folder / "export")]) == 0


@pytest.fixture
def ampere():
    if torch.cuda.get_device_capability(0)[0] < 8:
        pytest.skip("needs compute capability 8")


@pytest.mark.gpu
def test_tf32_rounds_the_inputs_of_a_product_to_ten_bits(ampere, lab):
    factor, identity = torch.full((1024, 1024), 1 + 2**-14, device="cuda"), torch.eye(1024, device="cuda")
    with kernel_settings("tf32"):
        assert ((factor @ identity) == 1).all()
    assert torch.equal(factor @ identity, factor)
    assert lab.run(RUN, "cuda = 0, precision = tf32")["setup"]["arithmetic"]["fp32_matmul"] == "tf32"
    assert "tensor cores idle" not in lab.log()


@pytest.mark.gpu
def test_attention_stays_off_cudnn(ampere):
    states = torch.randn(2, 12, 128, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    with kernel_settings("bf16"):
        output = torch.nn.functional.scaled_dot_product_attention(states, states, states)
    assert "Attention" in output.grad_fn.name() and "Cudnn" not in output.grad_fn.name()


@pytest.mark.gpu
def test_neither_a_run_on_the_cpu_nor_a_dry_run_creates_a_context(lab):
    script = f"""
import json, torch
from nlpmt import cli
statuses = [cli.main({lab.arguments(RUN)!r})]
started = torch.cuda.is_initialized()
statuses.append(cli.main({[*lab.arguments(RUN, "cuda = 0"), "--dry-run"]!r}))
print(json.dumps([statuses, started, torch._C._cuda_hasPrimaryContext(0)]))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert json.loads(done.stdout.splitlines()[-1]) == [[0, 0], False, False], done.stderr
