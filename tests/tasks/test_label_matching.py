import random

import pytest

from nlpmt.tasks.label_matching import NoMatch, match_labels


def test_names_find_their_rows_in_any_order_and_letter_case():
    chance = random.Random(0)
    for _ in range(200):
        theirs = chance.sample([f"class {letter}" for letter in "abcdefgh"], chance.randint(2, 8))
        own = [name.upper() for name in chance.sample(theirs, chance.randint(0, len(theirs)))]
        match = match_labels(own, theirs, fixed=False)
        assert [theirs[row] for row in match.rows] == [label.lower() for label in match.labels]
        assert sorted(match.rows) == list(range(len(theirs))) and set(own) <= set(match.labels)


def test_numbers_on_both_sides_go_by_name_before_position():
    assert match_labels(["1", "2"], ["2", "1"], fixed=True).rows == (1, 0)
    assert match_labels(["1", "2"], ["LABEL_0", "LABEL_1"], fixed=False).by_position


@pytest.mark.parametrize(("own", "theirs"), [(["a"], ["a", "a", "b"]), (["a", "A"], ["a", "b"])])
def test_one_name_for_two_classes_is_no_match(own, theirs):
    with pytest.raises(NoMatch):
        match_labels(own, theirs, fixed=False)
