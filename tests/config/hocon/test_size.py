import pytest

from nlpmt.config.hocon.nodes import Origin, Text
from nlpmt.config.hocon.resolve import resolve
from nlpmt.config.hocon.statements import Statement
from nlpmt.errors import ConfigError

TOO_LARGE = r"\.conf, line \d+: .* limit of 10,000,000 characters"


@pytest.mark.parametrize(
    ("first", "step"),
    [
        ("x", "@@"),
        ("{}", "{ a = @, b = @ }"),
        ("{}", "{ a = @ { c = 1 }, b = @ @ }"),
        ("[]", "[@, @]"),
        ('[""]', "@ @"),
        ("[]", "[{ a = @, b = @ }]"),
    ],
    ids=["strings", "objects", "merged objects", "nested arrays", "concatenated arrays", "objects in arrays"],
)
@pytest.mark.parametrize("direction", [1, -1], ids=["forwards", "backwards"])
def test_a_value_that_doubles_through_substitutions_is_refused(read, first, step, direction):
    lines = [f"k0 = {first}", *(f"k{i + 1} = " + step.replace("@", f"${{k{i}}}") for i in range(30))]
    with pytest.raises(ConfigError, match=TOO_LARGE):
        read("\n".join(lines[::direction]))


def test_an_array_that_doubles_by_appending_is_refused(read):
    with pytest.raises(ConfigError, match=TOO_LARGE):
        read("a = [1]" + "\na += ${a}" * 30)


@pytest.mark.parametrize("twice", ["@\n@", "a { @ }\nb { @ }", "a = [{ @ }, { @ }]"])
@pytest.mark.parametrize("last", ["", "lr = 1"])
def test_files_that_each_include_the_next_twice_are_refused(read, write, twice, last):
    write("30.conf", last)
    for i in range(30):
        write(f"{i}.conf", twice.replace("@", f'include "{i + 1}.conf"'))
    with pytest.raises(ConfigError, match=TOO_LARGE):
        read('include "0.conf"')


def test_many_objects_may_share_a_template_and_a_file(read, write):
    write("shared.conf", "lr = 1\n" + "# a comment\n" * 300)
    template = {f"key{i}": str(i) for i in range(50)}
    lines = [f"template.{key} = {value}" for key, value in template.items()]
    config = read("\n".join([*lines, *(f't{i} = ${{template}} {{ include "shared.conf" }}' for i in range(300))]))
    assert config["t0"] == config["t299"] == template | {"lr": "1"}


def test_a_long_string_may_be_substituted(read):
    assert read(f'a = "{"x" * 500_000}", b = ${{a}}${{a}}')["b"] == "x" * 1_000_000


def test_an_array_may_be_appended_to_thousands_of_times(tmp_path):
    origin, texts = Origin("a.conf", 1, tmp_path), [str(i) for i in range(5000)]
    statements = [Statement(("a",), (Text(text, False, origin),), origin, appends=True) for text in texts]
    assert [item.text for item in resolve(statements, {}).entries["a"].items] == texts
