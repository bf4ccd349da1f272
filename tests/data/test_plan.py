from collections import Counter
from itertools import islice

import numpy as np
from scipy import stats

from nlpmt.data.plan import BatchPlan, Stream


def plan(sizes=(7, 11), update_size=3, weights=(0.5, 0.5), epochs=2, seed=1):
    streams = [Stream(task, np.arange(size), update_size) for task, size in zip("ab", sizes, strict=True)]
    return BatchPlan(seed, "pretrain", streams, weights, epochs)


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
