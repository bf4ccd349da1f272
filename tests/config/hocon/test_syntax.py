import pytest

from nlpmt.config.hocon.resolve import resolve
from nlpmt.config.hocon.statements import parse_file, parse_overrides


@pytest.mark.parametrize("gap", ["\n", " \n\n  ", " # why\n", " // why\n# and more\n"])
@pytest.mark.parametrize(
    ("value", "expected"), [("1", "1"), ('"x: y"', "x: y"), ("${b}", "2"), ("[1]", ["1"]), ("{ c = 1 }", {"c": "1"})]
)
def test_a_field_may_span_lines(read, gap, value, expected):
    assert read(f"a ={gap}{value}\nb = 2") == read(f"a{gap}:{gap}{value}\nb = 2") == {"a": expected, "b": "2"}


@pytest.mark.parametrize("literal", ["true", "False", "null", "none", "yes", "off", "1e-5"])
@pytest.mark.parametrize("comment", ["//why, b = {", "#why"])
def test_a_comment_may_touch_a_literal(read, literal, comment):
    assert read(f"a = {literal}{comment}\nb = [{literal}{comment}\n]") == {"a": literal, "b": [literal]}


@pytest.mark.parametrize("text", ["s3://bucket/x", "data//glue", "/data//glue", "untrue//x", "notes//x"])
def test_two_slashes_inside_any_other_unquoted_string_belong_to_it(read, text):
    assert read(f"a = {text}// why") == {"a": text}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a = [{ x = 1 }, {}\n{ y.z: 2, y { w = [{ v = 3 }] } }]",
            [{"x": "1"}, {}, {"y": {"z": "2", "w": [{"v": "3"}]}}],
        ),
        ("t { x = 1, y = 1 }, a = [${t} { y = 2 }, { y = 2 } ${t}]", [{"x": "1", "y": "2"}, {"x": "1", "y": "1"}]),
        ("a = [{ x = inner, y = ${x} }], x = outer", [{"x": "inner", "y": "outer"}]),
        ("a = [{ x = ${unset}, x = 1, x += 2, y = ${?unset} }]", [{"x": ["1", "2"]}]),
        ("a = [{ x = 1 }], a += [{ x = 2 }], a = ${a} [{ x = 3 }]", [{"x": "1"}, {"x": "2"}, {"x": "3"}]),
        ("a = 1, a = [{ x = ${a} }]", [{"x": "1"}]),
        ("a = [{ x = ${unset} }], a = 1", "1"),
        ('a = [{ include "b.conf" }]', [{"x": "1", "y": "1"}]),
    ],
)
def test_an_array_may_hold_objects(read, write, text, expected):
    write("b.conf", "x = 1, y = ${x}")
    assert read(text)["a"] == expected


@pytest.mark.parametrize("key", ["very good", "5 stars (best)", "<unk>", "50%", "don't"])
def test_an_unquoted_key_may_hold_spaces_and_punctuation(read, key):
    assert read(f"a.{key} // why\n = 1, b = ${{a.{key}}}") == {"a": {key: "1"}, "b": "1"}


@pytest.mark.parametrize("target", ['\n"b.conf"', ' file( "b.conf" )', '\nrequired( file(\n"b.conf") )'])
def test_an_include_may_hold_whitespace(read, write, target):
    write("b.conf", "x = 1")
    assert read(f"include{target}") == {"x": "1"}


def test_an_included_file_prefers_a_top_level_key_to_its_own(read, write):
    write("b.conf", "x = inner, y = ${x}")
    assert read('a { include "b.conf" }, x = outer')["a"]["y"] == "outer"


def test_an_object_that_refers_to_its_own_key_can_be_extended(read):
    assert read("a { x = 1, y = ${a.x} }, a = ${a} { z = 2 }") == {"a": {"x": "1", "y": "1", "z": "2"}}


def test_an_unknown_escape_stays(read):
    assert read(r'a = "C:\data\\new\=\u12"') == {"a": r"C:\data\new=\u12"}


def test_a_colon_does_not_end_an_array_without_brackets_unless_a_plain_key_precedes_it():
    entries = resolve(parse_overrides("a = x, y z:1, b: 2, c d = 3"), {}).entries
    assert list(entries) == ["a", "b", "c d"]
    assert [item.text for item in entries["a"].items] == ["x", "y z:1"]


def test_values_keep_their_lines_after_fields_that_span_lines(write):
    entries = resolve(parse_file(write("a.conf", "a\n=\n1\nb = [\n{\nc = 1 }]\nd = 2")), {}).entries
    nodes = [entries["a"], entries["b"], entries["b"].items[0].entries["c"], entries["d"]]
    assert [node.origin.line for node in nodes] == [1, 4, 6, 7]
