import os
import signal
from functools import cache
from pathlib import Path

import pytest
import torch

from tests import support

# Inherited by the processes that tests start. Tiny models gain nothing from threads.
os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
torch.set_num_threads(1)
# nlpmt leaves an ignored signal ignored, and these two are if the tests run in the background, or under nohup.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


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


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("NLPMT_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("NLPMT_TEST_DATA does not name the benchmark data")
    return Path(folder).resolve()
