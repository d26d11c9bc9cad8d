"""A fixture for test modules whose time is all compilation. Import it to turn it on."""

import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def compile_quickly():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
