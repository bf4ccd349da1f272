"""Mistakes in the arguments of `predict`, `evaluate` and `export` are reported before torch is imported."""

import json
import subprocess
import sys

from tests import support

SCRIPT = """
import contextlib, io, json, sys
from nlpmt.cli import main
for arguments in json.load(sys.stdin):
    said, out = io.StringIO(), io.TextIOWrapper(io.BytesIO())
    with contextlib.redirect_stderr(said), contextlib.redirect_stdout(out):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
    out.seek(0)
    print(json.dumps([status, said.getvalue() + out.read(), sorted({"torch", "transformers"} & sys.modules.keys())]))
"""


def test_mistakes_and_help_load_no_torch(run, tmp_path):
    (tmp_path / "mine.txt").touch()
    task, file = (run.folder, "--task", "moods"), ("--input", run.file())
    cases = []
    for name, rest in {"predict": file, "evaluate": file, "export": ("--to", tmp_path / "new")}.items():
        cases += [
            ((name, "--help"), "usage: nlpmt"),
            ((name, tmp_path, *rest), "is not a run folder"),
            ((name, run.folder, "--task", "mod", *rest), "Did you mean 'moods'?"),
            ((name, *task, *rest, "-o", "batch_size = ["), "overrides"),
        ]
    for name in ("predict", "evaluate"):
        cases += [
            ((name, run.folder, *file), "several tasks. Name one with --task"),
            ((name, *task, *file, "--input", tmp_path / "gone.csv"), "gone.csv does not exist"),
            ((name, *task, "--input", "-", "--input", "-"), "only once"),
        ]
    outputs = {tmp_path: "is a folder", run.file(): "is the input", run.folder / "a.csv": "lies in the run folder"}
    outputs |= {tmp_path / name: "does not write" for name in ("a.xlsx", "a.csv.bz2", "a.parquet.gz", "a.XLSX.gz")}
    outputs[tmp_path / "mine.txt/a.csv"] = "Cannot write"
    cases += [(("predict", *task, *file, "--output", path), message) for path, message in outputs.items()]
    folders = {tmp_path: "holds mine.txt", run.file(): "is a file", run.folder / "a": "lies in the run folder"}
    folders[tmp_path / "mine.txt/a"] = "Cannot write"
    cases += [(("export", *task, "--to", path), message) for path, message in folders.items()]
    cases.append((("export", *task, "--task", "pets", "--to", tmp_path / "new"), "give --task once"))

    given = json.dumps([command for command, _ in cases], default=str)
    done = subprocess.run([sys.executable, "-c", SCRIPT], input=given, cwd=support.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (command, message), (status, said, loaded) in zip(
        cases, map(json.loads, done.stdout.splitlines()), strict=True
    ):
        assert (status, loaded) == (0 if "--help" in command else 2, []) and message in said, (command, said)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
