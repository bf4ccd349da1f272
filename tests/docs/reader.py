"""Someone who follows a page from top to bottom, in a fresh clone with small data. The kinds of block are:

    sh         commands; shell.py says which are run and which only parsed
    hocon      a config, which must load
    python     code, which must run; the blocks of a page share their names
    output     lines that the last command must have printed, but for their numbers and JSON values
    tree       what a run leaves; a <placeholder> stands for any name

With `title=FILE` a block of any language is saved for the later ones, and a Python file must load as a plugin. With
`from=FILE` it must be the beginning of that file. Any other block fails.
"""

import json
import re
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from nlpmt.config.keys import KINDS
from nlpmt.parallel import STRATEGIES
from nlpmt.registry import load_plugins
from nlpmt.tasks.registry import TASKS
from tests.docs.pages import Block, blocks, read
from tests.docs.shell import Shell, load_settings


class Reader:
    def __init__(self, shell: Shell):
        self.shell = shell
        self.names = {"__name__": "__main__"}

    def follow(self, markdown: str, page: str = "the page") -> None:
        for block in blocks(markdown):
            try:
                with _registrations_undone():
                    self._take(block)
            except BaseException as error:
                error.add_note(f"In the block at {page}:{block.line}")
                raise

    def _take(self, block: Block) -> None:
        assert block.marks.keys() <= {"title", "from"}, f"unknown marks: {block.marks}"
        if source := block.marks.get("from"):
            assert read(Path(source)).startswith(block.text), f"{source} does not begin like this"
        if title := block.marks.get("title"):
            Path(title).write_text(block.text, encoding="utf-8")
        match block.language:
            case "sh" | "bash":
                self.shell.script(block.text)
            case "hocon":
                Path(title or "block.conf").write_text(block.text, encoding="utf-8")
                load_settings([title or "block.conf"], [])
            case "python" if title:
                load_plugins([str(Path(title).resolve())])
            case "python":
                with mock.patch("nlpmt.run", self.shell.run):
                    exec(compile(block.text, f"<block at line {block.line}>", "exec"), self.names)
            case "output":
                printed = [_shape(line) for line in self.shell.printed.splitlines()]
                for line in block.text.splitlines():
                    assert _shape(line) in printed, f"{line!r} is not in:\n{self.shell.printed}"
            case "tree":
                self._check_tree(block.text)
            case other:
                assert block.marks, f"nothing checks a block in the language {other!r}"

    def _check_tree(self, text: str) -> None:
        self.shell.script('nlpmt -o "project_dir = tree, run_name = a, pretrain_tasks = mrpc, target_tasks = rte"')
        listed, parent = set(), ""
        for line in text.splitlines():
            names = re.split(" {2,}", line.strip())[0]
            parent = parent if line.startswith(" ") else names
            for path in (parent + name for name in names.split(", ")) if line.startswith(" ") else [names]:
                found = list(Path().glob(re.sub(r"<\w+>", "*", path.replace("<project_dir>", "tree"))))
                assert found, f"a run leaves no {path}"
                listed.update(part for match in found for part in (match, *match.parents))
        assert not set(Path("tree/experiment/a").glob("[!.]*")) - listed, "a run leaves more than this"


def _shape(line: str) -> object:
    """What stays the same with another model: a JSON object's keys, or else the words."""
    if line.startswith("{") and line.endswith("}"):
        return json.loads(line, object_pairs_hook=lambda pairs: [(k, v if type(v) is list else None) for k, v in pairs])
    return [word for word in re.findall(r"[\w.-]*[^\W_]", line) if not re.search(r"\d", word)]


@contextmanager
def _registrations_undone():
    """Each block stands for a process of its own, which has imported none of the reader's files."""
    before = [(registry, set(registry)) for registry in (TASKS, KINDS, STRATEGIES)]
    modules = set(sys.modules)
    try:
        yield
    finally:
        for registry, names in before:
            for name in set(registry) - names:
                if not registry[name].__module__.startswith("nlpmt."):
                    del registry[name]
        for name in set(sys.modules) - modules:
            if Path(f"{name}.py").exists():
                del sys.modules[name]
