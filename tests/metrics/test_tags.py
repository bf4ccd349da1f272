import random
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval import metrics as seqeval
from seqeval.scheme import BILOU, IOB1, IOB2, IOBES
from sklearn import metrics as sk

from nlpmt.metrics.tag_schemes import TagScheme, scheme_of
from nlpmt.metrics.tags import per_tag, tag_columns, tag_metrics
from tests.metrics.feeding import quick


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-A I-A O B-B", [(0, 2, "a"), (3, 4, "b")]),
        ("I-A I-A B-A I-B", [(0, 2, "a"), (2, 3, "a"), (3, 4, "b")]),
        ("S-A B-A E-A I-A E-B", [(0, 1, "a"), (1, 3, "a"), (3, 4, "a"), (4, 5, "b")]),
        ("B-new-work I-new-work I-new", [(0, 2, "new-work"), (2, 3, "new")]),
        ("B I O I", [(0, 2, ""), (3, 4, "")]),
        ("", []),
    ],
)
def test_entities(tags, expected):
    assert list(TagScheme().entities(tags.split())) == expected


# Each scheme's marks for the first, an inner and the last word of an entity, and for a word alone.
MARKS = {"BIO": "BIIB", "BIOES": "BIES", "BILOU": "BILU", "BMES": "BMES", "IOE": "IIEE"}
FORMS = ["{mark}-{type}", "{mark}_{type}", "{type}-{mark}", "{type}_{mark}"]
TYPES = ["PER", "creative-work", "GPE_LOC"]


def scores(names, gold, predicted):
    ids = [[[names.index(tag) if tag in names else tag for tag in tags] for tags in side] for side in (gold, predicted)]
    tally = tag_columns(names, *ids)
    return {name: own.compute(tally) for name, own in tag_metrics(names, None, True).items()}, per_tag(names, tally)


def assert_as_seqeval(found, per_type, gold, predicted, **mode):
    expected = seqeval.classification_report(gold, predicted, output_dict=True, zero_division=0, **mode)
    micro, macro, _ = (expected.pop(f"{name} avg") for name in ("micro", "macro", "weighted"))
    assert [found[name] for name in ("precision", "recall", "f1")] == pytest.approx(list(micro.values())[:3])
    assert found["entity_macro_f1"] == pytest.approx(macro["f1-score"])
    assert {name: list(own.values()) for name, own in per_type.items()} == {
        name: pytest.approx(list(own.values())) for name, own in expected.items()
    }


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scheme", MARKS)
@settings(quick, max_examples=15)
@given(data=st.data())
def test_any_tags_score_as_in_seqeval(scheme, form, data):
    """Predictions need not be well formed. One type is only in the gold."""
    canonical = dict(zip(MARKS[scheme], MARKS["BIOES" if len(set(MARKS[scheme])) == 4 else scheme], strict=True))
    spelt = {form.format(mark=m, type=t): f"{canonical[m]}-{t}" for t in TYPES for m in canonical} | {"O": "O"}
    known = [tag for tag in spelt if TYPES[-1] not in tag]
    pairs = st.lists(st.tuples(st.sampled_from(list(spelt)), st.sampled_from(known)), min_size=1, max_size=8)
    sentences = [[(known[0], "O")], *data.draw(st.lists(pairs, max_size=6))]
    gold, predicted = ([[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1))
    found, per_type = scores(known, gold, predicted)
    assert_as_seqeval(found, per_type, *([[spelt[tag] for tag in tags] for tags in side] for side in (gold, predicted)))
    if len(set(MARKS[scheme])) == 4:
        both = ([[spelt[tag] for tag in tags] for tags in side] for side in (gold, predicted))
        assert found["strict_f1"] == pytest.approx(
            seqeval.f1_score(*both, mode="strict", scheme=IOBES, zero_division=0)
        )
    words = [list(chain(*side)) for side in (gold, predicted)]
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(*words))
    assert found["macro_f1"] == pytest.approx(sk.f1_score(*words, average="macro", zero_division=0))


@pytest.mark.parametrize(("name", "strict"), [("BIO", IOB2), ("IOB1", IOB1), ("BIOES", IOBES), ("BILOU", BILOU)])
@pytest.mark.parametrize("seed", range(10))
def test_well_formed_tags_score_as_in_the_strict_mode_of_seqeval(name, strict, seed):
    chance = random.Random(seed)

    def sentence():
        tags = []
        while len(tags) < 12:
            kind, length = chance.choice("AB"), min(chance.randint(0, 3), 12 - len(tags))
            first, inner, last, alone = MARKS.get(name) or ("BIIB" if tags[-1:] and tags[-1][2:] == kind else "IIII")
            marks = [alone] if length == 1 else [first, *[inner] * (length - 2), last]
            if name != "IOB1" or length > 1 or first == "I":  # seqeval overlooks a lone B in IOB1
                tags += [f"{mark}-{kind}" for mark in marks] if length else ["O"]
        return tags

    gold, predicted = ([sentence() for _ in range(20)] for _ in range(2))
    names = sorted(set(chain(*gold, *predicted)))
    assert_as_seqeval(*scores(names, gold, predicted), gold, predicted, mode="strict", scheme=strict)


@pytest.mark.parametrize(
    ("tags", "name"),
    [
        ("O B-PER I-PER", "BIO"),
        ("O I-LOC", "IO"),
        ("O U-PER", "BILOU"),
        ("B M E S", "BMES"),
        ("B I O 0", "BIO"),
        ("0 B-PER I-PER", "BIO"),
        ("O B-PER LOC ORG MISC DATE", "BIO"),
        ("O PER_B PER_E PER_S", "BIOES"),
        ("B I O 0 X", "BIO"),
        ("B M", None),
        ("O COMMA PERIOD I_CAP", None),
        ("IN O", None),
        ("S E", None),
        ("", None),
        ("0 1 2", None),
        ("O PER LOC", None),
        ("N O S L M V A R E U D P", None),
        ("a b c d e f i l m n nr o p q r s u v", None),
        ("NN-TL FW-IN N-S V-M AT", None),
    ],
)
def test_which_tag_sets_mark_entities(tags, name):
    scheme = scheme_of(tuple(tags.split()))
    assert (scheme and scheme.name(tags.split())) == name
