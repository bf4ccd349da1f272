import pytest

from nlpmt.data.readers import limits, read_conll, read_records
from nlpmt.errors import BadRow, DataError


def ud_line(number, form, upos="X"):
    return f"{number}\t{form}\t{form.lower()}\t{upos}\t_\t_\t0\troot\t_\t_\n"


@pytest.mark.parametrize("separator", ["\t", " ", "   "])
def test_conll(write, separator):
    text = "-DOCSTART- -X- O\n\n#rain NN O\nnull NN B-x\n \n\n1\xa0km CD O \r\n\ufeff SYM O"
    path = write("t.annotated", text.replace(" ", separator))
    first, second = read_conll(path)
    assert (first.items("words"), first.items(1), first.items("tags")) == (["#rain", "null"], ["NN"] * 2, ["O", "B-x"])
    assert (second.items(0), second.where) == (["1\xa0km", "\ufeff"], f"{path}:7")


def test_words_alone_have_no_tags(write):
    (record,) = read_records(write("t.bio", "Dogs\nbark\n"))
    assert record.items("words") == ["Dogs", "bark"]
    assert not record.has("tags")


def test_a_token_without_its_tag_spoils_its_sentence(write):
    bad, good = read_records(write("t.iob", "a O\nb\n\nc O\n"))
    with pytest.raises(BadRow, match=r"t\.iob:2: the line has 1 field"):
        bad.items("words")
    assert good.items("tags") == ["O"]


def test_the_limit_on_sentence_length(write):
    with pytest.raises(DataError, match="blank line after each sentence"):
        list(read_records(write("t.conll", "a O\n" * (limits.SENTENCE_LENGTH + 1))))


def test_conllu(write):
    lines = [ud_line("1-2", "Don't"), ud_line(1, "Do", "AUX"), ud_line(2, "n't", "PART"), ud_line("2.1", "go")]
    text = "# newdoc\n\n# sent_id = s-1\n" + "".join(lines) + "\n" + ud_line(1, "# 1")
    first, second = read_records(write("t.conllu", text))
    assert first.items("words") == first.items("form") == first.items(1) == ["Do", "n't"]
    assert (first.items("upos"), first.items("head"), first.text("sent_id")) == (["AUX", "PART"], ["0", "0"], "s-1")
    assert second.items("words") == ["# 1"]
    assert not second.has("sent_id")


@pytest.mark.parametrize(("line", "cause"), [(ud_line(1, "b"), "missing blank line"), ("2\tb\n", "CoNLL-U has 10")])
def test_malformed_conllu(write, line, cause):
    (record,) = read_records(write("t.conllu", ud_line(1, "a") + line))
    with pytest.raises(BadRow, match=f":2: .*{cause}"):
        record.items("words")


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize(
    "comment", ["# sent_id = 1", "# newdoc", "#id=3", "#doc 17", "# text = a b", "#begin document (x)", "#"]
)
def test_comments_above_a_sentence_are_skipped_and_hashes_stay_tokens(write, separator, comment):
    sentences = [[("#", "O"), ("a", "O")], [("#tag", "B-RARE")], [("#", "#"), ("#", "X")]]
    text = "".join(
        f"{comment}\n" + "".join(f"{word}{separator}{tag}\n" for word, tag in own) + "\n" for own in sentences
    )
    records = read_conll(write("t.conll", f"{comment}\n\n{text}"))
    assert [list(zip(own.items("words"), own.items("tags"), strict=True)) for own in records] == sentences


def test_a_comment_as_wide_as_the_tokens(write):
    (record,) = read_conll(write("t.conll", "# sent_id = O\n# id 7f domain=en\na _ _ O\n"))
    assert record.items("words") == ["a"]


def test_a_hashtag_without_its_tag_is_no_comment(write):
    bad, _ = read_conll(write("t.conll", "#rain\na O\n\nb O\n"))
    with pytest.raises(BadRow, match=r"t\.conll:1: the line has 1 field"):
        bad.items("words")


def test_conllu_under_the_other_extension_leaves_out_ranges(write):
    (record,) = read_conll(
        write("t.conll", "# text = Don't\n" + ud_line("1-2", "Don't") + ud_line(1, "Do") + ud_line(2, "n't"))
    )
    assert record.items(1) == ["Do", "n't"]
