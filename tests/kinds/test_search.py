import numpy as np
import pytest
import torch

from nlpmt.kinds.shared import search
from nlpmt.kinds.shared.search import Rows, nearest


@pytest.mark.parametrize("seed", range(20))
def test_blocks_of_any_size_give_a_stable_sort_of_all_the_scores(seed, monkeypatch):
    chance = np.random.default_rng(seed)
    monkeypatch.setitem(search._CANDIDATES_AT_ONCE, "cpu", int(chance.integers(1, 20)))
    monkeypatch.setitem(search._SCORES_AT_ONCE, "cpu", int(chance.integers(1, 200)))
    vectors = chance.integers(-2, 3, (30, 3)).astype(np.float32)  # many ties, zeros and negative scores
    queries, candidates = chance.integers(0, 30, 11), chance.integers(0, 30, chance.integers(1, 60))
    excluded, depth = chance.integers(-1, len(candidates), 11), int(chance.integers(1, 40))
    rows = (Rows(torch.from_numpy(vectors), torch.from_numpy(own)) for own in (queries, candidates))
    blocks = list(nearest(*rows, depth, lambda own: own, torch.device("cpu"), torch.from_numpy(excluded)))
    places, scores = (torch.cat([getattr(block, name) for block in blocks]).numpy() for name in ("places", "scores"))
    for row, every in enumerate(vectors[queries] @ vectors[candidates].T):
        expected = [place for place in np.argsort(-every, kind="stable") if place != excluded[row]][:depth]
        assert places[row][places[row] >= 0].tolist() == expected
        assert scores[row][: len(expected)].tolist() == every[expected].tolist()


def test_copies_of_a_vector_tie_wherever_they_stand(monkeypatch):
    monkeypatch.setitem(search._CANDIDATES_AT_ONCE, "cpu", 37)
    vectors = torch.randn(9, 383, generator=torch.Generator().manual_seed(0))
    rows = Rows(vectors, torch.arange(1, 9)), Rows(vectors, torch.zeros(100, dtype=torch.int64))
    [found] = nearest(*rows, 30, torch.nn.functional.normalize, torch.device("cpu"))
    assert found.places.tolist() == [list(range(30))] * 8
