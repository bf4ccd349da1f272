import pytest

import nlpmt
from nlpmt.config import dump_config
from nlpmt.parallel import Machine
from nlpmt.sweep import driver, scheduler
from nlpmt.sweep.executor import Executor


class InProcess(Executor):
    """Runs each job at once, from the text of its settings as a real job does."""

    machine = Machine(cores=1)

    def __init__(self):
        self.started = []

    def has_room(self):
        return True

    def start(self, run):
        self.started.append(run)
        (settings := run.job_dir / "settings.conf").write_text(dump_config(run.config))
        run.log = run.job_dir / "job.log"
        try:
            nlpmt.run(settings)
        except (nlpmt.UserError, nlpmt.RunError) as error:
            run.log.write_text(f"Error: {error}\n")
        return True

    def ended(self, run):
        return True

    def stop(self):
        pass


@pytest.fixture
def sweep(lab, monkeypatch):
    """Sweeps the lab's config in this process, two steps a phase. `started` holds the runs that the last call began."""

    def call(*overrides, dry_run=False):
        call.started.clear()
        return driver.sweep([lab.config], overrides, dry_run)

    executor = InProcess()
    call.started = executor.started
    lab.config.write_text(lab.config.read_text() + "run_name = null, max_steps = 2, target_tasks = mood\n")
    monkeypatch.setattr(driver, "make_executor", lambda *_: executor)
    monkeypatch.setattr(scheduler, "POLL_SECONDS", 0.01)
    return call
