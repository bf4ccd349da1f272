import json
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest

from nlpmt import cli
from nlpmt.catalogue import task_classes
from nlpmt.submit import BOARDS
from nlpmt.tasks.published import PUBLISHED
from nlpmt.tasks.registry import GROUPS
from tests.support import ROOT, read_lines, sentences, write_tsv


def table(size, label):
    return "index\tprediction\n" + "".join(f"{n}\t{label}\n" for n in range(size))


def objects(size, label):
    return "".join(json.dumps({"idx": n, "label": label}) + "\n" for n in range(size))


def multirc(passages=166, questions=1820, answers=9693):
    def question(q):
        return {"idx": q, "answers": [{"idx": a, "label": 0} for a in range(q, answers, questions)]}

    rows = (
        {"idx": p, "passage": {"questions": [*map(question, range(p, questions, passages))]}} for p in range(passages)
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


# Written out from the benchmarks' descriptions, not taken from the code under test.
GLUE = {
    "cola": {"CoLA.tsv": table(1063, 1)},
    "sst": {"SST-2.tsv": table(1821, 0)},
    "mrpc": {"MRPC.tsv": table(1725, 1)},
    "qqp": {"QQP.tsv": table(390965, 0)},
    "sts-b": {"STS-B.tsv": table(1379, "5.000")},
    "mnli": {"MNLI-m.tsv": table(9796, "neutral"), "MNLI-mm.tsv": table(9847, "contradiction")},
    "qnli": {"QNLI.tsv": table(5463, "entailment")},
    "rte": {"RTE.tsv": table(3000, "not_entailment")},
    "wnli": {"WNLI.tsv": table(146, 0)},
    "glue-diagnostic": {"AX.tsv": table(1104, "entailment")},
}
SUPERGLUE = {
    "boolq": {"BoolQ.jsonl": objects(3245, "true")},
    "commitbank": {"CB.jsonl": objects(250, "neutral")},
    "copa": {"COPA.jsonl": objects(500, 1)},
    "multirc": {"MultiRC.jsonl": multirc()},
    "record": {"ReCoRD.jsonl": objects(10000, "Zoë")},
    "rte-superglue": {"RTE.jsonl": objects(3000, "entailment")},
    "wic": {"WiC.jsonl": objects(1400, "false")},
    "winograd-coreference": {"WSC.jsonl": objects(146, "True")},
    "broadcoverage-diagnostic": {"AX-b.jsonl": objects(1104, "not_entailment")},
    "winogender-diagnostic": {"AX-g.jsonl": objects(356, "entailment")},
}
WNLI, COPA = GLUE["wnli"]["WNLI.tsv"], SUPERGLUE["copa"]["COPA.jsonl"]


@pytest.fixture
def run(tmp_path):
    """Makes a finished run's folder, from each of its tasks' files."""

    def make(name, tasks):
        files = {file: text for files in tasks.values() for file, text in files.items()}
        (folder := tmp_path / name).mkdir()
        for file, text in files.items():
            (folder / file).write_text(text, newline="")
        results = {"format": 1, "files": list(files), "scored_with": {task: {} for task in tasks}}
        (folder / "results.json").write_text(json.dumps(results))
        return folder

    return make


@pytest.fixture
def submit(tmp_path, capsys):
    """Returns the archive's files, or the error."""

    def call(*arguments):
        archive = tmp_path / "out" / "upload.zip"
        before = archive.read_bytes() if archive.exists() else None
        capsys.readouterr()
        status = cli.main(["submit", *map(str, arguments), "--to", str(archive)])
        if status:
            assert status == 2 and (archive.read_bytes() if archive.exists() else None) == before
            return capsys.readouterr().err
        with zipfile.ZipFile(archive) as opened:
            return {name: opened.read(name).decode() for name in opened.namelist()}

    return call


@pytest.mark.parametrize("tasks", [GLUE, SUPERGLUE], ids=["glue", "superglue"])
def test_a_whole_benchmark_is_gathered_from_a_run_for_each_task(run, submit, tasks):
    runs = [run(task, {task: files}) for task, files in tasks.items()]
    assert submit(*runs) == {name: text for files in tasks.values() for name, text in files.items()}


def test_the_boards_agree_with_the_tasks():
    classes = task_classes({})
    for group, board in BOARDS.items():
        assert {spec.task for spec in board.specs} == set(GROUPS[group])
        for spec in board.specs:
            task = classes[spec.task]()
            assert spec.name.startswith(task.stem)
            assert spec.size in [part.rows for part in PUBLISHED[spec.task] if part.split == "test"]
            if task.labels and spec.task not in ("multirc", "record"):
                assert {task.submitted(label) for label in task.labels} == set(spec.labels)


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("wnli", table(145, 0), "WNLI.tsv has 145 predictions, and the official test split of wnli has 146"),
        ("wnli", WNLI.replace("index", "id"), "WNLI.tsv:1: the header is"),
        ("wnli", "", "WNLI.tsv:1: the header is"),
        (
            "wnli",
            WNLI.replace("\n7\t0", "\n7\tentailment"),
            ":9: the prediction 'entailment' should be one of '0', '1'",
        ),
        ("wnli", WNLI.replace("\n7\t0", "\n6\t0"), ":9: the id 6 is on line 8 already"),
        ("wnli", WNLI.replace("\n7\t0\n8\t0", "\n8\t0\n7\t0"), ":9: the index is 8, and should be 7"),
        ("sts-b", table(1379, "5.001"), ":2: the prediction '5.001' should be a number from 0 to 5"),
        ("sts-b", table(1379, "nan"), "should be a number from 0 to 5"),
        ("copa", objects(500, True), ":1: the prediction True should be one of 0, 1"),
        ("copa", COPA.replace('"idx": 0,', '"idx": 500,'), ":1: the id 500 is not one of"),
        ("copa", COPA.replace('"idx": 3,', '"idx": "3",'), ":4: the id '3' is not one of"),
        ("copa", COPA[:-5], ":500: this should be a JSON object with idx and label"),
        ("winograd-coreference", objects(146, "true"), "should be one of 'False', 'True'"),
        ("record", objects(10000, ""), "should be a text"),
        ("multirc", multirc(answers=9692), "has 9,692 predictions"),
        ("multirc", multirc(questions=1819), "has 1,819 questions"),
        ("multirc", multirc(passages=165), "has 165 passages"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_file_is_named(run, submit, task, text, message):
    [name] = (GLUE | SUPERGLUE)[task]
    assert message in submit(run("a", {task: {name: text}}), "--partial")


def test_missing_tasks_are_listed(run, submit):
    folder = run("a", {"mnli": {"MNLI-m.tsv": GLUE["mnli"]["MNLI-m.tsv"]}, "wnli": GLUE["wnli"]})
    error = submit(folder)
    assert "MNLI-mm.tsv (mnli), QNLI.tsv (qnli), RTE.tsv (rte), AX.tsv (glue-diagnostic)" in error
    assert list(submit(folder, "--partial")) == ["MNLI-m.tsv", "WNLI.tsv"]


def test_two_runs_with_one_task_must_agree_or_be_ranked(run, submit):
    first, twin = run("first", {"wnli": GLUE["wnli"], "cola": GLUE["cola"]}), run("twin", {"wnli": GLUE["wnli"]})
    other = run("other", {"wnli": {"WNLI.tsv": table(146, 1)}})
    assert f"a different WNLI.tsv: {first}, {other}." in submit(first, other, "--partial")
    assert submit(first, twin, first, "--partial")["WNLI.tsv"] == WNLI
    chosen = submit(first, other, "--prefer", other, "--partial", "--force")
    assert chosen == {"WNLI.tsv": table(146, 1), **GLUE["cola"]}


def test_an_archive_is_for_one_benchmark(run, submit):
    glue, superglue = run("a", {"rte": GLUE["rte"]}), run("b", {"rte-superglue": SUPERGLUE["rte-superglue"]})
    assert f"of GLUE ({glue}) and of SuperGLUE ({superglue})" in submit(glue, superglue, "--partial")
    assert "None of the runs scored a task of SuperGLUE" in submit(glue, "--benchmark", "superglue", "--partial")
    assert list(submit(glue, superglue, "--benchmark", "SuperGLUE", "--partial")) == ["RTE.jsonl"]


def test_another_archive_is_replaced_only_by_force(run, submit):
    first, second = run("a", {"wnli": GLUE["wnli"]}), run("b", {"cola": GLUE["cola"]})
    assert submit(first, "--partial") == submit(first, "--partial") == GLUE["wnli"]
    assert "--force" in submit(second, "--partial")
    assert submit(second, "--partial", "--force") == GLUE["cola"]


def test_what_is_no_finished_leaderboard_run_is_refused(run, submit, tmp_path):
    folder = run("a", {"wnli": {"WNLI_val.tsv": WNLI}})
    (folder / "WNLI.tsv").write_text(WNLI)  # not among its results
    assert "has no leaderboard file for wnli" in submit(folder, "--partial")
    assert "scored no task of GLUE or SuperGLUE" in submit(run("b", {"snli": {}}))
    assert f"such as {folder}" in submit(tmp_path) and "is not a run folder" in submit(tmp_path / "nowhere")
    (folder / "results.json").write_text("{")
    assert "results.json is damaged" in submit(folder)
    (folder / "results.json").rename(folder / "params.conf")
    assert "is not finished" in submit(folder) and f'run_dir = "{folder}"' in submit(folder)
    assert cli.main(["submit", str(folder), "--to", str(folder / "params.conf")]) == 2


def test_a_run_without_the_files_gets_the_command_that_writes_them(lab, submit):
    def follow(error):
        program, *arguments = shlex.split(error.splitlines()[-1])
        assert program == "nlpmt" and cli.main(arguments) == 0

    for name, size in (("train", 4), ("dev", 2), ("test", 146)):
        rows = [(n, text, "a", n % 2) for n, (text, _) in enumerate(sentences(size, name))]
        write_tsv(lab.data / "WNLI" / f"{name}.tsv", ("index", "sentence1", "sentence2", "label"), rows)
    lab.run("target_tasks = wnli, max_epochs = 1, batch_size = 64")
    moved = lab.run_dir().rename(lab.folder / "it's moved")
    follow(submit(moved, "--partial"))
    predicted = [line["prediction"] for line in read_lines(moved / "predictions/wnli_test.jsonl")]
    files = submit(moved, "--partial")
    assert files["WNLI.tsv"].splitlines()[1:] == [f"{n}\t{label}" for n, label in enumerate(predicted)]
    assert "target-wnli is finished already" in (moved / "log.log").read_text() and not lab.run_dir().exists()

    (moved / "WNLI.tsv").unlink()
    follow(submit(moved, "--partial"))
    assert submit(moved, "--partial") == files

    (moved / "WNLI.tsv").unlink()
    shutil.rmtree(moved / "checkpoints")
    follow(submit(moved, "--partial"))
    assert submit(f"{moved}-test", "--partial") == files


def test_help_loads_no_heavy_library():
    script = (
        "import sys, contextlib; from nlpmt import cli\n"
        "for command in ('download', 'submit'):\n"
        "    with contextlib.suppress(SystemExit): cli.main([command, '--help'])\n"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    shown = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "nlpmt download" in shown and "nlpmt submit" in shown


@pytest.mark.real_data
@pytest.mark.parametrize(
    "names",
    [
        "cola sst mrpc sts-b rte wnli glue-diagnostic",
        "commitbank copa multirc rte-superglue wic winograd-coreference broadcoverage-diagnostic winogender-diagnostic",
    ],
)
def test_the_official_test_files_have_the_sizes_and_ids_that_are_checked(real_data, run, submit, names):
    tasks = {}
    for name in names.split():
        task = task_classes({})[name](None, real_data)
        prediction = task.labels[0] if task.labels else 1
        lines = [{"idx": e.idx, "meta": e.meta, "prediction": prediction} for e in task.checked_examples("test")]
        tasks[name] = task.benchmark_files(lines, "test", strict=True)
    assert submit(run("a", tasks), "--partial") == {
        name: text for files in tasks.values() for name, text in files.items()
    }
