"""What a later release stored is refused by name, and left as it is."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import nlpmt
from nlpmt import cli
from nlpmt.benchmarks.download.folder import MANIFEST as DOWNLOADS
from nlpmt.inference.arguments import EXPORT_RECORD as EXPORT
from tests.inference.runs import snapshot

RUN = "runs/stored/finished"
NUMBERED = ["run.json", "results.json", "checkpoints/pretrain/*/manifest.json", "checkpoints/target-*/*/manifest.json"]
CHILD = "-c stored.conf -o 'run_name = child, do_pretrain = 0'"
READERS = {
    "resume": "-c stored.conf -o 'run_name = finished'",
    "dry run": "-c stored.conf -o 'run_name = finished' --dry-run",
    "predict": f"predict {RUN} --task echo --input data/val.jsonl --output out",
    "evaluate": f"evaluate {RUN} --task echo --input data/val.jsonl",
    "export": f"export {RUN} --task echo --to out",
    "report": "report runs",
}


def make_newer(folder, pattern):
    path = max(Path(folder).glob(pattern))
    path.write_text(json.dumps({"format": 999}))
    return path


@pytest.fixture
def refused(capsys):
    def check(command, file, untouched="."):
        before = snapshot(Path(untouched))
        assert cli.main(shlex.split(command)) == 2
        message = capsys.readouterr().err
        assert f"{file} is in format 999" in message and "Upgrade nlpmt" in message and "Traceback" not in message
        assert snapshot(Path(untouched)) == before

    return check


@pytest.mark.parametrize("file", NUMBERED)
@pytest.mark.parametrize("reader", READERS)
def test_commands_that_open_a_run(reader, file, stored, refused):
    refused(READERS[reader], make_newer(RUN, file))


@pytest.mark.parametrize("file", NUMBERED)
def test_load(file, stored):
    make_newer(RUN, file)
    with pytest.raises(nlpmt.UserError, match=r"\.json is in format 999.*Upgrade nlpmt"):
        nlpmt.load(RUN)


@pytest.mark.parametrize("file", NUMBERED)
@pytest.mark.parametrize("key", ["load_target_train_checkpoint", "load_eval_checkpoint"])
def test_a_run_that_loads_it(key, file, stored, refused):
    refused(f"{CHILD} -o '{key} = {RUN}'", make_newer(RUN, file), untouched=RUN)


def test_a_checkpoint_outside_its_run(stored, refused):
    shutil.copytree(max(Path(RUN).glob("checkpoints/target-echo/*")), "alone")
    refused(f"{CHILD} -o 'load_eval_checkpoint = alone'", make_newer("alone", "manifest.json"), untouched="alone")


@pytest.mark.parametrize("command", ["-c stored.conf -o 'run_name = interrupted'", "report runs"])
def test_an_unfinished_run_whose_checkpoints_lie_elsewhere(command, stored, refused):
    (stored / "interrupted/checkpoints").rename(stored / "interrupted/snapshots")
    refused(command, make_newer(stored / "interrupted", "run.json"))


@pytest.mark.parametrize("file", NUMBERED)
def test_a_sweep_whose_state_is_its_run_folders(file, stored, refused):
    sweep = json.loads(Path("expected.json").read_text())["sweep"]
    run = (stored / "finished").rename(stored / sweep["run"])
    refused(f"sweep -c stored.conf -o '{sweep['overrides']}'", make_newer(run, file), untouched=run)


def test_submit(stored, refused):
    refused(f"submit {RUN} --to out.zip", make_newer(RUN, "results.json"))


def test_an_export_is_not_replaced(stored, refused):
    Path("out").mkdir()
    Path("out", EXPORT).touch()
    refused(READERS["export"], make_newer("out", EXPORT))


def test_a_download_folder(stored, refused):
    Path("data", DOWNLOADS).touch()
    refused("download rte --to data", file := make_newer("data", DOWNLOADS), untouched=file)
    assert not Path("data/RTE").exists()
