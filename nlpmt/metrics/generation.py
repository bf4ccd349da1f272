"""Scores of generated texts against their references: BLEU, chrF, ROUGE-L and exact match, each from 0 to 1."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import regex

from nlpmt.metrics.base import Metric, Tally
from nlpmt.metrics.sufficient_stats import from_columns, mean

LIBRARY_OF = {"bleu": "sacrebleu", "chrf": "sacrebleu", "rouge_l": "rouge_score"}
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
"""A character of a script that is written without spaces between its words."""
_WORD = regex.compile(rf"(?V1){UNSPACED.pattern}\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED.pattern}]+")


def rouge_words(text: str) -> list[str]:
    """For ASCII, those of rouge-score's own tokenizer, which drops all other letters and gives symbols no score."""
    return _WORD.findall(text.lower()) or text.split()


def rouge_l(prediction: str, references: Sequence[str]) -> float:
    """The best F1 of the longest common subsequence of words."""
    return _rouge_scorer().score_multi(references, prediction)["rougeL"].fmeasure


def is_reference(prediction: str, references: Sequence[str]) -> bool:
    """Case and punctuation count, and the amount of white space does not."""
    return prediction.split() in (reference.split() for reference in references)


@cache
def _rouge_scorer() -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=rouge_words))


def _sacrebleu(name: str, tokenizer: str) -> Any:
    from sacrebleu.metrics import BLEU, CHRF

    return BLEU(tokenize=tokenizer, force=True) if name == "bleu" else CHRF()


def _counts(scorer: Any, prediction: str, references: Sequence[str]) -> list[int]:
    return scorer._extract_corpus_statistics([prediction], [[reference] for reference in references])[0]


def text_columns(
    texts: Sequence[tuple[str, Sequence[str]]], metrics: Collection[str], bleu_tokenizer: str
) -> dict[str, list[Any]]:
    """The tally of some predictions, each with its references: a column for each of the metrics that is scored here."""
    scorers: dict[str, Callable[[str, Sequence[str]], Any]] = {"rouge_l": rouge_l, "em": is_reference}
    scorers |= {name: partial(_counts, _sacrebleu(name, bleu_tokenizer)) for name in {"bleu", "chrf"} & {*metrics}}
    columns = {name: [scorers[name](*pair) for pair in texts] for name in metrics if name in scorers}
    return columns | {"references": [len(references) for _, references in texts]}


def signatures(tally: Tally, bleu_tokenizer: str) -> dict[str, str]:
    """sacrebleu's own record of how it computed each score."""
    found, counts = {}, set(tally["references"])
    for name in sorted({"bleu", "chrf"} & tally.keys()):
        scorer = _sacrebleu(name, bleu_tokenizer)
        scorer.num_refs = -1 if len(counts) > 1 else min(counts)
        found[name] = str(scorer.get_signature())
    return found


def _over_corpus(name: str) -> Metric:
    def compute(tally: Tally) -> dict[str, float]:
        if name not in tally:
            return {}
        return {name: _sacrebleu(name, "none")._compute_score_from_stats(np.sum(tally[name], 0).tolist()).score / 100}

    return Metric(compute, statistics=lambda tally: from_columns(name, *np.transpose(tally[name])))


def _over_examples(name: str) -> Metric:
    return Metric(
        lambda tally: {name: mean(tally[name]).value()} if name in tally else {},
        statistics=lambda tally: mean(tally[name]),
    )


GENERATION_METRICS = {name: _over_corpus(name) for name in ("bleu", "chrf")}
GENERATION_METRICS |= {name: _over_examples(name) for name in ("rouge_l", "em")}
"""Over a tally of `text_columns`. One that has none, as in training, gives no score."""
