import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from nlpmt import Example, ExtractiveQATask, UserError
from nlpmt.catalogue import create_tasks
from nlpmt.runs.entry import load_config
from nlpmt.tasks import preparation
from nlpmt.tasks.preparation import TaskData
from tests import support

PLUGIN = """
from nlpmt import ClassificationTask, Example, register_task

@register_task("own")
class Own(ClassificationTask):
    labels = ("neg", "pos")

    def examples(self, split):
        for line in (self.data_dir / "mood/train.tsv").read_text().splitlines()[1:]:
            yield Example(text=line.split("\\t")[0], label=line.split("\\t")[2])

    def encode(self, examples, tokenizer):
        features = super().encode(examples, tokenizer)
        for item in features:
            item.tensors = {**item.tensors, "extra": 1}
        return features
"""


@pytest.fixture
def builds(monkeypatch):
    calls, write = [], preparation.write_dataset
    monkeypatch.setattr(preparation, "write_dataset", lambda *given: calls.append(given) or write(*given))
    return calls


def prepare(lab, *overrides, task="mood"):
    config = load_config(lab.config, [f"pretrain_tasks = {task}", *overrides])
    return TaskData(create_tasks(config)[task], support.backbone(config.encoder.input_module), config.cache_dir)


def content(data):
    batch = data["train"].batch(range(len(data["train"])))
    return {name: column if isinstance(column, list) else column.tolist() for name, column in batch.items()}


def edit_in_place(path, old, new):
    before = path.stat()
    path.write_text(path.read_text().replace(old, new, 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.mark.parametrize("change", ["casing", "vocabulary", "length", "labels", "data", "plugin data", "plugin code"])
def test_any_change_gives_what_a_cold_cache_gives(change, lab, tiny_model, builds):
    model, train = shutil.copytree(tiny_model(), lab.folder / "model"), lab.data / "mood/train.tsv"
    edit_in_place(train, "good", "Good")
    task = "own" if "plugin" in change else "mood"
    overrides = [f'input_module = "{model}"', lab.plugin(PLUGIN)]
    before = content(prepare(lab, *overrides, task=task))
    assert content(prepare(lab, *overrides, task=task)) == before and len(builds) == 1

    if change == "casing":
        support.wordpiece_tokenizer(lowercase=False).save_pretrained(model)
    elif change == "vocabulary":
        support.wordpiece_tokenizer(words=support.BAD + support.GOOD + support.PLAIN).save_pretrained(model)
    elif change == "plugin code":
        edit_in_place(lab.folder / "plugin.py", '"extra": 1', '"extra": 2')
    elif change.endswith("data"):
        edit_in_place(train, "bad", "bid")
    else:
        overrides.append({"length": "max_length = 6", "labels": "tasks.mood.labels = [pos, neg]"}[change])
    warm = content(prepare(lab, *overrides, task=task))
    assert warm != before
    assert warm == content(prepare(lab, *overrides, f'cache_dir = "{lab.folder / "cold"}"', task=task))


def test_caching_one_split_keeps_the_other(lab, builds):
    for split in ("train", "val", "train", "val"):
        prepare(lab)[split]
    assert len(builds) == 2


def test_parallel_runs_build_an_entry_once(lab, builds):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(content, [prepare(lab) for _ in range(4)]))
    assert len(builds) == 1 and all(result == results[0] for result in results)


@pytest.mark.parametrize("suffix", ["arrow", "json"])
def test_a_damaged_entry_is_built_again(suffix, lab):
    before = content(prepare(lab))
    for path in (lab.folder / "runs/.cache").glob(f"*.{suffix}"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
    assert content(prepare(lab)) == before


def test_truncation_is_counted_and_reported(lab):
    long = sum(len(text.split()) > 6 for text, _ in support.sentences(22, "1train"))
    results = lab.run("pretrain_tasks = mood, max_length = 8, max_steps = 1")
    assert results["data"]["mood"]["splits"]["train"]["truncated"] == long > 0
    assert f"mood train: 22 examples, {long} truncated" in lab.log()


def test_quotes_and_missing_value_words_are_text_and_a_short_row_is_an_error(lab):
    texts = [('"Open quote', "NA"), ("plain", "null"), ('says "hi', "N/A"), ("last", "nan")]
    rows = [(i, *pair, "entailment") for i, pair in enumerate(texts)]
    file = support.write_tsv(lab.data / "RTE/train.tsv", ("index", "sentence1", "sentence2", "label"), rows)
    assert [(e.text, e.text_b) for e in content(prepare(lab, task="rte"))["examples"]] == texts

    file.write_text(file.read_text() + "4\tshort\n5\t\tempty text\tentailment\n6\ta\tb\tmaybe\n")
    with pytest.raises(UserError, match=r"train\.tsv:6: .*skip_bad_rows"):
        prepare(lab, task="rte")["train"]
    summary = prepare(lab, "skip_bad_rows = 1", task="rte")["train"].summary
    assert summary.examples == 4
    assert [message.partition("train.tsv:")[2][0] for message in summary.skipped] == ["6", "7", "8"]

    shutil.copy(file, lab.data / "RTE/dev.tsv")
    with pytest.raises(UserError, match=r"dev\.tsv:6"):
        prepare(lab, "skip_bad_rows = 1", task="rte")["val"]


NOTEBOOK_CELL = """
class Asked(ExtractiveQATask):
    name, may_abstain = "asked", False
    {}

    def examples(self, split):
        yield Example(text="cat sat", text_b="dog", label=["cat"])
"""


@pytest.mark.parametrize("member", ["question_first = {}", "question_first = property(lambda self: {})"])
def test_an_edit_of_a_class_without_a_file_is_noticed(member, tiny_model, tmp_path):
    backbone = support.backbone(tiny_model())
    for question_first, expected in ((True, "[CLS] dog [SEP] cat sat [SEP]"), (False, "[CLS] cat sat [SEP] dog [SEP]")):
        cell = {"__name__": "notebook", "ExtractiveQATask": ExtractiveQATask, "Example": Example}
        exec(NOTEBOOK_CELL.format(member.format(question_first)), cell)
        ids = TaskData(cell["Asked"](), backbone, tmp_path)["val"].batch([0])["input_ids"].values.tolist()
        assert backbone.tokenizer.convert_ids_to_tokens(ids) == expected.split()
