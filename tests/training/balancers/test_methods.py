"""Each method on made-up losses and gradients, against torchjd's own."""

import json

import pytest
import torch
from torchjd import aggregation, scalarization

from nlpmt import Balancer, BalancerStep, RunError, UserError, register_balancer
from nlpmt.parallel.threads import torch_threads
from nlpmt.training.balancers import gram as blocks
from nlpmt.training.balancers.base import BALANCERS

ON_GRADIENTS = {
    "pcgrad": (aggregation.PCGrad(), 1),
    "cagrad": (aggregation.CAGrad(c=0.4), 3 / 1.4),
    "upgrad": (aggregation.UPGrad(), 3),
    "dualproj": (aggregation.DualProj(), 3),
    "mgda": (aggregation.MGDA(), 3),
    "imtl_g": (aggregation.IMTLG(), 3),
    "aligned_mtl": (aggregation.AlignedMTL(), 3),
    "fairgrad": (aggregation.FairGrad(alpha=1), 3**0.5),
}


def new(name, steps_per_epoch=4, last_step=None, **options):
    return BALANCERS[name]("abc", steps_per_epoch, last_step, **options)


def losses(seed, count=3):
    return 0.05 + 3 * torch.rand(count, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def weights_of(scalarizer, values):
    values = values.clone().requires_grad_()
    scalarizer(values).backward()
    return values.grad


def step_through(balancer, number, terms="abc"):
    known = {"losses": losses(number, len(terms)), "losses_after": losses(1000 + number, len(terms))}
    weights = balancer.weights(step := BalancerStep(number, terms, **known))
    balancer.update(step)
    balancer.state = json.loads(json.dumps(balancer.state))
    return weights


def test_uncertainty_follows_torchjd_with_torchs_adam():
    ours, theirs = new("uncertainty", lr=0.1), scalarization.UW(3).double()
    optimizer = torch.optim.Adam(theirs.parameters(), lr=0.1)
    for number in range(30):
        torch.testing.assert_close(step_through(ours, number), 2 * weights_of(theirs, losses(number)))
        optimizer.step()
        optimizer.zero_grad()


def test_famo_follows_torchjd():
    ours, theirs = new("famo"), scalarization.FAMO(3).double()
    for number in range(30):
        torch.testing.assert_close(step_through(ours, number), 3 * weights_of(theirs, losses(number)))
        theirs.update(losses(1000 + number))


@pytest.mark.parametrize(("settings", "window"), [({}, 4), ({"last_step": 60}, 3), ({"last_step": 60, "window": 5}, 5)])
def test_dwa_follows_torchjd(settings, window):
    ours, theirs = new("dwa", temperature=0.5, **settings), scalarization.DWA(0.5)
    for number in range(30):
        torch.testing.assert_close(step_through(ours, number), weights_of(theirs, losses(number)))
        if (number + 1) % window == 0:
            theirs.step()


@pytest.mark.parametrize("name", ["uncertainty", "famo"])
def test_what_is_learnt_of_a_term_waits_while_it_is_not_sampled(name):
    balancer = new(name)
    step_through(balancer, 0)
    before = json.loads(json.dumps(balancer.state))
    step_through(balancer, 1, "ac")
    assert [balancer.state[term] == before[term] for term in "abc"] == [False, True, False]


def test_dwa_gives_a_term_the_same_weight_whichever_others_are_sampled():
    balancer = new("dwa", window=1)
    for number, terms in enumerate(["ab", "bc", "ac", "ab"]):
        step_through(balancer, number, terms)
    ratios = [losses(3, 2)[0] / losses(2, 2)[0], losses(3, 2)[1] / losses(1, 2)[0], losses(2, 2)[1] / losses(1, 2)[1]]
    torch.testing.assert_close(balancer.weights(BalancerStep(4, "bc")), 3 * (torch.stack(ratios) / 2).softmax(0)[1:])


def test_famo_refuses_a_negative_loss():
    with pytest.raises(RunError, match="that of b is -2"):
        new("famo").weights(BalancerStep(0, "ab", losses=torch.tensor([1.0, -2.0])))


def test_rlw_is_torchjds_random_weighting():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        ours = step_through(new("rlw"), 0)
        torch.manual_seed(0)
        torch.testing.assert_close(ours, 3 * weights_of(scalarization.Random(), losses(0)))


def combined(name, rows):
    return new(name).weights(BalancerStep(0, "abcd"[: len(rows)], gram=rows @ rows.T)) @ rows


@pytest.mark.parametrize("name", ON_GRADIENTS)
def test_a_method_on_gradients_is_torchjds_at_any_size_and_beside_a_zero(name):
    rows = torch.tensor([[-4.0, 1, 1, 0], [6, 1, 1, 2], [1, -3, 1, 1]], dtype=torch.float64)
    rows /= rows.square().sum(1).mean().sqrt()
    aggregator, factor = ON_GRADIENTS[name]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        expected = factor * aggregator(rows)
        for size, zeros in ((1, 0), (1e-6, 0), (1e6, 1)):
            torch.manual_seed(0)
            found = combined(name, torch.cat([rows.new_zeros(zeros, 4), size * rows]))
            torch.testing.assert_close(found / size, expected, atol=1e-4, rtol=0)
    assert not torch.allclose(expected, rows.sum(0), atol=0.01)


@pytest.mark.parametrize("name", ON_GRADIENTS)
def test_equal_gradients_get_the_plain_sum_and_opposite_ones_finite_weights(name):
    row = torch.tensor([3.0, -1.0], dtype=torch.float64)
    torch.testing.assert_close(combined(name, row.expand(4, 2)), 4 * row, atol=1e-3, rtol=0)
    assert combined(name, torch.stack([row, -row])).isfinite().all()


def test_the_gram_matrix_of_dense_and_sparse_gradients_has_the_same_bits_on_any_threads(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ON_CPU", 1000)
    chance = torch.Generator().manual_seed(0)

    def gradient(shape, sparse):
        dense = torch.randn(shape, generator=chance)
        return (dense * (torch.rand(len(dense), 1, generator=chance) < 0.3)).to_sparse(1) if sparse else dense

    layouts = [((7,), "ddd"), ((90, 37), "ddd"), ((), "ddd"), ((200, 9), "sss"), ((50, 9), "sds")]
    gradients = [[gradient(shape, kind == "s") for kind in kinds] for shape, kinds in layouts]
    rows = torch.stack([torch.cat([own[term].to_dense().flatten() for own in gradients]) for term in range(3)]).double()
    with torch_threads(1):
        gram = blocks.gram_matrix(gradients, 1)
        torch.testing.assert_close(gram, rows @ rows.T, atol=1e-3, rtol=1e-6)
        gradients[1] = [
            torch.cat([torch.zeros(1), own.flatten()])[1:].view_as(own) for own in gradients[1]
        ]  # unaligned
        assert torch.equal(blocks.gram_matrix(gradients, 3), gram)


@pytest.mark.parametrize(
    ("name", "members", "message"),
    [
        ("none", {"weights": print}, "a free name"),
        ("idle", {}, "must define weights"),
        ("needy", {"weights": print, "needs": "gram"}, "must be a list of some of"),
        ("needy", {"weights": print, "needs": ["grams"]}, "must be a list of some of"),
        ("pcgrad", {"weights": print}, "registered twice"),
    ],
)
def test_a_malformed_balancer_is_refused(name, members, message):
    with pytest.raises(UserError, match=message):
        register_balancer(name)(type("Mine", (Balancer,), members))


def test_reading_what_was_not_asked_for_names_the_remedy():
    with pytest.raises(AttributeError, match="List 'gram' in the balancer's `needs`"):
        BalancerStep(0, "ab").gram  # noqa: B018
