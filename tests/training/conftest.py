import pytest

from mpjax.training import Config, train
from tests import tiny


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    return (
        tiny.SETTINGS | tiny.RANDOM | {"data": tiny.write_data(tmp_path_factory.mktemp("data") / "tiny.npz")}
    )


@pytest.fixture(scope="session")
def unbroken(settings, tmp_path_factory):
    return train(Config(**settings), tmp_path_factory.mktemp("unbroken"), verbose=False)
