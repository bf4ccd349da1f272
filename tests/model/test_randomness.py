"""Statistical tests of the keyed masks. Keys are fixed, and the bounds are those that true randomness would keep."""

import numpy as np
import pytest
import torch
from scipy import stats

from nlpmt.batch import Ragged
from nlpmt.model.layout import Layout
from nlpmt.model.randomness import Dropout, DropoutKeys, using_keys


def draws(key=1, positions=range(64), length=32, sequences=1):
    counts = torch.full((len(positions),), sequences)
    layout = Layout(Ragged(torch.full((int(counts.sum()),), length), counts), torch.device("cpu"), True)
    return DropoutKeys(key, torch.tensor(list(positions)), layout)


def dropped(rate=0.5, place="a", width=256, calls=1, **options):
    """`[tokens, width]`, true where the last of `calls` calls dropped."""
    module, state = Dropout(rate), draws(**options)
    module.place = place
    with using_keys(state):
        return [module(torch.ones(len(state.layout.positions), width)) for _ in range(calls)][-1].numpy() == 0


def z_score(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1] * np.sqrt(first.size)


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_rate_overall_in_each_row_and_in_each_column(rate):
    mask = dropped(rate)
    assert stats.binomtest(int(mask.sum()), mask.size, rate).pvalue > 1e-3
    for axis in (0, 1):
        trials, counts = mask.shape[axis], mask.sum(axis)
        spread = ((counts - trials * rate) ** 2).sum() / (trials * rate * (1 - rate))
        assert 1e-4 < stats.chi2.cdf(spread, len(counts)) < 1 - 1e-4


def test_the_mean_is_kept():
    with using_keys(draws()):
        kept = Dropout(0.1)(torch.ones(2048, 255))
    assert kept.unique().tolist() == pytest.approx([0, 1 / 0.9], rel=1e-4)


@pytest.mark.parametrize("rate", [0.1, 0.5])
@pytest.mark.parametrize("change", [{"key": 2}, {"place": "b"}, {"positions": range(1, 65)}, {"calls": 2}])
def test_steps_places_examples_and_calls_are_independent(change, rate):
    assert abs(z_score(dropped(rate), dropped(rate, **change))) < 4


def test_neighbours_and_rectangles_are_independent():
    mask = dropped()
    for lag in (1, 2, 3, 4, 8, 32):
        assert abs(z_score(mask[lag:], mask[:-lag])) < 4
        assert abs(z_score(mask[:, lag:], mask[:, :-lag])) < 4
    # A hash of a row key and a column key would give itself away at the four corners of a rectangle.
    for lag in (1, 4):
        assert abs(z_score(mask[::2, lag:] ^ mask[::2, :-lag], mask[1::2, lag:] ^ mask[1::2, :-lag])) < 4


def test_no_pair_of_columns_or_of_rows_is_correlated():
    for mask in (dropped().T, dropped(width=2048, positions=range(8))):
        scores = np.corrcoef(mask)[np.triu_indices(len(mask), 1)] * np.sqrt(mask.shape[1])
        assert abs(scores).max() < 5.5
        assert scores.std() == pytest.approx(1, abs=0.02)


def test_all_patterns_of_eight_neighbours_are_equally_likely():
    patterns = np.bincount(np.packbits(dropped(), axis=1).ravel(), minlength=256)
    assert 1e-3 < stats.chisquare(patterns).pvalue < 1 - 1e-3


def test_the_sequences_of_one_example_differ():
    first, second = dropped(sequences=2).reshape(64, 2, -1).swapaxes(0, 1)
    assert abs(z_score(first, second)) < 4


def test_a_mask_follows_its_example_and_ignores_the_global_generator():
    state = torch.get_rng_state()
    together = dropped(positions=[5, 9, 2]).reshape(3, 32, -1)
    assert np.array_equal(together[1, :20, :50], dropped(positions=[9], length=20, width=50))
    assert torch.equal(state, torch.get_rng_state())


def test_rows_given_by_lengths_follow_their_example():
    def mask(positions, lengths):
        with using_keys(draws(positions=positions)):
            return Dropout(0.5)(torch.ones(sum(lengths), 64), torch.tensor(lengths))

    assert torch.equal(mask([3, 4], [2, 5])[2:], mask([4], [5]))


def test_uniform_draws_are_uniform():
    assert stats.kstest(draws().uniform("masking").numpy(), "uniform").pvalue > 1e-3
