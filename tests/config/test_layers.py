import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlpmt.config import read_layers
from nlpmt.config.hocon.statements import parse_overrides
from nlpmt.errors import ConfigError


def test_substitutions_see_the_overrides(rte, write):
    file = write("a.conf", "a = 1\nb = ${a}\nrandom_seed = ${b}")
    assert rte("a = 2", files=[file]).random_seed == 2


def test_an_overridden_substitution_need_not_resolve(rte, write, tmp_path):
    file = write("a.conf", "data_dir = ${NOT_SET_ANYWHERE}")
    assert rte("data_dir = d", files=[file]).data_dir == tmp_path / "d"


def test_optional_substitutions_survive_an_include(rte, write, monkeypatch):
    monkeypatch.setenv("AAA", "from-aaa")
    monkeypatch.delenv("BBB", raising=False)
    write("inner.conf", 'u = "dev"\nu = ${?AAA}\nu = ${?BBB}')
    assert rte(files=[write("a.conf", 'include "inner.conf"\nrun_name = ${u}')]).run_name == "from-aaa"


def test_a_number_from_the_environment_is_a_number(rte, monkeypatch):
    monkeypatch.setenv("RATE", "9")
    assert rte("lr = ${RATE}").pretraining.lr == 9.0


def test_includes_plugins_and_config_dir_are_relative_to_their_own_file(rte, write, tmp_path):
    write("one/base.conf", 'lr = 1\nplugins = [p.py, my.module]\ndata_dir = ${config_dir}"/samples"')
    write("two/base.conf", 'random_seed = 2\nplugins += "../q.py"\nproject_dir = ${config_dir}/out')
    files = [write(f"{folder}/main.conf", 'include "base.conf"') for folder in ("one", "two")]
    config = rte("plugins += sub/r.py", files=files)
    assert (config.pretraining.lr, config.random_seed) == (1, 2)
    assert (config.data_dir, config.project_dir) == (tmp_path / "one/samples", tmp_path / "two/out")
    assert config.plugins == (f"{tmp_path}/one/p.py", "my.module", f"{tmp_path}/q.py", f"{tmp_path}/sub/r.py")


@pytest.mark.parametrize("form", ['"b.conf"', 'file("b.conf")', 'required("b.conf")', 'required(file("b.conf"))'])
def test_an_include_inside_a_block(rte, write, form):
    write("b.conf", "lr = 0.5")
    assert rte(f"rte {{ include {form} }}").task_options["rte"].target_training.lr == 0.5


@pytest.mark.parametrize("name", ["defaults.conf", "../defaults.conf"])
def test_a_real_defaults_file_beats_the_bundled_one(write, name):
    file = write("x/y/a.conf", f'include "{name}"')
    assert "sent_enc" in read_layers([file], []).root.entries
    write(f"x/y/{name}", "lr = 1")
    assert list(read_layers([file], []).root.entries) == ["lr"]


def test_an_include_cycle_through_two_files(write):
    write("b.conf", '\ninclude "a.conf"')
    with pytest.raises(ConfigError, match=r"b\.conf, line 2: .*cycle.*a\.conf -> .*b\.conf -> .*a\.conf"):
        read_layers([write("a.conf", 'include "b.conf"')], [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('include "bse.conf"', "no config file .*bse.conf. Did you mean 'base.conf'"),
        ('include "elsewhere/defaults.conf"', "no config file"),
        ('include "a.conf"', "cycle"),
        ('include "."', "cannot read"),
        ('include url("base.conf")', "URLs"),
        ('include "file:///base.conf"', "URLs"),
        ('include ${config_dir}"/base.conf"', "substitutions cannot be included"),
        ("target_tasks = rte,mrpc", 'a list is written "a,b"'),
        ("run_name = a#b", "Quote the value"),
        ("run_name =", "has no value"),
        ("run_name = # none yet\nlr: 1", "has no value"),
        ("run_name =\nrte { lr = 1 }", "has no value"),
        ('run_name =\ninclude "base.conf"', "has no value"),
        ("rte { lr =\n}", "has no value"),
        ("lr = 1 dropout = 0", "need a comma"),
        ("weighting_method = examples_proportional_mixingK=100", "needs double quotes"),
        ('run_name = "open', "quote is not closed"),
        ("rte { lr = 1", "never closed"),
        ("}", "no opening bracket"),
        ("x = [1}", "no opening bracket"),
        ("x = [1] { a = 1 }", "a list and a block"),
        ("x = [{ a = ${NOT_SET_ANYWHERE} }]", "set neither"),
        ("x = [{ a = b[1] }]", r"x\[\]\.a mixes text"),
        ("x = [{ a = 1 }], x += { a = 2 }", r"x is a list. To add a block, write \+= \[\{"),
        ("x { a = 1 }, x += 2", "x is a block"),
        ("x = a[1]", "mixes text"),
        ("rte { lr = 1 } text", "joins a block"),
        ("a..b = 1", "not a valid key"),
        ("run_name = $HOME", "substitution is written"),
        ("run_name = ${NOT_SET_ANYWHERE}", "set neither"),
        ("a = ${b}, b = ${a}", "cycle: a -> b -> a"),
        ("x = " + "[" * 50, "nested at most"),
    ],
)
def test_a_mistake_names_its_file_and_line(write, line, message):
    write("base.conf", "")
    file = write("a.conf", f'# first\nrevision = """two\nlines"""\n{line}\nselect = best\n')
    with pytest.raises(ConfigError, match=rf"a\.conf, line 4: .*{message}"):
        read_layers([file], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a = 1\nb = \xe9", "line 2: this is not UTF-8"), (b" " * 2**21, "too large")],
    ids=["latin-1", "huge"],
)
def test_a_file_that_is_no_config(write, content, message):
    with pytest.raises(ConfigError, match=message):
        read_layers([write("a.conf", content)], [])


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("lr = LIST", "lr"),
        ("target_tasks = LIST", "target_tasks"),
        ("cuda = LIST", "cuda"),
        ("lora = LIST", "lora"),
        ("class_weights = LIST", "class_weights"),
        ("sent_enc = LIST", "sent_enc"),
        ("no_such_key = LIST", "no_such_key"),
        ("rte = LIST", "rte"),
        ("rte.lr = LIST", "rte.lr"),
        ("plugins = LIST", "plugins"),
        ("tasks = LIST", "tasks"),
        ("tasks.mine = LIST", "tasks.mine"),
        ("tasks.mine { kind = classification, labels = LIST }", "tasks.mine.labels"),
    ],
)
def test_a_key_that_takes_no_array_of_objects_is_named(load, write, line, key):
    file = write("a.conf", "target_tasks = rte\n" + line.replace("LIST", "[{ a = 1 }, { b = [{}] }]"))
    with pytest.raises(ConfigError, match=rf"a\.conf, line 2: .*{key}"):
        load(files=[file])


def test_a_key_that_only_an_object_in_an_array_refers_to_is_allowed():
    assert ("mine",) in read_layers([], ["mine = 8, sweep.grid.lora = [{ rank = ${mine} }]"]).referenced


def test_a_file_included_in_an_object_may_refer_to_a_key_of_its_own(rte, write):
    write("b.conf", "mine = 0.5, lr = ${mine}")
    assert rte('rte { include "b.conf" }').task_options["rte"].target_training.lr == 0.5
    with pytest.raises(ConfigError, match="unknown task or block 'rtee'"):
        rte('rtee { include "b.conf" }')


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(rte, write, encoding):
    config = rte(files=[write("a.conf", "run_name = é // one\r\nrte\r\n{\r\n lr = 1 # two\r\n}\r\n".encode(encoding))])
    assert (config.run_name, config.task_options["rte"].target_training.lr) == ("é", 1)


def test_a_bare_path_with_a_star(rte):
    config = rte("load_target_train_checkpoint=/exp/mnli_1/model_*.best.th, lr=1")
    assert config.load_target_train_checkpoint == "/exp/mnli_1/model_*.best.th"


@pytest.mark.parametrize(
    ("text", "tasks"),
    [(text, ()) for text in ("none", '""', "null", "[]")]
    + [
        (text, ("mrpc", "rte"))
        for text in (
            "rte,mrpc",
            "rte, mrpc",
            '"rte,mrpc"',
            '"rte, mrpc,"',
            "[rte,mrpc]",
            "[\nrte\nmrpc,\n]",
            "[rte] [mrpc]",
        )
    ],
)
def test_spellings_of_a_task_list(load, text, tasks):
    config = load(f"target_tasks = cola, pretrain_tasks = {text}, lr = 1")
    assert (config.pretrain_tasks, config.pretraining.lr) == (tasks, 1)


@pytest.mark.parametrize("earlier", ["[rte]", "rte", '"rte,rte"'])
@pytest.mark.parametrize("later", ["+= mrpc", "+= [mrpc]", "= ${target_tasks},mrpc"])
def test_appending_keeps_the_list(load, earlier, later):
    assert load(f"target_tasks = {earlier}", f"target_tasks {later}").target_tasks == ("mrpc", "rte")


@pytest.mark.parametrize(
    "text",
    [
        "rte { lr = 0.5, patience = 7 }",
        "rte = { lr = 0.5 }, rte: { patience: 7 }",
        "rte.lr = 0.5, rte.patience = 7",
        "rte += { lr = 0.5 }, rte += { patience = 7 }",
        "t { lr = 1, patience = 7 }, rte = ${t} { lr = 0.5 }",
        "rte = ${t}, rte.lr = 0.5, t { lr = 1, patience = 7 }",
        "rte.lr = 0.5, t.patience = 7, rte += ${t}",
        "a.lr = 0.5, b.patience = 7, rte = ${a} ${b}",
        "rte.lr = 0.5, rte = ${rte} { patience = 7 }",
        "rte.select = last, rte = null, rte { lr = 0.5, patience = 7 }",
        '{"rte": {"lr": 0.5, "patience": 7}}',
    ],
)
def test_spellings_of_a_block(rte, text):
    training = rte(text).task_options["rte"].target_training
    assert (training.lr, training.patience, training.select) == (0.5, 7, "best")


FRAGMENTS = [
    *'{}[],=:"\n #$\\.*\0',
    "+=",
    "//",
    '"""',
    "${",
    "${?",
    "${lr}",
    "${rte}",
    "${a}",
    "a",
    "lr",
    "rte",
    "tasks",
    "kind",
    "cuda",
    "plugins",
    "class_weights",
    "run_name",
    "none",
    "null",
    "-1",
    "1e999",
    "0.5",
    "include ",
    "a = ",
    "rte {",
    "\\ud800",
]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join), st.sampled_from(["", "lr = ", "rte = ", "cuda = ["])
)
def test_any_text_gives_a_config_or_a_config_error(load, text, start):
    with contextlib.suppress(ConfigError):
        load("target_tasks = rte", start + text)


@pytest.mark.parametrize("last", ["a = 2", "b = 3", "block.inner = 4", "block = none", "new = 5", "list += z"])
def test_a_last_layer_gives_what_reading_everything_again_does(write, last):
    write("part.conf", "near = ${inner}, far = ${c}")
    text = """a = 1, b = ${a}"x", c = [${b}, { d = ${?block.inner} }], list = [y], list += ${a}, unset = ${?new}
        block { inner = ${a}, include "part.conf" }, copy = ${block} { more = ${?unset} }, alone = 7"""
    files = [write("a.conf", text)]
    statements = parse_overrides(last)
    whole, incremental = read_layers(files, [], statements).root, read_layers(files, []).followed_by(statements).root
    assert incremental == whole and list(incremental.entries) == list(whole.entries)
