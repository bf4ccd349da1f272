import pytest

from nlpmt.errors import ConfigError, DataError
from tests.tasks.bench import declare, declared, options, surveyed
from tests.tasks.declared.files import jsonl, read

CONLLU = "# text = Ann sat\n" + "".join(
    f"{n}\t{word}\t_\t{{}}\t_\t_\t0\tdep\t_\t_\n" for n, word in ((1, "Ann"), (2, "sat"))
)


def test_a_test_file_of_placeholders_is_unlabelled(tmp_path):
    files = {"a.txt": "\n".join([CONLLU.format("PROPN", "VERB")] * 2), "b.conllu": CONLLU.format("_", "_")}
    task = declared(tmp_path, files, kind="tagging", test="b.conllu")
    assert (read(task), read(task, split="test")) == ([["PROPN", "VERB"]] * 2, [None])


@pytest.mark.parametrize("bare", [{"b.csv": "text,other\nt,x\n"}, {"b.jsonl": jsonl({"text": "t", "other": "x"})}])
def test_only_a_test_file_may_lack_the_label_column(tmp_path, bare):
    [name], files = bare, {"a.csv": "text,label\nt,x\nt,y\n"} | bare
    task = declared(tmp_path, files, kind="classification", val=name, test=name)
    assert read(task, split="test") == [None]
    with pytest.raises(DataError, match=rf"{name}:1: .*'label'.* are 'text', 'other'"):
        read(task)
    with pytest.raises(DataError, match="are 'text', 'other'"):
        declared(tmp_path, files, options(skip_bad_rows=True), kind="classification", train=name)


def test_labels_match_however_they_are_typed_and_an_unseen_one_is_named(tmp_path):
    files = {
        "a.csv": "ID,Text,Label\n007,t,café\n8,t, CAFE\u0301\n9,t,ｔｅａ\n10,t,tea\n",
        "b.csv": "id,text,label\n1,t,ale\n",
    }
    task = declared(tmp_path, files, kind="classification", val="b.csv", id="id")
    assert (read(task, split="train"), read(task, "idx", "train")[0]) == (["café", "café", "tea", "tea"], "007")
    with pytest.raises(DataError, match=r"b.csv:2: 'ale' is not one of the task's labels"):
        read(task)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("a.csv", {"text": 1, "label": "label"}),
        ("a.csv", {"text_b": "label"}),
        ("a.csv", {"label": "Text"}),
        ("a.jsonl", {"text": "LABEL", "label": "label"}),
    ],
)
def test_a_label_that_is_the_text_under_another_spelling_is_refused(tmp_path, name, keys):
    files = {"a.csv": "text,label\nt,x\nu,y\n", "a.jsonl": jsonl({"label": "x"}, {"label": "y"})}
    with pytest.raises(ConfigError, match=r"tasks\.t\.label both name the column"):
        declared(tmp_path, {name: files[name]}, kind="classification", **keys)


def test_columns_that_differ_only_by_case_are_two(tmp_path):
    task = declared(tmp_path, {"a.csv": "A,a\nt,x\nu,y\n"}, kind="classification", text="A", label="a")
    assert (read(task, "text"), read(task)) == (["t", "u"], ["x", "y"])


@pytest.mark.real_data
def test_real_corpora(real_data):
    def sizes(kind, folder, train, val, test=None):
        paths = [f"{folder}/{name}" if isinstance(name, str) else name for name in (train, val, test)]
        task = surveyed(declare(kind, **dict(zip(("train", "val", "test"), paths, strict=True)))(data_dir=real_data))
        return [len(read(task, split=split)) for split in ("train", "val", "test")[: 2 + bool(test)]]

    wnut = ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")
    assert sizes("tagging", "WNUT17", *wnut) == [3394, 1009, 1287]
    assert sizes("tagging", "UD_English-EWT", "en_ewt-ud-train.conllu", "en_ewt-ud-dev.conllu") == [2289, 2001]
    train, val = sizes("extractive_qa", "XQuAD", "xquad.en.json", 0.1)
    assert train + val == 1190 and abs(val - 119) <= 3
