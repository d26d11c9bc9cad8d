"""The tests' time is nearly all compilation, so XLA optimises only in modules marked `optimized`."""

import gc
import os

import jax
import pytest
from jax._src import compiler

# These compile three times as fast as their successors. Only a private hook reaches eager operations too.
OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

# Tracing makes objects by the million, and would record pytest's deep stack beside each operation.
gc.set_threshold(200_000, 50, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)

# Workers and their subprocesses share one GPU, and each would take three quarters of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Tests repeat runs, and by default a GPU adds up in any order.
os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=true " + os.environ.get("XLA_FLAGS", "")


@pytest.fixture(scope="module", autouse=True)
def compile_quickly(request):
    if jax.default_backend() != "cpu":
        jax.config.update("jax_default_matmul_precision", "highest")  # the tolerances are float32's
        jax.config.update("jax_enable_compilation_cache", False)  # it lies in the user's home
    if jax.default_backend() != "cpu" or request.node.get_closest_marker("optimized"):
        jax.clear_caches()
        yield
        return
    usual = compiler.get_compile_options

    def quick(*arguments, env_options_overrides=None, **keywords):
        overrides = OLDER_EMITTERS | dict(env_options_overrides or {})
        return usual(*arguments, env_options_overrides=overrides, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        if OLDER_EMITTERS:
            patch.setattr(compiler, "get_compile_options", quick)
        jax.config.update("jax_disable_most_optimizations", True)
        yield
        jax.config.update("jax_disable_most_optimizations", False)
