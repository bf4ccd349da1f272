"""Perplexity: the exponential of the mean negative log-likelihood, over the tokens of all the examples."""

import math

import numpy as np

from nlpmt.metrics.base import Metric, Tally, from_statistics
from nlpmt.metrics.sufficient_stats import from_columns, mean

_LARGEST_EXPONENT = 700


def perplexity(nll: float, tokens: float) -> float | None:
    """From the sum of the tokens' negative log-likelihoods, in nats. None without a token."""
    return math.exp(min(nll / tokens, _LARGEST_EXPONENT)) if tokens else None


def _perplexity(name: str, nll: str, counts: str) -> Metric:
    """Over two columns of the tally: each example's summed loss, and what it is divided by."""

    def overall(tally: Tally) -> dict[str, float]:
        value = perplexity(math.fsum(tally[nll]), sum(tally[counts]))
        return {} if value is None else {name: value}

    return Metric(overall, 1, math.inf, False, lambda tally: from_columns("exp_mean", tally[nll], tally[counts]))


def _mean_loss(nll: str, counts: str, unit: float = 1.0) -> Metric:
    return from_statistics(lambda t: mean(np.divide(t[nll], unit), t[counts]), high=math.inf, higher_is_better=False)


PERPLEXITY = _perplexity("perplexity", "nll", "tokens")
LANGUAGE_MODEL_METRICS = {"perplexity": PERPLEXITY, "loss": _mean_loss("nll", "tokens")}
TEXT_METRICS = LANGUAGE_MODEL_METRICS | {
    "word_perplexity": _perplexity("word_perplexity", "nll", "words"),
    "bits_per_byte": _mean_loss("nll", "bytes", math.log(2)),
}
"""With two that do not depend on the tokenizer, from the columns `words` and `bytes`."""
# Stored checkpoints hold tallies with these columns.
MASKED_LM_METRICS = {
    "perplexity": _perplexity("perplexity", "losses", "counts"),
    "loss": _mean_loss("losses", "counts"),
}
