import math
import random

import pytest
import torch

from nlpmt.parallel import Setup, tree
from nlpmt.parallel.launch import launch
from tests.parallel import same_bits
from tests.parallel.same_bits import awkward, bits, pairwise


def test_the_tree_is_the_documented_one():
    values = [torch.tensor(value) for value in (2.0**24, 1.0, 1.0, 1.0, 1.0)]
    found = tree.total(5, [(range(i, i + 1), value) for i, value in enumerate(values)])
    assert float(found) == 2**24 + 2  # ((2**24 + 1) + 1) + (1 + 1); from left to right every 1 is rounded away


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_arrival_gives_the_same_bits_and_leaves_the_shards_gradients_alone(seed):
    chance = random.Random(seed)
    leaves = [awkward(chance, 50) if chance.random() < 0.8 else None for _ in range(chance.randint(1, 20))]
    before = [bits(leaf) for leaf in leaves]
    arrivals = chance.sample([(range(i, i + 1), leaf) for i, leaf in enumerate(leaves)], len(leaves))
    assert bits(tree.total(len(leaves), arrivals)) == bits(pairwise(leaves))
    assert [bits(leaf) for leaf in leaves] == before


def test_sparse_rows_add_up_as_dense_ones_do():
    chance = random.Random(0)
    leaves = [awkward(chance, 30, 4) * (torch.arange(30) % step == 0)[:, None] for step in (2, 3, 5, 7, 31)]
    found = tree.total(5, [(range(i, i + 1), tree.SparseRows.of(leaf)) for i, leaf in enumerate(leaves)])
    assert torch.equal(found.as_sparse((30, 4)).to_dense(), pairwise(leaves)) and len(found.indices) < 30


def test_the_processes_subtrees_hold_every_shard_once_and_their_loads_are_even():
    for shards in range(1, 40):
        for replicas in range(1, 12):
            shares = [tree.share(shards, rank, replicas) for rank in range(replicas)]
            nodes = [node for own in shares for node in tree.subtrees(range(shards), own)]
            assert [shard for node in nodes for shard in node] == list(range(shards))
            assert max(map(len, shares)) == math.ceil(shards / replicas)


@pytest.mark.parametrize("shards", [2, 3, 4, 7, 8, 32, 100])
def test_one_thread_holds_at_most_a_partial_sum_for_each_level(shards):
    sums, most = tree.TreeSum([range(shards)], lambda *_: None), 0
    for shard in range(shards):
        sums.add(0, range(shard, shard + 1), torch.ones(1))
        most = max(most, len(sums._waiting))
    assert 0 < most <= math.ceil(math.log2(shards)) and not sums._waiting


@pytest.mark.usefixtures("forked_workers")
def test_five_processes_finish_the_tree_as_one_would():
    assert launch(Setup("ddp", 5, threads=1), same_bits.__name__, ["exchanges"]) == same_bits.EXCHANGES
