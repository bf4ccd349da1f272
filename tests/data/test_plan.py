import random
from collections import Counter
from itertools import islice, permutations

import numpy as np
import pytest
from scipy import stats

from nlpmt.data.plan import BatchPlan, Stream


def plan(sizes=(7, 11), update_size=3, weights=(0.5, 0.5), epochs=2, seed=1, tasks_per_step=1):
    streams = [Stream(task, np.arange(size), update_size) for task, size in zip("abcdef", sizes, strict=False)]
    return BatchPlan(seed, "pretrain", streams, weights, epochs, tasks_per_step)


def tasks_of(updates):
    return ["".join(part.task for part in update) for update in updates]


def listed(updates):
    return [(task, positions.tolist()) for [(task, positions)] in updates]


def test_each_epoch_holds_each_example_once_in_a_new_order():
    updates = listed(plan().updates())
    assert len(updates) == 2 * (3 + 4)
    for task, size in (("a", 7), ("b", 11)):
        seen = [position for name, positions in updates if name == task for position in positions]
        assert sorted(seen[:size]) == sorted(seen[size:]) == list(range(size))
        assert seen[:size] != seen[size:]


def test_starting_at_any_step_continues_the_same_plan():
    whole = listed(plan().updates())
    for step in range(len(whole) + 1):
        assert listed(plan().updates(step)) == whole[step:]
    assert listed(plan(seed=2).updates()) != whole


def test_tasks_are_drawn_by_weight():
    counts = Counter(task for [(task, _)] in islice(plan(weights=(0.2, 0.8), epochs=None).updates(), 5000))
    assert stats.binomtest(counts["a"], 5000, 0.2).pvalue > 1e-3


def test_a_task_of_no_weight_gets_its_epochs_once_the_others_retire():
    assert "".join(task for [(task, _)] in plan(weights=(1.0, 0.0), epochs=1).updates()) == "aaabbbb"


def test_part_of_an_epoch_rounds_up():
    assert Counter(task for [(task, _)] in plan(epochs=0.5).updates()) == {"a": 2, "b": 2}


def test_one_task_a_step_keeps_the_order_of_the_first_release():
    found = tasks_of(plan((7, 11, 20), weights=(0.5, 0.2, 0.3)).updates())
    assert "".join(found) == "aabcccacaccbaabcbbcbbbcccccc"


@pytest.mark.parametrize("seed", range(40))
def test_updates_are_full_and_as_few_as_give_every_task_its_epochs(seed):
    chance = random.Random(seed)
    sizes = [chance.choice((1, 5, 12, 40)) for _ in range(chance.randint(2, 6))]
    weights, width = [chance.choice((0, 1e-9, 1, 5)) for _ in sizes], chance.randint(2, len(sizes))
    own = plan(sizes, 3, weights, chance.choice((0.5, 1, 3)), seed, width)
    steps = tasks_of(own.updates())
    assert len(steps) == own.steps and all(len(set(step)) == len(step) == width for step in steps)
    counts = [sum(stream.task in step for step in steps) for stream in own.streams]
    assert all(count >= quota for count, quota in zip(counts, own.quotas, strict=True))
    fewer = len(steps) - 1
    assert fewer < max(own.quotas) or fewer * width < sum(own.quotas)
    assert own.shares(own.steps) == pytest.approx([count / len(steps) for count in counts])


def test_with_all_tasks_the_small_one_starts_over_until_the_large_one_has_had_its_epochs():
    own = plan((4, 18), tasks_per_step=2)
    updates = list(own.updates())
    assert (own.steps_per_epoch, tasks_of(updates)) == (6, ["ab"] * 12)
    for side, (size, epochs) in enumerate(((4, 6), (18, 2))):
        seen = np.concatenate([update[side].positions for update in updates]).reshape(epochs, size)
        assert (np.sort(seen) == np.arange(size)).all() and len(np.unique(seen, axis=0)) > 1


def test_several_tasks_are_drawn_by_weight_without_replacement():
    weights = dict(zip("abcd", (0.5, 0.3, 0.15, 0.05), strict=True))
    expected = Counter()
    for first, second in permutations(weights, 2):
        expected["".join(sorted(first + second))] += 8000 * weights[first] * weights[second] / (1 - weights[first])
    own = plan((9,) * 4, weights=list(weights.values()), epochs=None, tasks_per_step=2)
    counts = Counter(tasks_of(islice(own.updates(), 8000)))
    assert stats.chisquare([counts[pair] for pair in expected], list(expected.values())).pvalue > 1e-3


def test_starting_at_any_step_continues_a_plan_of_several_tasks():
    def from_step(step):
        updates = plan((7, 11, 30), weights=(3, 2, 1), tasks_per_step=2).updates(step)
        return [[(task, positions.tolist()) for task, positions in update] for update in updates]

    whole = from_step(0)
    assert all(from_step(step) == whole[step:] for step in range(len(whole) + 1))


def test_the_length_and_shares_of_a_vast_plan_need_no_walk_through_it():
    own = plan((300, 30, 30), weights=(1, 3, 1), epochs=1e9, tasks_per_step=2)
    # b and c each get a tenth of the steps as their due, and share the rest as 3 to 1.
    assert own.steps == 10**11 and own.shares(own.steps) == pytest.approx([1, 0.7, 0.3], abs=0.02)
