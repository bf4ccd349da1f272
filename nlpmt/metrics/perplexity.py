"""Perplexity: the exponential of the mean negative log-likelihood, over the tokens of all the examples."""

import math

from nlpmt.metrics.base import Metric, Tally, from_statistics
from nlpmt.metrics.sufficient_stats import from_columns, mean

_LARGEST_EXPONENT = 700


def perplexity(nll: float, tokens: int) -> float | None:
    """From the sum of the tokens' negative log-likelihoods, in nats. None without a token."""
    return math.exp(min(nll / tokens, _LARGEST_EXPONENT)) if tokens else None


def language_model_metrics(nll: str = "nll", tokens: str = "tokens") -> dict[str, Metric]:
    """`perplexity` and `loss`, from the tally's columns of these names: each example's summed loss, and its count."""

    def overall(tally: Tally) -> dict[str, float]:
        value = perplexity(math.fsum(tally[nll]), sum(tally[tokens]))
        return {} if value is None else {"perplexity": value}

    return {
        "perplexity": Metric(overall, 1, math.inf, False, lambda t: from_columns("exp_mean", t[nll], t[tokens])),
        "loss": from_statistics(lambda t: mean(t[nll], t[tokens]), high=math.inf, higher_is_better=False),
    }


LANGUAGE_MODEL_METRICS = language_model_metrics()
PERPLEXITY = LANGUAGE_MODEL_METRICS["perplexity"]
MASKED_LM_METRICS = language_model_metrics("losses", "counts")  # checkpoints hold tallies with these names
