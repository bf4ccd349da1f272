"""The Triton kernels compile for GPUs that are not there."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from nlpmt.kernels import triton_launch
from nlpmt.kernels.probe import mask_for
from nlpmt.kernels.sequences import AttentionForm, Sequences

triton = pytest.importorskip("triton")
SHARED_MEMORY = {80: 163 << 10, 86: 99 << 10, 90: 227 << 10}


@pytest.fixture
def kernels():
    from nlpmt.kernels.triton_backend import Kernels

    return Kernels()


@pytest.fixture
def compiled(capability, monkeypatch, tmp_path):
    """Collects the compiled kernel of each launch. Triton specialises it as for a real one, and runs nothing."""
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    found, launch = [], triton_launch.launch

    class Compiling:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            return lambda *args, **options: found.append(self.kernel.warmup(*args, grid=grid, **options))

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(
        triton_launch, "launch", lambda kernel, *args, **options: launch(Compiling(kernel), *args, **options)
    )
    return found


def assert_fit(compiled, capability, count):
    assert len(set(map(id, compiled))) == count, "another batch was compiled for"
    for kernel in compiled:
        assert kernel.asm["cubin"] and kernel.metadata.shared <= SHARED_MEMORY[capability]
        assert not re.search(r"\b(atom|red)\.", kernel.asm["ptx"])


@pytest.mark.parametrize(
    ("capability", "dtype", "width", "drops", "form"),
    [
        (80, torch.bfloat16, 64, True, {}),
        (90, torch.bfloat16, 64, True, {"window": 16}),
        (86, torch.float16, 80, False, {"causal": True}),  # the tiles that need the most shared memory
        (90, torch.float32, 26, True, {}),
    ],
    ids=str,
)
def test_attention_compiles_once_for_all_batches(capability, dtype, width, drops, form, kernels, compiled):
    for lengths, heads in (([1], 1), ([16, 32], 16), ([700, 3], 12)):
        states = torch.zeros(sum(lengths), 3, heads, width, dtype=dtype, requires_grad=True)
        # Offsets that a model's shape fixes may differ in their alignment, so each tensor stands alone.
        query, key, value = (own.clone() for own in states.unbind(1)) if width % 8 else states.unbind(1)
        within, mask = Sequences(np.array(lengths), states.device), mask_for(query, 1 / heads / 2) if drops else None
        kernels.attention(query, key, value, within, AttentionForm(0.1, **form), mask).sum().backward()
    assert_fit(compiled, capability, 3)
    assert {"mma." in kernel.asm["ptx"] for kernel in compiled} == {dtype.itemsize == 2}


@pytest.mark.parametrize(("capability", "dtype", "bias"), [(80, torch.bfloat16, True), (90, torch.float32, False)])
def test_dropout_and_the_norm_compile_once_for_all_batches(capability, dtype, bias, kernels, compiled):
    norm = torch.nn.LayerNorm(768, bias=bias)
    for tokens in (1, 16, 35):
        x = torch.zeros(tokens, 768, dtype=dtype, requires_grad=True)
        kernels.dropout_add_norm(x, x.float(), norm, mask_for(x)).sum().backward()
        with torch.no_grad():
            kernels.dropout_add_norm(x, x.float(), norm, mask_for(x))
        kernels.dropout(x[:, :tokens].clone(), mask_for(x))
    assert_fit(compiled, capability, 4)  # dropout has one kernel for widths that are multiples of 8, and one for others
