from dataclasses import replace

import pytest

from nlpmt.catalogue import task_names
from nlpmt.config import TaskNames, build_config, read_layers
from nlpmt.config.keys import KINDS

GLUE = ("cola", "glue-diagnostic", "mnli", "mrpc", "rte", "sst", "sts-b")
NAMES = TaskNames(
    names=frozenset({*GLUE, "copa", "winograd-coreference"}),
    aliases={"wsc": "winograd-coreference"},
    groups={"glue": GLUE},
    diagnostics=frozenset({"glue-diagnostic"}),
    lenders={"glue-diagnostic": "mnli"},
    head_keys=task_names({}).head_keys,
)


def build(layers):
    declared = {name: KINDS[own.kind].head_keys() for name, own in layers.declarations.items()}
    return build_config(layers, replace(NAMES, head_keys={**NAMES.head_keys, **declared}))


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("JIANT_PROJECT_PREFIX", "JIANT_DATA_DIR", "WORD_EMBS_FILE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def load():
    """Builds a Config from overrides and files."""
    return lambda *overrides, files=(): build(read_layers(files, overrides))


@pytest.fixture
def rte(load):
    """Like `load`, with rte as the target task unless the overrides say otherwise."""
    return lambda *overrides, files=(): load("target_tasks = rte", *overrides, files=files)


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write
