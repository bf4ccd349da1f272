"""Which back end a device gets, and what happens when a kernel fails its probe."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from nlpmt.console import log
from nlpmt.errors import ConfigError, RunError
from nlpmt.kernels import backends, probe, triton_launch
from nlpmt.kernels.probe import Variant, mask_for, noise
from nlpmt.kernels.reference import Backend
from nlpmt.kernels.sequences import AttentionForm, Sequences

triton = pytest.importorskip("triton")
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


@pytest.fixture
def lines(monkeypatch):
    found = []
    for level in (logging.INFO, logging.WARNING):
        monkeypatch.setattr(log, logging.getLevelName(level).lower(), lambda text, *values: found.append(text % values))
    return found


@pytest.fixture
def backend():
    from nlpmt.kernels.triton_backend import TritonBackend

    return TritonBackend()


@pytest.fixture
def gpu(monkeypatch):
    """A GPU whose probes pass."""
    monkeypatch.delenv("NLPMT_KERNELS", raising=False)
    monkeypatch.setattr(backends, "_chosen", {})
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    monkeypatch.setattr(probe, "largest_error", lambda *given: 0.0)


def raising(error):
    def fail(*given, **options):
        raise error

    return fail


def test_the_cpu_needs_no_triton():
    """torch imports it by itself where it finds it, so here it is hidden."""
    code = "import sys; sys.modules['triton'] = None; import torch; from nlpmt.kernels.backends import describe; "
    code += "assert describe(torch.device('cpu')) == 'torch'"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_gpu_gets_triton_unless_the_environment_says_torch(gpu, lines, monkeypatch):
    assert backends.describe(GPU) == f"triton {triton.__version__}" and not lines
    monkeypatch.setenv("NLPMT_KERNELS", "torch")
    assert backends.describe(GPU) == "torch"
    monkeypatch.setenv("NLPMT_KERNELS", "troch")
    with pytest.raises(ConfigError, match=r"NLPMT_KERNELS=troch\. Set it to auto or torch"):
        backends.backend_for(GPU)


@pytest.mark.parametrize("cause", ["compute capability 8", "Triton does not load", "Failed to find C compiler"])
def test_a_machine_that_cannot_run_triton_says_why_once(cause, gpu, lines, monkeypatch):
    if "capability" in cause:
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    elif "load" in cause:
        monkeypatch.setitem(sys.modules, "nlpmt.kernels.triton_backend", None)
    else:
        monkeypatch.setattr(probe, "largest_error", raising(RuntimeError(cause)))
    assert [backends.describe(GPU), backends.describe(GPU)] == ["torch"] * 2
    assert len(lines) == 1 and cause in lines[0]


@pytest.mark.parametrize("fault", ["out of resource", "off by nan", "off by 1.0e+00"])
def test_a_faulty_kernel_is_replaced_with_one_line_however_many_threads_ask(fault, backend, lines, monkeypatch):
    fill = lambda kernel, grid, output, *rest, **options: output.fill_(torch.nan if "nan" in fault else 0)  # noqa: E731
    monkeypatch.setattr(triton_launch, "launch", fill if "off" in fault else raising(Exception(f"At line 1:\n{fault}")))
    x = noise(3, 8)
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(lambda _: backend.dropout(x, mask_for(x)), range(4)))
    assert all(torch.equal(output, Backend().dropout(x, mask_for(x))) for output in outputs)
    assert len(lines) == 1 and fault in lines[0] and "\n" not in lines[0]


class WrongGradient(Backend):
    """Right in the forward pass, with no gradient for the keys or the norm's bias."""

    def attention(self, query, key, *rest):
        return super().attention(query, key.detach() + 0 * key, *rest)

    def dropout_add_norm(self, x, residual, norm, mask):
        return super().dropout_add_norm(x, residual, norm, mask) + (norm.bias.detach() - norm.bias)


@pytest.mark.parametrize("operation", ["attention", "dropout_add_norm"])
def test_the_probe_allows_for_rounding_and_sees_a_wrong_gradient(operation):
    for dtype in probe.TOLERANCES:
        variant = Variant(operation, CPU, dtype, 32, banded=True, bias=True)
        assert (
            probe.largest_error(Backend(), variant) < variant.tolerance < probe.largest_error(WrongGradient(), variant)
        )


def test_with_shards_a_faulty_kernel_stops_the_run(backend, lines, monkeypatch):
    monkeypatch.setattr(triton_launch, "launch", raising(RuntimeError("no room")))
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    with pytest.raises(RunError, match=r"dropout .*no room.* NLPMT_KERNELS=torch"):
        backend.dropout(noise(3, 8), mask_for(noise(3, 8)))


def test_a_failed_build_names_what_triton_needs(gpu, lines, monkeypatch):
    monkeypatch.setattr(probe, "largest_error", raising(subprocess.CalledProcessError(1, ["gcc"])))
    assert backends.describe(GPU) == "torch" and "Python's headers" in lines[0]


def test_a_mistyped_switch_is_refused_before_the_run_starts(lab, monkeypatch):
    monkeypatch.setenv("NLPMT_KERNELS", "troch")
    with pytest.raises(ConfigError, match="NLPMT_KERNELS=troch"):
        lab.run("target_tasks = mood")
    assert not lab.run_dir().exists()


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("Triton Error [CUDA]: out of memory")])
def test_a_full_gpu_is_no_verdict_on_a_kernel(error, backend, lines, monkeypatch):
    variant = Variant("dropout", CPU, torch.float32, 8)
    monkeypatch.setattr(probe, "largest_error", raising(error))
    with pytest.raises(type(error)):
        backend.passes(variant)
    monkeypatch.setattr(probe, "largest_error", lambda *given: 0.0)
    assert backend.passes(variant) and not lines


def test_what_no_kernel_covers_goes_to_torch(backend, monkeypatch):
    monkeypatch.setattr(backend, "passes", raising(AssertionError("it was to be probed")))
    x, wide, within = noise(4, 16), noise(4, 1, 260), Sequences(np.array([3, 1]), CPU)
    calls = [
        ("dropout", x.double(), mask_for(x)),
        ("dropout", x[:0], mask_for(x[:0])),
        ("dropout", x, mask_for(x[:1])),
        ("dropout_add_norm", x, x, nn.LayerNorm(16, elementwise_affine=False), None),
        ("dropout_add_norm", x, x, nn.RMSNorm(16), None),
        ("dropout_add_norm", x, x[:1], nn.LayerNorm(16), None),
        ("dropout_add_norm", x[None], x[None], nn.LayerNorm(16), None),
        ("attention", wide, wide, wide, within, AttentionForm(0.1), mask_for(wide)),
    ]
    for name, *arguments in calls:
        torch.testing.assert_close(getattr(backend, name)(*arguments), getattr(Backend(), name)(*arguments))
