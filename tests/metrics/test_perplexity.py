import math

import pytest

from nlpmt.metrics.perplexity import LANGUAGE_MODEL_METRICS, PERPLEXITY


def test_perplexity_weighs_tokens_and_not_examples():
    tally = {"nll": [math.log(16), 3 * math.log(1), 0.0], "tokens": [1, 3, 0]}  # probabilities 1/16, 1, 1, 1
    assert PERPLEXITY.scores("perplexity", tally) == pytest.approx({"perplexity": 2})
    assert PERPLEXITY.statistics(tally).value() == pytest.approx(2)
    assert PERPLEXITY.statistics(tally).matrix.shape[0] == 3
    assert LANGUAGE_MODEL_METRICS["loss"].scores("loss", tally) == pytest.approx({"loss": math.log(2)})
    assert not PERPLEXITY.higher_is_better


def test_there_is_no_perplexity_without_tokens():
    assert PERPLEXITY.scores("perplexity", {"nll": [0.0], "tokens": [0]}) == {}
