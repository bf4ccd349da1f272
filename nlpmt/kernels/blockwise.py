"""The back end for any device, made of torch's own operations."""

from nlpmt.kernels.reference import Backend


class Blockwise(Backend):
    name = "torch"
