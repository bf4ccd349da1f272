"""The `similarity` kind, against sentence-transformers and SciPy."""

import itertools
import math

import pytest
import torch
from scipy import stats

import nlpmt
from nlpmt.kinds.shared.sections import RankedNumbers
from nlpmt.kinds.similarity import cosent_loss
from nlpmt.runs.example_stats import apply_section
from nlpmt.testing import check_task
from tests import support

TASK = "tasks.pairs { kind = similarity, train = train.tsv, val = val.tsv }, target_tasks = pairs"


def write_pairs(lab, label=float, sizes=(12, 40)):
    """Two texts are similar if their moods are."""
    for split, count in zip(("val", "train"), sizes, strict=True):
        texts = list(support.sentences(2 * count + 1, split))
        pairs = [(texts[n], texts[count + n + n // 2 % 2]) for n in range(count)]
        rows = [(a, b, label(mood == other)) for (a, mood), (b, other) in pairs]
        support.write_tsv(lab.data / f"{split}.tsv", ("sentence1", "sentence2", "score"), rows)


@pytest.mark.parametrize("seed", range(8))
def test_cosent_and_its_gradient_are_the_librarys_and_the_papers(seed):
    from sentence_transformers.sentence_transformer.losses import CoSENTLoss

    chance = torch.Generator().manual_seed(seed)
    vectors = torch.randn(2, 1 + seed**2, 5, generator=chance, dtype=torch.float64, requires_grad=True)
    labels = torch.randint(1 + seed % 4 * 3, (1 + seed**2,), generator=chance).double()
    scores = torch.cosine_similarity(*vectors) / 0.05
    found = cosent_loss(scores, labels)
    terms = [(s - t).exp() for (s, y), (t, z) in itertools.product(zip(scores, labels, strict=True), repeat=2) if y < z]
    torch.testing.assert_close(found, CoSENTLoss(None).compute_loss_from_embeddings(list(vectors), labels))
    plain = (1 + sum(terms, 0 * scores.sum())).log()
    torch.testing.assert_close(*(torch.autograd.grad(loss, vectors, retain_graph=True) for loss in (found, plain)))


def test_the_loss_of_a_million_pairs_needs_no_square():
    labels = torch.arange(1_000_000) % 2
    assert float(cosent_loss(torch.zeros(len(labels)), labels)) == pytest.approx(math.log(5e5**2), rel=1e-4)


def test_an_untrained_model_scores_as_in_the_library(lab, tiny_model):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import CoSENTLoss

    write_pairs(lab)
    results = lab.run(TASK, "do_target_task_training = 0, tasks.pairs.train = none")
    lines, model = lab.predictions("pairs"), SentenceTransformer(str(tiny_model()), device="cpu")
    sides = [model.encode([line[key] for line in lines], convert_to_tensor=True) for key in ("text", "text_b")]
    cosines, labels = model.similarity_pairwise(*sides).tolist(), [line["label"] for line in lines]
    assert [line["prediction"] for line in lines] == pytest.approx(cosines, abs=1e-5)
    expected = {name: getattr(stats, name)(labels, cosines).statistic for name in ("spearmanr", "pearsonr")}
    expected["loss"] = float(CoSENTLoss(model).compute_loss_from_embeddings(sides, torch.tensor(labels)))
    assert results["tasks"]["pairs"]["val"]["metrics"] == pytest.approx(expected, abs=1e-4)
    predicted = nlpmt.load(lab.run_dir()).predict("pairs", [(line["text_b"], line["text"]) for line in lines])
    assert [line["prediction"] for line in predicted] == pytest.approx(cosines, abs=1e-5)
    with pytest.raises(nlpmt.UserError, match=r"text_b|second text|pair"):
        nlpmt.load(lab.run_dir()).predict("pairs", ["one text"])


def test_the_scale_of_the_labels_changes_no_weight(lab):
    for name, label in (("unit", float), ("wide", lambda same: 500 * same - 7)):
        write_pairs(lab, label)
        lab.run(TASK, f"run_name = {name}, max_steps = 3")
    support.assert_same_tensors(*(lab.tensors(name, "target-pairs") for name in ("unit", "wide")))


def test_it_passes_check_task(lab):
    write_pairs(lab)
    assert check_task("pairs", config_files=[lab.config], overrides=[TASK])["spearmanr"] > 0.8


def test_labels_that_give_no_order_are_reported_and_words_are_refused(lab):
    write_pairs(lab, lambda same: 1)
    lab.run(TASK, "max_steps = 2")
    assert "every train pair has the label 1, so there is nothing to learn" in lab.log()
    write_pairs(lab, lambda same: "yes")
    with pytest.raises(nlpmt.UserError, match=r"train\.tsv.*2.*'yes'"):
        lab.run(TASK, "run_name = words")


def test_the_reports_errors_are_distances_between_ranks():
    sides = [(5.0, 0.1), (0.0, 0.2), (1.0, 0.3), (4.0, 0.9), (9.0, 0.95)]
    lines = [{"text": "a", "text_b": "b", "label": label, "prediction": cosine} for label, cosine in sides]
    errors = apply_section(RankedNumbers(), lines).errors
    assert [error[:2] for error in errors] == [(0, 0.6), (1, 0.2), (2, 0.2), (3, 0.2)]
    assert errors[0][2:] == (["a", "b"], "5", "0.1")
