from collections import Counter
from itertools import islice

import numpy as np
import pytest

from nlpmt.data.class_stream import ClassStream
from nlpmt.data.plan import BatchPlan


def plan_of(sizes, update_size, per_class, seed=1):
    classes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)) * 7919, sizes))
    positions = np.arange(len(classes)) * 2
    stream = ClassStream("a", positions, update_size, classes, per_class)
    return BatchPlan(seed, "phase", [stream], [1.0], 3), dict(zip(positions.tolist(), classes.tolist(), strict=True))


def updates(plan, start=0):
    return [part.positions.tolist() for [part] in plan.updates(start)]


@pytest.mark.parametrize("seed", range(25))
def test_an_epoch_holds_each_example_once_and_never_alone_in_its_update(seed):
    chance = np.random.default_rng(seed)
    per_class = int(chance.integers(2, 6))
    update_size = int(chance.integers(2 * per_class, 40))
    plan, class_of = plan_of(chance.integers(1, 30, chance.integers(2, 20)), update_size, per_class)
    sizes, found, steps = Counter(class_of.values()), updates(plan), plan.steps_per_epoch
    assert len(found) == 3 * steps
    for epoch in range(3):
        own = found[epoch * steps : (epoch + 1) * steps]
        assert sorted(position for update in own for position in update) == list(class_of)
        assert sum(len(update) <= update_size - max(3, per_class) for update in own) <= 1
        for update in own:
            assert len(update) <= update_size
            assert all(count > 1 or sizes[name] == 1 for name, count in Counter(map(class_of.get, update)).items())


def test_it_follows_from_the_seed_and_the_step_alone():
    plan, _ = plan_of([12] * 20, 16, 4)
    found = updates(plan)
    assert updates(plan, 17) == found[17:] and updates(plan_of([12] * 20, 16, 4)[0]) == found
    assert updates(plan_of([12] * 20, 16, 4, seed=2)[0]) != found
    assert len({frozenset(update) for update in found}) == len(found), "each epoch is shuffled anew"


def test_the_classes_that_meet_change_between_epochs():
    plan, class_of = plan_of([4] * 40, 16, 4)
    meetings = [frozenset(map(class_of.get, update)) for update in islice(updates(plan), 30)]
    assert set(map(len, meetings)) == {4} and len(set(meetings)) == 30
