import pytest

from mpjax.training import Config, train
from tests import tiny
from tests.training import small


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    data = tiny.write_data(tmp_path_factory.mktemp("data") / "tiny.npz")
    # From a random head, so few steps leave it no better than chance, and then no temperature can be fitted.
    return small.SETTINGS | tiny.RANDOM | {"data": data, "head_gain": 0}


@pytest.fixture(scope="session")
def unbroken(settings, tmp_path_factory):
    return train(Config(**settings), tmp_path_factory.mktemp("unbroken"), verbose=False)
