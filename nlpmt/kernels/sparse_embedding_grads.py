"""Keeps the gradients of large embedding tables sparse until the optimizer's step.

A step reads a few hundred rows of the word embeddings, which may be half of all the weights.
"""

import mmap
from collections.abc import Container, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

MIN_ROWS = 1000


class SparseEmbeddingGrads:
    """The weights end up as they would with dense gradients."""

    def __init__(self, model: nn.Module | None) -> None:
        modules = model.modules() if model else ()
        self._tables = [m for m in modules if type(m) is nn.Embedding and m.num_embeddings >= MIN_ROWS and not m.sparse]
        self._zeros: dict[nn.Module, Tensor] = {}

    @contextmanager
    def sparse(self, exclude: Container[Tensor] = ()) -> Iterator[None]:
        """Wraps the forward and backward passes. A table that is tied to a head still gets a dense gradient."""
        try:
            for table in self._tables:
                table.sparse = table.weight not in exclude
            yield
        finally:
            for table in self._tables:
                table.sparse = False
        for table, gradient in self._sparse_gradients():
            table.weight.grad = gradient.coalesce()

    def bound(self) -> None:
        """Between the passes of an update. Each appends a row for every token, so sum them once they are many."""
        for table, gradient in self._sparse_gradients():
            if gradient._nnz() > table.num_embeddings:
                table.weight.grad = gradient.coalesce()

    @contextmanager
    def dense(self) -> Iterator[None]:
        """Wraps the optimizer's step. The dense buffer is reused, and only the rows that were written are zeroed."""
        written = [(table, gradient.indices()[0], gradient.values()) for table, gradient in self._sparse_gradients()]
        for table, rows, values in written:
            if table not in self._zeros:
                self._zeros[table] = _lazy_zeros(table.weight)
            table.weight.grad = self._zeros[table].index_copy_(0, rows, values)
        try:
            yield
        finally:
            for table, rows, _ in written:
                self._zeros[table].index_fill_(0, rows, 0)

    def _sparse_gradients(self) -> Iterator[tuple[nn.Embedding, Tensor]]:
        for table in self._tables:
            if (gradient := table.weight.grad) is not None and gradient.is_sparse:
                yield table, gradient


def _lazy_zeros(like: Tensor) -> Tensor:
    """Zeros in an anonymous memory map, whose pages take no memory until they are written."""
    pages = mmap.mmap(-1, like.nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return torch.frombuffer(pages, dtype=like.dtype).view_as(like)
