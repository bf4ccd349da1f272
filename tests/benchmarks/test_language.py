import pytest

from nlpmt.benchmarks.language import WikipediaMlm
from tests.benchmarks.built_in import BUILT_IN
from tests.support import write_tsv
from tests.tasks.bench import options


def test_wikipedia_chunks_join_lines_and_lose_nothing(tmp_path):
    lines = [(f"line {number} " + "of text " * number,) for number in range(12)]
    path = write_tsv(tmp_path / "wikipedia_corpus_small/valid.txt", None, lines)
    chunks = [example.text for example in WikipediaMlm(options(max_length=12), tmp_path).checked_examples("val")]
    assert " ".join(chunks).split() == path.read_text().split()
    assert all(35 <= len(chunk) <= 40 for chunk in chunks[:-1])


@pytest.mark.parametrize(("name", "file"), [("wiki103", "WikiText103/valid.sentences.txt"), ("bwb", "BWB/valid.txt")])
def test_sentences_lose_headings_and_blank_lines(tmp_path, name, file):
    lines = [" = Title = ", " ", " One = 1 . ", " = = Section = = ", 'A "b", c\td <unk> x=y=z']
    write_tsv(tmp_path / file, None, [(line,) for line in lines])
    task = BUILT_IN[name](data_dir=tmp_path)
    assert [example.text for example in task.checked_examples("val")] == ["One = 1 .", lines[-1]]
    assert task.end_of_text and task.kind == "causal_lm"
