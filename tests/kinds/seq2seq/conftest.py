from functools import cache

import pytest

from tests.kinds.seq2seq import models


@pytest.fixture(scope="session")
def generator(tmp_path_factory):
    """A function from a name in `models.CONFIGS` to a folder with that model."""
    return cache(lambda name="t5": models.build(tmp_path_factory.mktemp(name), name))


@pytest.fixture
def lab(tmp_path, generator):
    return models.lab_in(tmp_path, generator())
