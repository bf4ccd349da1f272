"""A program or a config that was written against a release keeps working."""

import ast
import importlib
import inspect
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nlpmt import api
from tests.compatibility import interface
from tests.support import ROOT


def test_nothing_is_removed_or_changed():
    lost = interface.broken(interface.listed(), interface.present())
    assert not lost, "Users rely on these. Restore them, if need be beside their successors:\n" + "\n".join(lost)


def test_what_is_new_is_listed():
    new = sorted(set(interface.present()) - set(interface.listed()))
    advice = "If these are to be kept for good, run `python -m tests.compatibility.interface` and commit the list:"
    assert not new, "\n".join([advice, *new])


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("f(a)", "f(a, b=(1, 2), *, c='x, y')", True),
        ("f()", "f(a=1)", True),
        ("f(a)", "f(a, b)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(a)", "f(ab=1)", False),
        ("f(a=1)", "f(a=10)", False),
        ("f(a, b=1)", "f(a, c=2, b=1)", False),
        ("f(a, b=1)", "f(a)", False),
        ("flag x --a: a value", "flag x --a: a value, repeats", True),
        ("flag x --a: a value, repeats", "flag x --a: a value", False),
        ("flag x --a: a value", "flag x --a: a value, required", False),
        ("key lr = 2", "key lr = 20", False),
    ],
)
def test_only_optional_parameters_at_the_end_keep_an_entry(old, new, kept):
    assert interface.broken([old], [new]) == ([] if kept else [old])


def docstring(name, value):
    """As it stands in the source: a dataclass would make one up, and a type alias cannot carry its own."""
    if inspect.isclass(value) or inspect.isfunction(value):
        return ast.get_docstring(ast.parse(inspect.getsource(value)).body[0])
    imports = (node for node in ast.parse(inspect.getsource(api)).body if isinstance(node, ast.ImportFrom))
    [module] = (node.module for node in imports if name in (alias.name for alias in node.names))
    body = ast.parse(inspect.getsource(importlib.import_module(module))).body
    [after] = (after for node, after in itertools.pairwise(body) if ast.unparse(node).startswith(f"{name} = "))
    return ast.literal_eval(after.value) if isinstance(after, ast.Expr) else None


def test_every_public_name_has_a_docstring():
    names = interface.public_names()
    assert [name for name, value in names.items() if not docstring(name.rpartition(".")[2], value)] == []


def test_a_build_ships_py_typed_and_every_other_file_of_the_package(tmp_path):
    shutil.copytree(ROOT / "nlpmt", tmp_path / "nlpmt", ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("setup.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "setup.py", "--quiet", "build_py", "-d", "built"], cwd=tmp_path, check=True)
    tops = (tmp_path / "nlpmt", tmp_path / "built/nlpmt")
    source, built = ({path.relative_to(top) for path in top.rglob("*.*")} for top in tops)
    assert Path("py.typed") in built and built == source
