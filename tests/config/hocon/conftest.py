import pytest

from nlpmt.config.hocon.nodes import Items, Text
from nlpmt.config.hocon.resolve import resolve
from nlpmt.config.hocon.statements import parse_file


def plain(node):
    if isinstance(node, Text):
        return node.text
    if isinstance(node, Items):
        return [plain(item) for item in node.items]
    return {name: plain(value) for name, value in node.entries.items()}


@pytest.fixture
def read(write):
    """Resolves a text, saved as a.conf, into dicts, lists and strings."""
    return lambda text: plain(resolve(parse_file(write("a.conf", text)), {}))
