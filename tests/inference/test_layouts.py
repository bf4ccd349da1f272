"""An input file is read as the task reads its own, or by the names of its columns, or not at all."""

import shutil

import pytest

from nlpmt.errors import DataError
from nlpmt.inference.streams import opened
from nlpmt.tasks.inputs.layouts import examples_of
from nlpmt.tasks.inputs.objects import from_objects
from nlpmt.tasks.preparation import adopt
from tests import support
from tests.benchmarks.built_in import BUILT_IN, write_all_samples


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_all_samples(tmp_path_factory.mktemp("samples"))


def read(task, *paths):
    task = BUILT_IN[task]() if isinstance(task, str) else task
    with opened(paths) as given:
        return list(examples_of(task, given.readings(task)))


def content(examples):
    return [(example.text, example.text_b, example.label) for example in examples]


def assert_reads_its_own_files(task):
    if task.wants_survey():
        adopt(task, task.survey(task.checked_examples("train")))
    for split in ("val", "test"):
        beside = ("wiki-sentences.tsv", "tags_to_id.json")
        paths = [task.data_dir / file.path for file in task.files(split) if not file.path.endswith(beside)]
        assert read(task, *paths) == list(task.checked_examples(split))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_task_reads_its_own_files(data, name):
    assert_reads_its_own_files(BUILT_IN[name](data_dir=data))


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["cola", "sst", "mrpc", "sts-b", "rte", "wnli", "qnli", "qqp"])
def test_real_glue_files_under_any_name(real_data, tmp_path, name):
    task = BUILT_IN[name](data_dir=real_data)
    for split, misleading in (("val", "test.tsv"), ("test", "dev.tsv")):
        [file] = task.file_sets[0][split]
        if (real_data / file.path).exists():
            copy = shutil.copy(real_data / file.path, tmp_path / misleading)
            assert read(task, copy) == list(task.checked_examples(split))


@pytest.mark.parametrize("name", ["dev.tsv", "test.tsv", "other.tsv"])
@pytest.mark.parametrize(
    ("task", "header", "row", "expected"),
    [
        ("sst", ["sentence", "label"], ["good", 1], ("good", None, "1")),
        ("sst", ["index", "sentence"], [0, "1"], ("1", None, None)),
        ("sst", ["text", "note"], ["good", "bad"], ("good", None, None)),
        ("cola", None, ["source", 1, "", "good"], ("good", None, "1")),
        ("mrpc", ["index", "#1 ID", "#2 ID", "#1 String", "#2 String"], [0, 7, 8, "a", "b"], ("a", "b", None)),
        ("rte", ["id", "hypothesis", "premise"], [0, "b", "a"], ("a", "b", None)),
        ("qnli", ["sentence", "question"], ["b", "a"], ("a", "b", None)),
        ("boolq", ["question", "passage", "label"], ["b", "a", "True"], ("a", "b", "true")),
        ("scitail", ["premise", "hypothesis"], ["a", "b"], ("a", "b", None)),
    ],
)
def test_the_header_outranks_the_name_of_the_file(tmp_path, name, task, header, row, expected):
    assert content(read(task, support.write_tsv(tmp_path / name, header, [row, row]))) == [expected] * 2


@pytest.mark.parametrize(
    ("task", "header", "rows", "message"),
    [
        ("sst", ["sentence", "label"], [["a", 1], ["b", 7]], r"new\.tsv:3: '7' is not one of"),
        ("sst", ["body", "stars"], [["a", 5], ["b", 4]], "needs the columns 'sentence' or 'text'"),
        ("rte", ["text"], [["a"]], "; and 'sentence2' or 'hypothesis' or 'text_b'"),
        ("multirc", ["text", "text_b"], [["a", "b"]], "'answer' or 'choices'"),
    ],
)
def test_no_other_layout_covers_up_a_mistake(tmp_path, task, header, rows, message):
    with pytest.raises(DataError, match=message):
        read(task, support.write_tsv(tmp_path / "new.tsv", header, rows))


def test_a_renamed_half_of_mnli_keeps_its_gold_and_claims_no_half(data, tmp_path):
    own = read("mnli", data / "MNLI/dev_mismatched.tsv")
    renamed = read("mnli", shutil.copy(data / "MNLI/dev_mismatched.tsv", tmp_path / "new.tsv"))
    assert content(renamed) == content(own)
    assert [own[0].meta, renamed[0].meta] == [{"half": "mismatched"}, {}]


def test_a_dict_may_be_a_record_of_the_tasks_own_files():
    given = {"premise": "a", "question": "cause", "choice1": "b", "choice2": "c"}
    [example] = from_objects(BUILT_IN["copa"](), [given])
    assert (example.text, example.text_b, example.choices) == ("a", "What was the cause of this?", ["b", "c"])
    [example] = from_objects(BUILT_IN["multirc"](), [{"passage": "a", "question": "b", "answer": "c"}])
    assert (example.text, example.text_b, example.choices) == ("a", "b", ["c"])


@pytest.mark.parametrize("name", ["dev.tsv", "test.tsv", "mine.tsv"])
@pytest.mark.parametrize(
    ("task", "header", "row"),
    [
        ("rte", ["passage", "claim", "genre", "label"], ["a", "b", "news", "entailment"]),
        ("rte", ["index", "#1 ID", "#2 ID", "#1 String", "#2 String"], [0, 7, 8, "a", "b"]),
        ("sst", ["author", "label", "body"], ["someone", 1, "good"]),
        ("cola", ["author", "genre"], ["someone", "news"]),
    ],
)
def test_columns_under_an_unknown_header_are_not_taken_by_position(tmp_path, name, task, header, row):
    with pytest.raises(DataError, match="needs the columns"):
        read(task, support.write_tsv(tmp_path / name, header, [row, row]))
