"""The dot products between whole gradients, in blocks whose sums do not depend on the number of threads."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from nlpmt.parallel.threads import in_threads

# Elements of each gradient in one block. A CPU's stays in its cache, and a GPU's takes few kernel launches.
BLOCK, BLOCK_ON_CPU = 1 << 23, 1 << 15

ByTerm = Sequence[Tensor]  # the gradients of one weight


def gram_matrix(gradients: Sequence[ByTerm], threads: int) -> Tensor:
    """The terms' dot products, in float64 on the CPU. Threads take whole blocks, whose sums are added in order."""
    products = torch.stack(in_threads(_dot_products, list(_blocks(gradients)), threads)).cpu().double().sum(0)
    count = len(gradients[0])
    gram, (rows, columns) = products.new_empty(count, count), torch.triu_indices(count, count)
    gram[rows, columns] = gram[columns, rows] = products
    return gram


def _blocks(gradients: Sequence[ByTerm]) -> Iterator[list[ByTerm]]:
    """Large tensors are cut and small ones gathered, by their sizes alone."""
    limit = BLOCK_ON_CPU if gradients[0][0].is_cpu else BLOCK
    block: list[ByTerm] = []
    room = limit
    for own in gradients:
        for pieces in zip(*(dense.reshape(-1).split(limit) for dense in _dense(own)), strict=True):
            if len(pieces[0]) > room:
                yield block
                block, room = [], limit
            block.append(pieces)
            room -= len(pieces[0])
    yield block


def _dense(gradients: ByTerm) -> ByTerm:
    """Of sparse gradients, only the rows that any of them has."""
    if not all(gradient.is_sparse for gradient in gradients):
        return [gradient.to_dense() for gradient in gradients]
    rows = torch.cat([gradient.indices()[0] for gradient in gradients]).unique()
    dense = gradients[0].values().new_zeros(len(gradients), len(rows), *gradients[0].shape[1:])
    for own, gradient in zip(dense, gradients, strict=True):
        own.index_copy_(0, torch.searchsorted(rows, gradient.indices()[0]), gradient.values())
    return dense.unbind()


def _dot_products(block: Sequence[ByTerm]) -> Tensor:
    """The upper triangle, by rows. BLAS rounds by a vector's address, so it gets a new tensor, which is aligned.

    A product of two matrices could run in tf32, and one with a vector cannot.
    """
    by_term = list(zip(*block, strict=True))
    rows = torch.cat([piece for pieces in by_term for piece in pieces]).float().view(len(by_term), -1)
    return torch.cat([rows[first:] @ rows[first] for first in range(len(rows))])
