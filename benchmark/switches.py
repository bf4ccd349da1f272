"""A plugin for ablation.py: it switches off the optimisation that the environment variable SWITCH_OFF names."""

import os
from functools import partial

import torch

from nlpmt.kernels import onednn_linear, sparse_embedding_grads
from nlpmt.model import attention, last_layer, layout
from nlpmt.runs import allocator
from nlpmt.training import evaluation, optimizers

match os.environ["SWITCH_OFF"]:
    case "last layer":
        last_layer.SHORTCUTS.clear()
    case "length groups":
        layout.GROUP_COST = layout.GPU_GROUP_COST = attention.TOKENS_PER_RUN = 10**12
    case "choice of library":
        onednn_linear.MIN_ROWS = 10**12
    case "sparse embedding gradient":
        sparse_embedding_grads.MIN_ROWS = 10**12
    case "fused optimizer":
        optimizers._CLASSES["adamw"] = partial(torch.optim.AdamW, fused=False)
    case "sorted evaluation":
        evaluation.SORTED_BATCHES = 1
    case "kept memory":
        allocator.KEPT_BYTES = 0
    case other:
        raise ValueError(f"there is no switch {other!r}")
