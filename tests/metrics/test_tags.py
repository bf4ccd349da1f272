import pytest

from nlpmt.metrics.tag_schemes import TagScheme, scheme_of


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
