import numpy as np
import pytest

from nlpmt.errors import DataError
from tests.tasks.bench import declared, options
from tests.tasks.declared.files import jsonl, read

WORDS, TAGS = [["Ann", "Lee", "sat"], ["in", "Rome"]], [["B-PER", "I-PER", "O"], ["O", "B-LOC"]]
TOKENS = [(n, at, *pair) for n in range(2) for at, pair in enumerate(zip(WORDS[n], TAGS[n], strict=True))]
NAMES = ("O", "B-PER", "I-PER", "B-LOC")


def table(header, row):
    return header + "\n" + "".join(row(*token) + "\n" for token in TOKENS)


def listed(form, tags=TAGS):
    return "tokens\ttags\n" + "".join(f"{form(w)}\t{form(t)}\n" for w, t in zip(WORDS, tags, strict=True))


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"a.tsv": listed(list)}, {}),
        ({"a.tsv": listed(np.array)}, {}),
        ({"a.tsv": listed(np.array, [[1, 2, 0], [0, 3]])}, {"labels": NAMES}),
        ({"a.csv": table("sentence_id,words,labels", lambda n, _, w, t: f"{n},{w},{t}")}, {}),
        ({"a.csv": table("Sentence #,Word,Tag", lambda n, at, w, t: f"{'' if at else f'Sentence: {n}'},{w},{t}")}, {}),
        ({"a.csv": table("token,tag,doc", lambda n, _, w, t: f"{w},{t},d{n}")}, {"sentence_id": "doc"}),
        ({"a.csv": table("words,tags", lambda n, at, w, t: "\n" * (n and not at) + f"{w},{t}")}, {}),
        ({"a.tsv": table("words\ttags", lambda n, at, w, t: "\n" * (n and not at) + f"{w}\t{t}")}, {}),
        ({"a.jsonl": jsonl(*({"sentence_id": n, "word": w, "tag": t} for n, _, w, t in TOKENS))}, {}),
        ({"a.conll": table("", lambda n, at, w, t: f"\n# id = {n}\n" * (not at) + f"{at + 1} {w} {t}")}, {"text": 1}),
    ],
)
def test_forms_of_sentences(tmp_path, files, keys):
    task = declared(tmp_path, files, kind="tagging", **keys)
    assert (read(task, "text"), read(task), task.main_metric) == (WORDS, TAGS, "f1")


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        ({"a.csv": table("doc,words,tags", lambda n, _, w, t: f"{n},{w},{t}")}, {}, "a.csv:2: .*Set sentence_id"),
        ({"a.csv": table("doc,words,tags", lambda n, _, w, t: f"{n},{w},{t}")}, {"sentence_id": "dok"}, "'doc'"),
        ({"a.csv": table("sent_id,words,tags", lambda _, at, w, t: f"{at},{w},{t}")}, {}, "a.csv:5: .*began at .*:2"),
        ({"a.conll": "1 a O\n2 b O\n\n1 c B-X\n"}, {}, "a.conll:1: .*text = 1"),
        ({"a.conll": "1-1 a O\n1-2 b B-X\n"}, {}, "a.conll:1: .*text = 1"),
        ({"a.conll": "doc a O\ndoc b O\ndoc c B-X\n"}, {}, "a.conll:1: .*text = 1"),
        ({"a.tsv": "tokens\ttags\n['a' 'b' ... 'z']\tO O O O\n"}, {}, "a.tsv:2: .*cut short"),
        ({"a.jsonl": jsonl({"text": "a b", "label": [[0, 1, "X"], [2, 3, "X"]]})}, {}, "lists spans"),
        ({"a.jsonl": jsonl({"tokens": ["a", "b"], "tags": [0, 4]})}, {"labels": NAMES}, "count from 0 to 3"),
        ({"a.jsonl": jsonl({"tokens": ["a", "b"], "tags": [0, -100]})}, {"labels": NAMES}, "missing_labels"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, files, keys, message):
    with pytest.raises(DataError, match=message):
        read(declared(tmp_path, files, kind="tagging", **keys))


def test_blank_rows_alone_end_sentences_with_tags_or_without(tmp_path):
    files = {
        "a.csv": 'word,tag,note\nNew York,B-X,"two\nlines"\nis,O,\n\nbig,O,\n',
        "b.csv": "word,note\na,\nb,\n\nc,\n",
    }
    task = declared(tmp_path, files, kind="tagging", test="b.csv")
    assert (read(task, "text"), read(task, "text", "test")) == ([["New York", "is"], ["big"]], [["a", "b"], ["c"]])


def test_a_sentence_in_brackets_is_no_list(tmp_path):
    files = {"a.tsv": "text\ttags\n[ 1 2 ]\tP N N P\n[ 'a' ]\tP X P\n"}
    assert read(declared(tmp_path, files, kind="tagging"), "text") == [["[", "1", "2", "]"], ["[", "'a'", "]"]]


@pytest.mark.parametrize("stray", ["0", "PER", "BPER", "X-PER", "-"])
@pytest.mark.parametrize("split", ["train", "val"])
def test_a_stray_tag_is_an_error_with_its_own_line(tmp_path, stray, split):
    clean, spoilt = "a O\nb B-PER\n\nc O\nd O\n", f"a O\nb B-PER\n\nc O\nd {stray}\n"
    files = {"train.conll": clean, "val.conll": clean} | {f"{split}.conll": spoilt}
    with pytest.raises(DataError, match=rf"{split}.conll:5: the tag '{stray}'"):
        read(declared(tmp_path, files, kind="tagging", val="val.conll"), split=split)
    by_words = declared(tmp_path, files, kind="tagging", val="val.conll", metrics=("accuracy",))
    assert read(by_words, split=split)[1] == ["O", stray]
    masked = declared(tmp_path, files, kind="tagging", val="val.conll", missing_labels=(stray,))
    assert (read(masked, split=split)[1], masked.labels) == (["O", None], ("B-PER", "O"))


def test_skipping_a_stray_tag_keeps_the_entities(tmp_path):
    task = declared(tmp_path, {"a.conll": "a O\nb B-X\n\nc 0\n"}, options(skip_bad_rows=True), kind="tagging")
    assert (read(task, split="train"), task.main_metric) == ([["O", "B-X"]], "f1")


def test_an_unseen_tag_is_an_error_only_where_the_labels_are_given(tmp_path):
    files = {"a.conll": "a O\nb B-PER\n", "b.conll": "a O\nb B-ORG\n"}
    assert read(declared(tmp_path, files, kind="tagging", val="b.conll")) == [["O", "B-ORG"]]
    with pytest.raises(DataError, match=r"b.conll:2: 'B-ORG' is not one"):
        read(declared(tmp_path, files, kind="tagging", val="b.conll", labels=NAMES))
