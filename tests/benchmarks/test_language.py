from nlpmt.benchmarks.language import WikipediaMlm
from tests.support import write_tsv
from tests.tasks.bench import options


def test_wikipedia_chunks_join_lines_and_lose_nothing(tmp_path):
    lines = [(f"line {number} " + "of text " * number,) for number in range(12)]
    path = write_tsv(tmp_path / "wikipedia_corpus_small/valid.txt", None, lines)
    chunks = [example.text for example in WikipediaMlm(options(max_length=12), tmp_path).checked_examples("val")]
    assert " ".join(chunks).split() == path.read_text().split()
    assert all(35 <= len(chunk) <= 40 for chunk in chunks[:-1])
