import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.docs.pages import read
from tests.support import ROOT

NOTEBOOK = ROOT / "examples" / "data_frame.ipynb"
MODEL = "google/bert_uncased_L-2_H-128_A-2"
# Goes before the notebook's own cells. The kernel's interrupt is a SIGINT, which here arrives in the third step.
INTERRUPT = """
import os, signal
from nlpmt import console
from nlpmt.training.trainer import Trainer

console.NOTEBOOK_PROGRESS_SECONDS = 0
step, taken = Trainer._step, []

def interrupted(*arguments):
    taken.append(1)
    if len(taken) == 3:
        os.kill(os.getpid(), signal.SIGINT)
    return step(*arguments)

Trainer._step = interrupted
"""


@pytest.fixture(scope="module")
def executed(tmp_path_factory, tiny_model):
    """The folder, and the code cells, of which the one that trains is interrupted and run again."""
    folder = tmp_path_factory.mktemp("notebook")
    (folder / MODEL).parent.mkdir()
    (folder / MODEL).symlink_to(tiny_model())  # a local folder outranks the hub
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    data, train, *rest = (cell for cell in notebook.cells if cell.cell_type == "code")
    stopped = nbformat.v4.new_code_cell(train.source, metadata={"tags": ["raises-exception"]})
    notebook.cells = [nbformat.v4.new_code_cell(INTERRUPT), data, stopped, train, *rest]
    with pytest.MonkeyPatch.context() as patch:
        for name in ("JIANT_PROJECT_PREFIX", "MPLBACKEND"):
            patch.delenv(name, raising=False)
        patch.setenv("IPYTHONDIR", str(folder / "ipython"))
        NotebookClient(notebook, resources={"metadata": {"path": folder}}, coalesce_streams=False).execute()
    return folder, notebook.cells[2:]


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.output_type == "stream")


def as_shown(text):
    """A carriage return goes back to the start of its line."""
    for line in text.split("\n")[:-1]:
        shown = ""
        for part in re.sub(r"\x1b\[\d+m", "", line).split("\r"):
            shown = part + shown[len(part) :]
        yield shown.rstrip()


def test_the_notebook_goes_from_a_frame_to_a_score_a_plot_and_predictions(executed):
    folder, (stopped, train, score, plot, predict) = executed
    assert re.fullmatch(r"Accuracy [01]\.\d{3} on 29 messages\n", printed(score))
    assert "image/png" in plot.outputs[-1].data
    assert len(re.findall(r" (billing|delivery|login) +0\.\d+", predict.outputs[-1].data["text/plain"])) == 3

    # An interrupt saves, and says so without a traceback.
    assert stopped.outputs[-1].traceback == ["Interrupted: Stopped by SIGINT. Repeat the command to resume."]
    assert "Resuming target-teams at step 3." in printed(train)

    # The cell shows one stream with the lines of the log, tables too, and nothing is left of the bar.
    assert {(output.output_type, output.name) for output in train.outputs} == {("stream", "stdout")}
    assert re.search(r"\rtarget-teams █+░+ \d+/90, .* left", printed(train))
    [log] = Path(folder).glob("runs/support/*/log.log")
    logged = iter(read(log).splitlines())
    assert all(line in logged for line in as_shown(printed(train)))
    assert re.search(r"(?m)^teams +val +29 +loss|^teams +val +29 +accuracy", printed(train))
