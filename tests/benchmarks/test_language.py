import pytest

from nlpmt.benchmarks.language import WikipediaMlm
from tests.benchmarks import reading_samples
from tests.benchmarks.built_in import BUILT_IN
from tests.kinds.seq2seq import models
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


def test_seg_wix_reads_the_first_and_the_third_column(tmp_path):
    rows = [("nep+ti'u", "x", "ne!p+!ti!'u"), ("", "x", "a"), ("b", "", "b"), ('"wa', "x", '"!wa')]
    write_tsv(tmp_path / "seg/wix/val.tsv", None, rows)
    task = BUILT_IN["seg-wix"](data_dir=tmp_path)
    found = [(example.text, example.label) for example in task.checked_examples("val")]
    assert found == [("nep+ti'u", ["ne!p+!ti!'u"]), ("b", ["b"]), ('"wa', ['"!wa'])]
    assert (task.main_metric, task.beams) == ("em", 10)


def test_the_three_generating_tasks_of_jiant_run_by_name(lab, tiny_model):
    reading_samples.write_samples(lab.data)
    for names, model in (("[wiki103, bwb]", tiny_model("gpt2")), ("seg-wix", models.build(lab.folder / "t5", "t5"))):
        settings = f'input_module = "{model}", max_seq_len = 10, max_steps = 1, val_data_limit = 1'
        results = lab.run(f"pretrain_tasks = {names}, run_name = {model.name}", settings)
        for name, splits in results["tasks"].items():
            assert list(splits["val"]["metrics"]) == [*BUILT_IN[name].metrics, "loss"] and splits["val"]["n"] == 5
