import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlpmt.metrics.generation import GENERATION_METRICS, rouge_l, signatures, text_columns

WORDS = st.sampled_from(["the", "The", "cat", "sat", "on", "mat.", "3.5", "it's", "a-b"])
TEXTS = st.lists(WORDS, max_size=9).map(" ".join)
CORPORA = st.lists(st.tuples(TEXTS, st.lists(TEXTS.filter(bool), min_size=1, max_size=3)), min_size=1, max_size=5)


def streams(corpus):
    most = max(len(references) for _, references in corpus)
    return [[references[at] if references[at:] else None for _, references in corpus] for at in range(most)]


@settings(derandomize=True, deadline=None, max_examples=80)
@given(CORPORA, st.sampled_from(["13a", "char", "none"]))
def test_scores_statistics_and_signatures_are_sacrebleus(corpus, tokenizer):
    from sacrebleu import BLEU, CHRF

    tally = text_columns(corpus, ["bleu", "chrf"], tokenizer)
    for name, scorer in (("bleu", BLEU(tokenize=tokenizer)), ("chrf", CHRF())):
        expected = scorer.corpus_score([text for text, _ in corpus], streams(corpus)).score / 100
        assert GENERATION_METRICS[name].scores(name, tally) == {name: pytest.approx(expected)}
        assert signatures(tally, tokenizer)[name] == str(scorer.get_signature())
        statistics, resample = GENERATION_METRICS[name].statistics(tally), [*corpus, corpus[0]]
        expected = scorer.corpus_score([text for text, _ in resample], streams(resample)).score / 100
        sums = statistics.sums() + statistics.matrix[[0]].toarray()
        assert statistics.score(sums) == pytest.approx(np.array([expected]), abs=1e-9)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(CORPORA)
def test_rouge_l_of_ascii_is_that_of_rouge_scores_own_tokenizer(corpus):
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rougeL"])
    expected = np.mean([max(scorer.score(own, text)["rougeL"].fmeasure for own in golds) for text, golds in corpus])
    tally = text_columns(corpus, ["rouge_l"], "13a")
    assert GENERATION_METRICS["rouge_l"].scores("rouge_l", tally) == {"rouge_l": pytest.approx(expected)}


@pytest.mark.parametrize(
    ("prediction", "reference", "expected"),
    [
        ("Кошка сидит тут.", "кошка спит тут", 2 / 3),
        ("schön", "schon", 0),
        ("猫が好きabc", "犬が好きabc", 4 / 5),
        ("बिल्ली सोती है", "बिल्ली है", 4 / 5),
        ("+ -", "+ -", 1),
        ("", "a", 0),
    ],
)
def test_rouge_l_reads_every_script(prediction, reference, expected):
    assert rouge_l(prediction, [reference]) == pytest.approx(expected)


def test_exact_match_minds_case_and_punctuation_but_not_spacing():
    texts = [(" a  cat", ["dog", "a cat"]), ("A cat", ["a cat"]), ("a cat.", ["a cat"]), ("cat", ["a cat"])]
    assert text_columns(texts, ["em"], "13a")["em"] == [True, False, False, False]
