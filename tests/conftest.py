import compileall
import gc
import importlib.metadata
import os
import signal
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from nlpmt.config.hocon import statements
from tests import support
from tests.forked_workers import ForkedWorker

# Inherited by the processes that tests start. Tiny models gain nothing from threads.
os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(support.ROOT / "tests/startup"), os.getenv("PYTHONPATH")]))
torch.set_num_threads(1)
# nlpmt leaves an ignored signal ignored, and these two are if the tests run in the background, or under nohup.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
# Every run asks these two, which are slow and always answer alike.
importlib.metadata.version = cache(importlib.metadata.version)
statements.ConfigFactory = SimpleNamespace(parse_string=lru_cache(256)(statements.ConfigFactory.parse_string))
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()  # the garbage collector need not search the imported libraries again
    # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package anew.
    compileall.compile_dir(support.ROOT / "nlpmt", quiet=2)


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of ids: nobody can read them, and those of an archive hold the time."""
    return argname if isinstance(val, bytes) else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A function from an architecture's name to a folder with a tiny random model of it."""
    return cache(lambda architecture="bert": support.build_model(tmp_path_factory.mktemp(architecture), architecture))


@pytest.fixture
def lab(tmp_path, tiny_model):
    return support.Lab(tmp_path, tiny_model())


@pytest.fixture
def forked_workers(monkeypatch):
    """Makes `ddp` start quickly. Variables put in the dict that it gives are set in the workers alone."""
    variables = {}
    monkeypatch.setattr(
        "torch.distributed.elastic.multiprocessing.subprocess_handler.SubprocessHandler._popen",
        lambda _, args, env: ForkedWorker(args, env | variables),
    )
    return variables


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("NLPMT_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("NLPMT_TEST_DATA does not name the benchmark data")
    return Path(folder).resolve()
