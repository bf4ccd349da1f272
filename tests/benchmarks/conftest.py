import pytest

from nlpmt.catalogue import task_classes
from tests.benchmarks.samples import write_samples


@pytest.fixture(scope="session")
def sample_dir(tmp_path_factory):
    """The sample files, which no test may change."""
    folder = tmp_path_factory.mktemp("samples")
    write_samples(folder)
    return folder


@pytest.fixture
def task(sample_dir):
    """A function from a registered name to a fresh task: over the samples, or over another folder."""
    return lambda name, folder=sample_dir, options=None: task_classes({})[name](options, folder)
