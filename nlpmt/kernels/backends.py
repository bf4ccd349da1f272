"""Chooses the back end for a device."""

import torch

from nlpmt.kernels.blockwise import Blockwise
from nlpmt.kernels.reference import Backend


def backend_for(device: torch.device) -> Backend:
    return Blockwise()
