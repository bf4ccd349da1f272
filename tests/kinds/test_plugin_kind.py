"""A kind from a plugin gets all that a built-in one gets, and no other part of the package knows a kind."""

import ast
import importlib
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as sk

import nlpmt
from nlpmt import UserError
from nlpmt.config import keys, stored_value
from nlpmt.config.reference import reference
from nlpmt.inference.export import export
from nlpmt.registry import load_plugins
from nlpmt.report.study import Study
from nlpmt.runs.entry import load_config
from nlpmt.testing import check_task
from tests import support

FOLDER = support.ROOT / "config/plugins"
CONFIG, SOURCE = FOLDER / "ordinal.conf", (FOLDER / "ordinal.py").read_text(encoding="utf-8")
KIND = """
from __future__ import annotations
from dataclasses import dataclass
import nlpmt

{decorator}
class Keys(nlpmt.{base}):
    {key} = nlpmt.run_key(None, "A key.")
    {more}

@nlpmt.register_kind({name!r})
class Kind(nlpmt.RegressionTask):
    declared_with = Keys
"""


@pytest.fixture(autouse=True)
def plugins_forgotten():
    yield
    load_plugins([])


@pytest.fixture
def run(tiny_model, tmp_path):
    settings = f'input_module = "{tiny_model()}", project_dir = "{tmp_path}", max_epochs = 2, cuda = -1, lr = 3e-3'
    return lambda name, *more: nlpmt.run(CONFIG, [settings, f"run_name = {name}", *more])


def lines_of(tmp_path, name):
    return support.read_lines(tmp_path / f"ordinal/{name}/predictions/graded_val.jsonl")


@pytest.mark.usefixtures("forked_workers")
def test_it_scores_as_scikit_learn_does_on_any_devices_and_predicts(run, tmp_path):
    scores = run("one", recipe := "shards = 2, max_epochs = 8, select = last")["tasks"]["graded"]["val"]["metrics"]
    run("two", recipe, "strategy = ddp, replicas = 2")
    lines = lines_of(tmp_path, "one")
    assert lines == lines_of(tmp_path, "two")
    sides = [[line[side] for line in lines] for side in ("label", "prediction")]
    assert len(set(sides[1])) > 1
    assert scores["distance"] == pytest.approx(sk.mean_absolute_error(*sides))
    assert scores["kappa"] == pytest.approx(sk.cohen_kappa_score(*sides, labels=range(6), weights="quadratic"))

    trained, first = nlpmt.load(tmp_path / "ordinal/one"), lines[0]
    table = support.write_tsv(tmp_path / "new.tsv", ("text_b", "text"), [(first["text_b"], first["text"])])
    for inputs in (table, [(first["text"], first["text_b"])], {"a": first["text"], "b": first["text_b"]}):
        [found] = trained.predict("graded", inputs)
        assert found["above"] == pytest.approx(first["above"], abs=1e-5)
    with pytest.raises(UserError, match="transformers has no model for ordinal tasks"):
        export(tmp_path / "ordinal/one", "graded", tmp_path / "out")


def test_its_key_defines_the_run_and_the_head(run, tmp_path):
    run("one")
    assert stored_value({"graded.kind": "ordinal"}, "graded.grades") == 6
    with pytest.raises(UserError, match=r"graded\.grades: was 6, now 7"):
        run("one", "tasks.graded.grades = 7")
    scoring = f'do_target_task_training = 0, load_eval_checkpoint = "{tmp_path}/ordinal/one"'
    with pytest.raises(UserError, match="was trained with grades = 6, and the task now has 7"):
        run("other", "tasks.graded.grades = 7", scoring)
    with pytest.raises(UserError, match=r"train\.tsv:2: the grade 4\.8 is not between 0 and 2"):
        run("third", "tasks.graded.grades = 3")


def test_its_report_has_intervals_without_the_plugin_or_torch(run, tmp_path):
    plugin = shutil.copy(FOLDER / "ordinal.py", tmp_path)
    for seed in (1, 2):
        for rate in ("1e-2", "1e-5"):
            run(f"r{rate}-{seed}", f'plugins = ["{plugin}"], random_seed = {seed}, head_lr = {rate}, lr = {rate}')
    (tmp_path / "ordinal.py").unlink()
    folder = tmp_path / "ordinal"
    command = f"sys.modules['torch'] = None; sys.exit(main(['report', {str(folder)!r}, '--baseline', 'r1e-5-1']))"
    subprocess.run([sys.executable, "-c", f"import sys; from nlpmt.cli import main; {command}"], check=True)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "Largest errors" in page and "Confusion" in page

    for metric, higher_is_better in (("distance", False), ("kappa", True)):
        study = Study(folder, "r1e-5-1", metrics={"graded": metric})
        [comparison] = study.comparisons.values()
        assert all(note.startswith("Wide for want of seeds") for note in study.notes())  # there are only two
        assert study.measures["graded"].higher_is_better == higher_is_better
        assert comparison.interval.low < comparison.gain < comparison.interval.high
    pairs = [(line["label"], line["prediction"]) for seed in (1, 2) for line in lines_of(tmp_path, f"r1e-2-{seed}")]
    assert study.evidence[comparison.group].confusion.counts == sk.confusion_matrix(*np.transpose(pairs)).tolist()


def test_it_passes_check_task():
    assert check_task("graded", config_files=CONFIG)["distance"] == 0
    with pytest.raises(UserError, match=r"no task 'grade'\. Did you mean 'graded'"):
        check_task("grade", config_files=CONFIG)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('abs(line["prediction"] - line["label"])', 'line["absent"]', "report_section cannot read its predictions"),
        (
            '.tolist(), "predicted": out["grade"].tolist()',
            '.tolist() * 2, "predicted": out["grade"].tolist() * 2',
            "16 rows",
        ),
    ],
)
def test_a_fault_in_its_report_fails_check_task_and_costs_a_run_no_results(old, new, message, lab, run, tmp_path):
    plugin = lab.plugin(SOURCE.replace(old, new))
    with pytest.raises(AssertionError, match=message):
        check_task("graded", config_files=CONFIG, overrides=plugin)
    assert run("one", plugin)["tasks"]["graded"]["val"]["n"] == 24
    assert "so a report will" in (tmp_path / "ordinal/one/log.log").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('return np.abs(np.subtract(tally["gold"], tally["predicted"]))', "return 0.5", "one row for each example"),
        ("from_sums(moments,", "from_sums(lambda tally: np.transpose(moments(tally)),", r"not the shape \(5, "),
        ("nlpmt.Metric.mean(lambda tally: distances(tally) <= 1)", "len", "must give an nlpmt.Metric for 'within_one'"),
        ("    metrics = (", '    metrics = "mae"  # ', r"metrics must be a tuple of names, such as \('mae',\)"),
        ("def tally(", "def tallies(", "reports no metric 'distance': define its tally"),
        ("high=math.inf", "high=1e-3", r"outside its range: low=0\.0, high=0\.001"),
    ],
)
def test_a_faulty_metric_stops_the_run_and_says_why(old, new, message, lab, run):
    with pytest.raises((UserError, nlpmt.RunError), match=message):
        run("one", lab.plugin(SOURCE.replace(old, new)))


def test_predictions_may_hold_numpy_numbers(lab, run, tmp_path):
    plugin = lab.plugin(SOURCE.replace('"above": chances}', '"above": np.float32(chances[0])}'))
    run("one", plugin)
    assert all(0 < line["above"] < 1 for line in lines_of(tmp_path, "one"))
    assert check_task("graded", config_files=CONFIG, overrides=plugin)["distance"] == 0


def test_a_plugin_may_be_both_imported_and_named(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.delitem(sys.modules, "ordinal", raising=False)
    load_config(CONFIG)
    module = importlib.import_module("ordinal")
    with pytest.raises(UserError, match="Declare a task of it in config_files"):
        check_task(module.OrdinalTask)
    assert load_config(CONFIG).declarations["graded"].grades == 6
    del sys.modules["ordinal"]


PARSER = """
from dataclasses import dataclass
import nlpmt

@dataclass(frozen=True)
class Keys(nlpmt.ClassificationTask.declared_with):
    source: str | int | None = nlpmt.run_key(None, "A column.")
    sited: bool = nlpmt.run_key(True, "Reads it.")
    usual_columns = {**nlpmt.Declaration.usual_columns, "source": ()}

    def read_text(self, record):
        return "good : " + super().read_text(record)

    def complete(self, example, record):
        super().complete(example, record)
        example.meta = {"source": record.text(self.column(record, "source"))} if self.sited else {}

@nlpmt.register_kind("prompted")
class Prompted(nlpmt.ClassificationTask):
    declared_with = Keys
"""


def test_every_form_of_input_passes_its_parser(lab, run, tmp_path):
    rows = [(text, mood, "web") for text, mood in support.sentences(8, "parser")]
    table = support.write_tsv(tmp_path / "rows.tsv", ("body", "label", "site"), rows)
    declared = f'tasks.t {{ kind = prompted, train = "{table}", val = "{table}", text = body }}'
    common = [lab.plugin(PARSER), "tasks.graded = null, target_tasks = t", declared]
    with pytest.raises(UserError, match=r"rows\.tsv:2: no column gives source"):
        run("none", *common)
    run("plain", *common, "tasks.t.sited = 0")
    assert nlpmt.load(tmp_path / "ordinal/plain").predict("t", "a film")[0]["text"] == "good : a film"

    run("sited", *common, "tasks.t.source = site")
    trained = nlpmt.load(tmp_path / "ordinal/sited")
    [line] = trained.predict("t", {"text": "a film", "site": "shop", "meta": {"kept": 1}})
    assert line["meta"] == {"kept": 1, "source": "shop"}
    with pytest.raises(UserError, match=r"inputs\[0\]: .* A dict needs the keys .*'site'"):
        trained.predict("t", "a film")
    with pytest.raises(UserError, match=r"new\.tsv:2: no column gives source"):
        trained.predict("t", support.write_tsv(tmp_path / "new.tsv", ("text",), [("a film",)]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("tasks.graded.grades = 1", r"line 1: tasks\.graded\.grades must be a whole number \(at least 2\), not '1'"),
        ("tasks.graded.grade = 3", "unknown key 'grade' in the declaration of graded. Did you mean 'grades'"),
        ("graded.grades = 3", r"belongs in a declaration\. Write tasks\.graded\.grades"),
        ("tasks.graded.labels = [a, b]", "labels does not apply to ordinal"),
        ("tasks.graded.kind = regression", "grades does not apply to regression, only to ordinal"),
        ("tasks.graded.kind = ordnal", "Did you mean 'ordinal'"),
        ("plugins = []", r"ordinal\.conf, line \d+: tasks\.graded\.kind must be one of .*not 'ordinal'.* set plugins"),
    ],
)
def test_its_keys_are_checked_like_all_others(overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(CONFIG, overrides)


def test_its_keys_are_in_the_reference_and_the_notes():
    notes = load_config(CONFIG, "classifier = mlp, dropout = 0.2").notes
    assert notes == ("classifier has no effect: the head of graded does not use that.",)
    assert "| `grades` | 6 | a whole number (at least 2) | How many grades there are" in reference()


def test_a_task_in_code_has_the_defaults_of_its_keys():
    load_plugins([str(FOLDER / "ordinal.py")])
    assert keys.KINDS["ordinal"]().grades == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decorator": ""}, r"Keys needs @dataclass\(frozen=True\)"),
        ({"key": "lr: float | None"}, "the name 'lr' already has a meaning"),
        ({"key": "options: str | None"}, "the name 'options' already has a meaning"),
        ({"key": "table: dict | None"}, "a config cannot give table"),
        ({"base": "Declaration"}, r"must be a subclass of RegressionTask\.declared_with"),
        ({"more": "cap: float = 5.0"}, r"make cap a key with nlpmt\.run_key"),
        ({"more": "shared_keys = ('label', 'decimals')"}, "'decimals' must be a key"),
        ({"more": "usual_columns = {'txt': ('text',)}"}, "'txt' must be a key"),
        ({"more": "usual_columns = {'text': 'body'}"}, "'text' must be .* with a tuple of column names"),
        ({"name": "tagging"}, "The kind name 'tagging' is registered twice"),
    ],
)
def test_a_faulty_kind_is_refused_when_it_registers(changes, message, lab):
    sound = {"decorator": "@dataclass(frozen=True)", "key": "steps: tuple[float, ...] | None", "name": "stepped"}
    sound |= {"base": "RegressionTask.declared_with", "more": ""}
    declared = "tasks.t { kind = stepped, train = a.csv, steps = [1, 2.5] }, target_tasks = t"
    assert load_config([], [lab.plugin(KIND.format(**sound)), declared]).declarations["t"].steps == (1, 2.5)
    with pytest.raises(UserError, match=message):
        load_config([], [lab.plugin(KIND.format(**sound | changes)), declared])


def test_no_code_outside_the_kinds_names_one():
    """import-linter keeps their classes in. Prose may use a word such as "regression"."""
    package, names = support.ROOT / "nlpmt", [*keys.KINDS, "candidate_ranking"]
    a_kind = "|".join(names)
    pattern = re.compile(rf"^({a_kind})$|kind = ({a_kind})|\b({'|'.join(name for name in names if '_' in name)})\b")
    found = []
    for path in [*package.rglob("*.py"), *package.rglob("*.html")]:
        text = path.read_text(encoding="utf-8")
        assert "ordinal" not in text.lower()
        if path.relative_to(package).parts[0] not in ("kinds", "benchmarks"):
            nodes = ast.walk(ast.parse(text)) if path.suffix == ".py" else ()
            strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
            found += [(path.name, s) for s in strings or re.findall(r"[\"'](\w+)[\"']", text) if pattern.search(s)]
    assert len(names) > 8 and found == []
