import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpmt.data.readers.literals import decoded, parse
from tests.metrics.feeding import quick

words = st.lists(st.text(st.sampled_from("ab'\"\\, []:\né東"), min_size=1), max_size=40)


@quick
@given(words)
def test_words_come_back_however_they_were_written(items):
    scalars = list(np.array(items))
    for text in (json.dumps(items), str(items), str(np.array(items, object)), repr(np.array(items)), str(scalars)):
        assert parse(text) == items


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (np.array([0, 3, -100]), [0, 3, -100]),
        (np.array([0.0, 1.0, 1e-8]), [0, 1, 1e-8]),
        (np.array([True, False]), [True, False]),
        (np.array([[0, 2], [3, 5]]), [[0, 2], [3, 5]]),
        ([np.int64(1), np.float32(0.5), np.True_, None, float("nan")], [1, 0.5, True, None, None]),
        (("a",), ["a"]),
        ({"a"}, ["a"]),
        (set(), []),
        ({"a": 1.0, 2: False}, {"a": 1, "2": False}),
        ({"text": np.array(["x y"], object), "at": np.array([5], np.int32)}, {"text": ["x y"], "at": [5]}),
    ],
)
def test_what_pandas_and_numpy_put_in_a_cell(written, value):
    assert decoded(str(written)) == value


@pytest.mark.parametrize(
    "text", ["[a, b]", "[1] said", "{x}", "['a'", "[__import__('os')]", "(see above)", "{'a':}", "[)"]
)
def test_other_text_stays_text(text):
    assert decoded(text) == text


@pytest.mark.parametrize(
    ("text", "cause"), [(str(np.arange(2000)), "cut short"), ("(" * 5000, "nested"), (r"['\ud800']", "surrogate")]
)
def test_what_cannot_be_read_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)
