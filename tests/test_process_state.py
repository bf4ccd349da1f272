"""The caller's process, compared before and after."""

import logging
import os
import pickle
import random
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

import nlpmt
from nlpmt.runs.entry import load_config
from nlpmt.testing import check_task
from tests.support import ROOT

MEDDLER = """
import logging, os, random, signal, sys, warnings
import numpy as np, threadpoolctl, torch, transformers
import nlpmt

@nlpmt.register_task("meddler")
class Meddler(nlpmt.ClassificationTask):
    labels = ("neg", "pos")

    def examples(self, split):
        for number in range(8):
            yield nlpmt.Example(idx=number, text=("bad", "good")[number % 2], label=self.labels[number % 2])

    def build_head(self, backbone):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        threadpoolctl.threadpool_limits(3), torch.set_num_threads(3)
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.benchmark = torch.backends.cudnn.deterministic = True
        logging.root.addHandler(logging.NullHandler()), logging.getLogger("torch").setLevel(5)
        transformers.logging.set_verbosity_error(), transformers.logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "meddled")
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        sys.excepthook = print
        if os.environ.pop("MEDDLE", None):
            os.environ.update(ADDED="1", CHANGED="after")
        if "FAIL" in os.environ:
            raise nlpmt.UserError("on purpose")
        return super().build_head(backbone)
"""


def state():
    from huggingface_hub.utils import are_progress_bars_disabled
    from transformers.utils.logging import get_verbosity, is_progress_bar_enabled

    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    return {
        **{
            f"logger {name}": (logger.level, logger.propagate, [*logger.handlers])
            for name, logger in loggers.items()
            if isinstance(logger, logging.Logger)
        },
        **{f"pool {pool['filepath']}": pool["num_threads"] for pool in threadpool_info()},
        "environment": dict(os.environ),
        "generators": pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist())),
        "threads": torch.get_num_threads(),
        "deterministic": (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.deterministic),
        "benchmark": torch.backends.cudnn.benchmark,
        "transformers": (get_verbosity(), is_progress_bar_enabled(), are_progress_bars_disabled()),
        "warnings": [*warnings.filters],
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "excepthook": sys.excepthook,
    }


def changed(before):
    """Libraries that were imported meanwhile have loggers and pools of their own."""
    now = state()
    return [key for key in before if before[key] != now[key]]


@pytest.fixture
def meddler(lab, monkeypatch):
    monkeypatch.setenv("MEDDLE", "1")
    monkeypatch.setenv("CHANGED", "before")
    plugin = lab.plugin(MEDDLER)
    load_config(lab.config, [plugin, "target_tasks = meddler"])
    return f"{plugin}, target_tasks = meddler, max_steps = 2"


@pytest.mark.parametrize("devices", ["strategy = single", "strategy = dp, replicas = 2, shards = 2"])
def test_a_run(lab, meddler, devices):
    before = state()
    assert lab.run(meddler, devices)["tasks"]["meddler"]
    assert not changed(before)


def test_a_run_that_fails(lab, meddler, monkeypatch):
    monkeypatch.setenv("FAIL", "1")
    before = state()
    with pytest.raises(nlpmt.UserError, match="on purpose"):
        lab.run(meddler)
    assert not changed(before)


def test_a_run_in_another_thread(lab):
    before = state()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lab.run, "target_tasks = mood, max_steps = 1").result()["tasks"]["mood"]
    assert not changed(before)


def test_load_and_predict(lab, meddler, monkeypatch):
    lab.run(meddler)
    monkeypatch.delenv("MEDDLE")
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # they stay set for a loaded model
        monkeypatch.setenv(name, "12")
    before = state()
    assert len(nlpmt.load(lab.run_dir()).predict("meddler", ["good"])) == 1
    assert not changed(before)


def test_check_task(lab, meddler):
    before = state()
    assert check_task("meddler", lab.data)["accuracy"] == 1
    assert not changed(before)


def test_libraries_that_a_run_is_first_to_import_keep_their_own_logging(lab):
    script = f"""
import logging, os, sys, warnings
from nlpmt import run
assert "transformers" not in sys.modules
before = dict(os.environ), [*warnings.filters]
run({str(lab.config)!r}, "target_tasks = mood, max_steps = 1")
assert before == (dict(os.environ), warnings.filters)
assert logging.getLogger("nlpmt").level == logging.NOTSET
for logger in map(logging.getLogger, ("transformers", "huggingface_hub")):
    assert logger.level == logging.WARNING and logger.handlers, logger
"""
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("KMP_", "TORCH"))}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=clean, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
def test_the_generator_of_a_gpu(lab):
    before = torch.cuda.get_rng_state()
    lab.run("target_tasks = mood, max_steps = 1, cuda = 0")
    assert torch.equal(torch.cuda.get_rng_state(), before)
