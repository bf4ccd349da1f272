"""A plugin for ablation.py: it switches off the optimisation that the environment variable SWITCH_OFF names."""

import os
from functools import partial

import torch

from nlpmt.kernels import length_groups, onednn_linear, sdpa, sparse_embedding_grads
from nlpmt.model import fused_layer, last_layer
from nlpmt.training import allocator, evaluation, optimizers

match os.environ["SWITCH_OFF"]:
    case "last layer":
        last_layer.with_cls_only_path = lambda model_type, forward: forward  # which then fails its probe
    case "fused layers":
        fused_layer.fused = lambda model_type, forward: forward
    case "length groups":
        length_groups.GROUP_COST = length_groups.GPU_GROUP_COST = sdpa.TOKENS_PER_RUN = 10**12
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
