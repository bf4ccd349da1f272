"""torch's flash attention for packed sequences. It needs a recent GPU and 16 bits, and has no dropout."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from nlpmt.console import log


def applies(value: Tensor, causal: bool, window: int | None) -> bool:
    in_16_bits_on_a_gpu = value.is_cuda and value.element_size() == 2
    if torch.is_grad_enabled() and torch.are_deterministic_algorithms_enabled():
        return False  # its backward pass may use atomic adds
    return in_16_bits_on_a_gpu and works(value.device, value.dtype, value.shape[-1], causal, window)


def attend(
    states: Sequence[Tensor], bounds: Tensor, longest: int, scale: float, causal: bool, window: int | None
) -> Tensor:
    """Queries, keys and values of `[tokens, heads, width]`, with the sequences between `bounds`."""
    query, key, value = (tokens.to(states[-1].dtype) for tokens in states)
    reach = -1 if window is None else window - 1
    sight = (reach, 0 if causal else reach)
    mixed = varlen_attn(query, key, value, bounds, bounds, longest, longest, scale=scale, window_size=sight)
    assert isinstance(mixed, Tensor)
    return mixed


@cache
def works(device: torch.device, dtype: torch.dtype, width: int, causal: bool, window: int | None) -> bool:
    """Whether the kernel runs here, and gives what plain attention gives for two sequences."""
    lengths = torch.tensor([(window or 0) + 9, 5])
    states = torch.randn(3, int(lengths.sum()), 2, width, generator=torch.Generator().manual_seed(0)).to(dtype)
    sequence, place = torch.repeat_interleave(lengths), torch.arange(states.shape[1])
    distance = place[:, None] - place
    visible = (
        (sequence[:, None] == sequence)
        & (distance.abs() < (window or len(place)))
        & (distance >= 0 if causal else True)
    )
    query, key, value = states.float().transpose(1, 2)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, visible, scale=0.1).transpose(0, 1)
    bounds = torch.tensor([0, *lengths.cumsum(0)], dtype=torch.int32, device=device)
    try:
        found = attend(states.to(device).unbind(), bounds, int(lengths[0]), 0.1, causal, window)
        if torch.allclose(found.float().cpu(), expected, atol=0.05):
            return True
        problem = "its output on a probe is off"
    except (RuntimeError, TypeError, ValueError) as error:
        problem = str(error).partition("\n")[0][:120]
    log.info("Attention runs in length groups, since torch's variable-length kernel does not apply (%s).", problem)
    return False
