"""Calls torch's variable-length flash attention. It needs a recent GPU and bf16 or fp16, and has no dropout."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from nlpmt.console import log


def applies(value: Tensor, causal: bool, window: int | None) -> bool:
    half_on_gpu = value.is_cuda and value.element_size() == 2
    if torch.is_grad_enabled() and torch.are_deterministic_algorithms_enabled():
        return False  # its backward pass may use atomic adds
    return half_on_gpu and works(value.device, value.dtype, value.shape[-1], causal, window)


def attend(
    states: Sequence[Tensor], cu_seqlens: Tensor, longest: int, scale: float, causal: bool, window: int | None
) -> Tensor:
    """Queries, keys and values of `[tokens, heads, width]`, with `cu_seqlens` the offsets of the sequences."""
    query, key, value = (tokens.to(states[-1].dtype) for tokens in states)
    reach = -1 if window is None else window - 1
    sides = (reach, 0 if causal else reach)
    output = varlen_attn(query, key, value, cu_seqlens, cu_seqlens, longest, longest, scale=scale, window_size=sides)
    assert isinstance(output, Tensor)
    return output


@cache
def works(device: torch.device, dtype: torch.dtype, width: int, causal: bool, window: int | None) -> bool:
    """Whether the kernel runs here, and gives what plain attention gives for two sequences."""
    lengths = torch.tensor([(window or 0) + 9, 5])
    states = torch.randn(3, int(lengths.sum()), 2, width, generator=torch.Generator().manual_seed(0)).to(dtype)
    sequence, position = torch.repeat_interleave(lengths), torch.arange(states.shape[1])
    distance = position[:, None] - position
    visible = (
        (sequence[:, None] == sequence)
        & (distance.abs() < (window or len(position)))
        & (distance >= 0 if causal else True)
    )
    query, key, value = states.float().transpose(1, 2)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, visible, scale=0.1).transpose(0, 1)
    cu_seqlens = torch.tensor([0, *lengths.cumsum(0)], dtype=torch.int32, device=device)
    try:
        found = attend(states.to(device).unbind(), cu_seqlens, int(lengths[0]), 0.1, causal, window)
        if torch.allclose(found.float().cpu(), expected, atol=0.05):
            return True
        problem = "its output on a probe is off"
    except (RuntimeError, TypeError, ValueError) as error:
        problem = str(error).partition("\n")[0][:120]
    log.info("Attention runs in length groups, since torch's variable-length kernel does not apply (%s).", problem)
    return False
