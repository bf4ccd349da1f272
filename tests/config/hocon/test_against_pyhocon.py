"""Compare our reading of generated configs with pyhocon's, and pin the cases where pyhocon departs from the spec."""

import contextlib
import json
import random

import pytest
from pyhocon import ConfigFactory

WORDS = ["rte", "sts-b", "two words", "a/b.txt", "x_1", "é", "7", "-3", "0.25", "true", "false"]
QUOTED = ['"a, b"', '"# // ${no}"', r'"q\"\\\n"', '"{[=:]}"', '"""one\n "two" \\n # three"""', '"""end""""']
ASSIGNMENTS = [" = ", "=", ": ", " : ", " =\n  ", " = # why\n", "\n= "]
SEPARATORS = ["\n", ", ", ",\n", "\n\n  ", " # a = 1\n", " // }\n", '\n# "\n']


def as_text(value):
    if isinstance(value, dict):
        return {name.strip('"'): as_text(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return value if isinstance(value, str) else json.dumps(value, default=repr)


class Generator:
    """Writes valid HOCON, less the forms in `DEPARTURES`.

    A key's first letter is its type: s for a simple value, a for an array, o for an object.
    """

    def __init__(self, seed, write):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.write = write
        self.files = 0

    def some(self, make, least=0):
        parts = [make() for _ in range(self.random.randint(least, 3))]
        return "".join(part + self.pick(SEPARATORS) for part in parts[:-1]) + "".join(parts[-1:])

    def simple(self):
        return self.pick([self.pick(WORDS), self.pick(QUOTED), f'rte {self.pick(QUOTED[:4])}x "y"'])

    def array(self, depth):
        kinds = [self.simple, lambda: self.array(depth + 1), lambda: self.object(depth + 1)]
        return f"[{self.some(lambda: self.pick(kinds if depth < 3 else kinds[:1])())}]"

    def object(self, depth):
        return f"{{ {self.some(lambda: self.field(depth + 1))} }}"

    def field(self, depth):
        kind = self.pick("ssao" if depth < 3 else "s")
        key = self.pick(["{}1", "{}2", "o1.{}1", "o2.o1.{}2", '"{}1"', '"{}.3"']).format(kind)
        if kind == "s":
            return key + self.pick(ASSIGNMENTS) + self.pick([self.simple(), self.simple(), '""'])
        make = self.array if kind == "a" else self.object
        operator = self.pick(ASSIGNMENTS + ([" ", "\n", " += "] if kind == "o" else []))
        return key + operator + make(depth) + (f" {make(depth)}" if "=" in operator and self.pick([0, 0, 1]) else "")

    def include(self):
        self.files += 1
        name = f"{self.files}.conf"
        self.write(name, self.some(lambda: self.field(1), least=1))
        return self.pick(['include "{}"', 'include file("{}")', 'include required("{}")']).format(name)

    def substitution(self, key):
        """Fields that set `key` from the top-level keys s, a and o, or from its own earlier value."""
        word, array, simple = self.pick(WORDS[:6]), self.array(2), self.simple()
        return self.pick(
            [
                f"{key} = ${{{self.pick(['s', 'a', 'o', 'o.s', '?o.s', '?unset', 'FROM_ENVIRONMENT'])}}}",
                f'{key} = {word} ${{s}}"/"${{?unset}}${{o.s}}',
                f"{key} = ${{a}} {array}",
                f"{key} = [${{s}}, {{ s = ${{o.s}} }}, ${{o}}]",
                f"{key} = ${{o}} {self.object(1)}",
                f"{key} = {self.object(1)} ${{o}}",
                f"{key} {{ s = ${{s}}, o.s = ${{{key}.s}} }}",
                f"{key} = {simple}\n{key} = ${{?unset}}",
                f"{key} = ${{unset}}\n{key} = {simple}",
                f"{key} = {word}\n{key} = ${{{key}}}-{word}",
                f"{key} = ${{?{key}}}{word}",
                f"{key} = {array}\n{key} = ${{{key}}} {self.array(2)}",
                f"{key} = {array}\n{key} += [{simple}]\n{key} += [{word}]",
                f"{key} = {self.object(1)}\n{key} = ${{{key}}} {{ s9 = {simple} }}",
            ]
        )

    def config(self):
        word = self.pick(WORDS[:6])
        targets = ["s = first", f"s = {word}", f"a = {self.array(1)}", f"o {self.object(1)}", f'o.s = "{word}"']
        fields = [*targets, *(self.field(0) for _ in range(4)), *(self.substitution(f"k{i}") for i in range(4))]
        fields += [self.include(), f"o1 {{ {self.include()} }}"]
        self.random.shuffle(fields)
        text = "".join(field + self.pick(SEPARATORS) for field in fields)
        return self.pick([text, f"// head\n{{\n{text}}}\n"])


@pytest.mark.parametrize("seed", range(60))
def test_a_generated_config_reads_as_in_pyhocon(read, write, tmp_path, monkeypatch, seed):
    monkeypatch.setenv("FROM_ENVIRONMENT", "outside")
    text = Generator(seed, write).config()
    assert read(text) == as_text(ConfigFactory.parse_string(text, basedir=tmp_path)), text


DEPARTURES = {
    "a number keeps its text in a concatenation": ("x = 007\na = v${x}", "v007"),
    "so does a boolean": ("x = true\na = ${x}ish", "trueish"),
    "so does null": ("x = null\na = ${x}ish", "nullish"),
    "a substitution may be null": ("x = null\na = ${x}", "null"),
    "a duration is a string": ("a = 5m", "5m"),
    "the escapes of JSON": (r'a = "\u00e9\/\b\ud83d\ude00"', "é/\b😀"),
    "a tab stays a tab": ('a = """x\ty"""', "x\ty"),
    "a path may quote one part": ('a."b.c" = 1', {"b.c": "1"}),
    "a key may be in any script": ("a { 好 = 1 }", {"好": "1"}),
    "an array may hold an empty string": ('a = [x, ""]', ["x", ""]),
    "an unset element is left out": ("s = 1\na = [${?unset}, ${s}]", ["1"]),
    "unset substitutions keep the earlier value": ("a = 1\na = ${?unset}\na = ${?unset}", "1"),
    "+= appends a number": ("a = [1]\na += 2", ["1", "2"]),
    "+= appends a string": ("a = [x]\na += y", ["x", "y"]),
    "+= starts an array": ("a += 1", ["1"]),
    "+= sees the whole path": ("a { b = [1] }\na { b += [2] }", {"b": ["1", "2"]}),
    "an object replaces a simple value": ("a = 1\na { b = 2 }", {"b": "2"}),
    "a path replaces an array": ("a = [1]\na.b = 2", {"b": "2"}),
    "an included file finds its own keys": ('a { include "b.conf" }', {"x": "1", "y": "1"}),
}


@pytest.mark.parametrize(("text", "expected"), DEPARTURES.values(), ids=DEPARTURES)
def test_we_follow_the_spec_where_pyhocon_does_not(read, write, tmp_path, text, expected):
    write("b.conf", "x = 1\ny = ${x}")
    assert read(text)["a"] == expected
    theirs = None
    with contextlib.suppress(Exception):  # some of these end in a TypeError or an AttributeError
        theirs = as_text(ConfigFactory.parse_string(text, basedir=tmp_path))["a"]
    assert theirs != expected
