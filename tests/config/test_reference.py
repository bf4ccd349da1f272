import nlpmt.catalogue  # noqa: F401  (registers the built-in kinds)
from nlpmt.config.reference import reference
from tests.support import ROOT


def test_the_manual_is_current_and_its_example_works(load, write):
    page = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    assert page.endswith(reference()), "run: python -m nlpmt.config.reference docs/config.md"
    write("config/glue.conf", "tasks.wic.kind = classification")
    config = load(files=[write("a.conf", page.split("```hocon")[1].split("```")[0])])
    rates = {task: options.target_training.lr for task, options in config.task_options.items()}
    assert rates == {"copa": 1e-5, "rte": 1e-5, "wic": 3e-5}
