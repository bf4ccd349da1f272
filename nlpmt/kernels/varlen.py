"""Calls torch's variable-length flash attention. It needs a recent GPU and bf16 or fp16, and has no dropout."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from nlpmt.console import log
from nlpmt.errors import is_out_of_memory
from nlpmt.kernels.reference import Backend
from nlpmt.kernels.sdpa import with_heads
from nlpmt.kernels.sequences import AttentionForm, Sequences


def applies(value: Tensor, form: AttentionForm) -> bool:
    half_on_gpu = value.is_cuda and value.element_size() == 2
    if torch.is_grad_enabled() and torch.are_deterministic_algorithms_enabled():
        return False  # its backward pass may use atomic adds
    return half_on_gpu and works(value.device, value.dtype, value.shape[-1], form.causal, form.window)


def attend(query: Tensor, key: Tensor, value: Tensor, within: Sequences, form: AttentionForm) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn  # it imports torch's compiler, which takes over a second

    key, value = (with_heads(states, query.shape[1]) for states in (key, value))
    reach = -1 if form.window is None else form.window - 1
    bounds = within.offsets, within.offsets, within.longest, within.longest
    output = varlen_attn(query, key, value, *bounds, scale=form.scale, window_size=(reach, 0 if form.causal else reach))
    assert isinstance(output, Tensor)
    return output


@cache
def works(device: torch.device, dtype: torch.dtype, width: int, causal: bool, window: int | None) -> bool:
    """Whether the kernel runs here, and gives what the reference gives for two sequences."""
    lengths, form = np.array([(window or 0) + 9, 5]), AttentionForm(0.1, causal, window)
    states = torch.randn(3, int(lengths.sum()), 2, width, generator=torch.Generator().manual_seed(0)).to(dtype)
    query, key, value = states.float()
    expected = Backend().attention(query, key, value, Sequences(lengths, torch.device("cpu")), form, None)
    try:
        query, key, value = states.to(device)
        found = attend(query, key, value, Sequences(lengths, device), form)
        if torch.allclose(found.float().cpu(), expected.float(), atol=0.05):
            return True
        problem = "its output on a probe is off"
    except (RuntimeError, TypeError, ValueError) as error:
        if is_out_of_memory(error):
            raise  # no fault of the kernel
        problem = str(error).partition("\n")[0][:120]
    log.info("Attention runs in length groups, since torch's variable-length kernel does not apply (%s).", problem)
    return False
