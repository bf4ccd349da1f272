import pytest

from nlpmt.errors import ConfigError, DataError, RunError
from tests.benchmarks.download.loopback import class_label, parquet
from tests.support import sentences
from tests.tasks.bench import declare, surveyed

AT = "hf://datasets/lab/moods"
MOODS = class_label("sour", "nice")  # not in the order of the alphabet


def moods(*numbers):
    return parquet([{"text": f"t{n}", "label": number} for n, number in enumerate(numbers)], label=MOODS)


def task(kind="classification", **keys):
    return surveyed(declare(kind, **keys)())


def labels(task, split="train"):
    return [example.label for example in task.checked_examples(split)]


def test_a_run_reads_the_hub_and_resumes_offline(hub, offline, lab):
    rows = [{"text": text, "label": int(mood == "pos")} for text, mood in sentences(8, 0)]
    files = {"a/train.parquet": parquet(rows, label=MOODS), "val.csv": b"text,label\ngood,nice\nbad,sour\n"}
    commit = hub.publish("lab/moods", files | {"test.parquet": moods(-1, -1)})
    config = (
        f'tasks.far {{ kind = classification, train = "{AT}/a/*.parquet", val = "{AT}/val.csv" }}',
        f'tasks.far.test = "{AT}/test.parquet", pretrain_tasks = far, max_steps = 1, write_preds = "val,test"',
    )
    results = lab.run(*config)
    assert [line["label"] for line in lab.predictions("far")] == ["nice", "sour"]
    assert list(lab.predictions("far")[0]["probabilities"]) == ["sour", "nice"]
    assert [line["label"] for line in lab.predictions("far", split="test")] == [None, None]
    assert [commit in path for path in results["data"]["far"]["files"]] == [True] * 3
    offline()
    assert lab.run(*config) == results


def test_revisions(hub):
    first = hub.publish("lab/moods", {"a.parquet": moods(0, 1)})
    hub.publish("lab/moods", {"a.parquet": moods(1, 0)})
    hub.publish("lab/moods", {"a.parquet": moods(1, 1, 0)}, "refs/convert/parquet")
    assert labels(task(train=f"{AT}@{first}/a.parquet")) == labels(task(train=f"{AT}@{first}/*.parquet"))
    assert labels(task(train=f"{AT}@{first}/a.parquet")) == ["sour", "nice"]
    assert labels(task(train=f"{AT}/a.parquet")) == ["nice", "sour"]
    for spelt in ("refs/convert/parquet", "refs%2Fconvert%2Fparquet", "~parquet"):
        assert labels(task(train=f"{AT}@{spelt}/a.parquet")) == ["nice", "nice", "sour"]


def test_splits_are_never_of_two_commits(hub):
    hub.publish("lab/moods", {"a.parquet": moods(0, 1), "b.parquet": moods(0)})
    begun = task(train=f"{AT}/a.parquet", val=f"{AT}/b.parquet")
    hub.publish("lab/moods", {"b.parquet": moods(1)})
    assert labels(begun, "val") == ["sour"]
    assert labels(task(train=f"{AT}/a.parquet", val=f"{AT}/b.parquet"), "val") == ["nice"]


@pytest.mark.parametrize("path", ["a-0.parquet", "a-*.parquet"])
def test_the_cache_serves_when_the_hub_is_down(hub, path):
    hub.publish("lab/moods", {"a-0.parquet": moods(0, 1), "b.parquet": moods(0), "a-1/deeper.parquet": moods(0)})
    assert labels(task(train=f"{AT}/{path}")) == ["sour", "nice"]
    hub.down = True
    assert labels(task(train=f"{AT}/{path}")) == ["sour", "nice"]
    with pytest.raises(RunError, match=r"b\.parquet could not be fetched"):
        task(train=f"{AT}/b.parquet")


def test_an_older_copy_does_not_stand_in_for_a_transfer_that_fails(hub):
    hub.publish("lab/moods", {"a.parquet": moods(0, 1)})
    assert labels(task(train=f"{AT}/a.parquet")) == ["sour", "nice"]
    hub.publish("lab/moods", {"a.parquet": moods(1, 0, 1)})
    hub.faults["a.parquet"] = iter(["short"])
    with pytest.raises(RunError, match="could not be fetched"):
        task(train=f"{AT}/a.parquet")


def test_a_cache_with_some_of_the_shards_does_not_pass_for_all(hub, offline):
    hub.publish("lab/moods", {"a-0.parquet": moods(0, 1), "a-1.parquet": moods(1)})
    hub.faults["a-1.parquet"] = iter(["short"])
    with pytest.raises(RunError):
        task(train=f"{AT}/a-*.parquet")
    offline()
    with pytest.raises(DataError, match="not in the cache, and HF_HUB_OFFLINE is set"):
        task(train=f"{AT}/a-*.parquet")


def test_a_share_is_held_out_of_all_the_shards(hub):
    hub.publish("lab/moods", {"a-0.parquet": moods(0, 0), "a-1.parquet": moods(1, 1)})
    halved = task(train=f"{AT}/a-*.parquet", val=0.5)
    assert labels(halved) == labels(halved, "val") == ["sour", "nice"]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://datasets/lab/mods/a.parquet", "there is no such data set"),
        ("hf://datasets/lab/gated/*.parquet", "the data set is gated"),
        (f"{AT}@v2/a.parquet", "no such revision"),
        (f"{AT}/b.parquet", "no such file"),
        (f"{AT}/b*.parquet", "matches no file of the data set. Did you mean 'a.parquet'"),
    ],
)
def test_what_the_hub_lacks_is_named(hub, address, message):
    hub.publish("lab/moods", {"a.parquet": moods(0, 1)})
    with pytest.raises(DataError, match=f"train split of tasks.t: hf://.*{message}"):
        task(train=address)


@pytest.mark.parametrize(
    "address",
    ["hf:", AT, "hf://lab/moods/a.csv", "hf://datasets/lab/a--b/a.csv", f"{AT}/../a.csv", f"{AT}@..%2Fx/a.csv"],
)
def test_a_malformed_address_is_a_config_error(address):
    with pytest.raises(ConfigError, match=r"tasks\.t\.train = .*hf://datasets/OWNER/NAME/FILE"):
        declare("classification", train=address)


def local(folder, kind, rows, features, **keys):
    (folder / "a.parquet").write_bytes(parquet(rows, **features))
    return task(kind, train=str(folder / "a.parquet"), **keys)


TAGS = class_label("O", "B-PER", "I-PER")


@pytest.mark.parametrize("feature", [[TAGS], *({"feature": TAGS, "_type": kind} for kind in ("Sequence", "List"))])
def test_lists_of_classes_get_their_names(tmp_path, feature):
    tagged = local(tmp_path, "tagging", [{"tokens": ["Ann", "sat"], "ner_tags": [1, 0]}], {"ner_tags": feature})
    assert (
        labels(tagged) == [["B-PER", "O"]]
        and tagged.labels == ("O", "B-PER", "I-PER")
        and "f1" in tagged.reported_metrics()
    )


def test_nested_classes_get_their_names_and_declared_labels_their_order(tmp_path):
    rows = [{"text": "t", "gold": {"mood": n, "votes": 1}} for n in (1, 0)]
    features = {"gold": {"mood": MOODS, "votes": {"dtype": "int64", "_type": "Value"}}}
    nested = local(tmp_path, "classification", rows, features, label="gold.mood")
    assert (labels(nested), nested.labels) == (["nice", "sour"], ("sour", "nice"))
    assert (
        local(tmp_path, "classification", rows, features, label="gold.mood", labels=("nice", "sour")).labels[0]
        == "nice"
    )


@pytest.mark.parametrize("names", [("0", "1", "2"), ("1", "2", "3"), ("A", "B", "C"), ("x", "y", "z")])
def test_a_class_picks_the_choice_that_it_names(tmp_path, names):
    rows = [{"text": "t", "x": "cat", "y": "dog", "z": "owl", "label": 0}]
    features = {"label": class_label(*names[::-1])}
    assert labels(local(tmp_path, "multiple_choice", rows, features, choices=("x", "y", "z"))) == [2]
