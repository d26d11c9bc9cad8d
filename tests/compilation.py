"""The tests' time is nearly all compilation, so `--unoptimized` has XLA hurry.

XLA reads its flags once in a process. So the tests of rounding, which are marked `optimized`, need a run of
their own; a plain `pytest` runs them all as a user's code is compiled.
"""

import gc
import os

import jax

# Tracing makes objects by the million, and would record pytest's deep stack beside each operation.
gc.set_threshold(200_000, 50, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)


def pytest_addoption(parser):
    parser.addoption("--unoptimized", action="store_true", help="compile quickly, to slower programs")


def pytest_configure(config):
    # Workers and their subprocesses share one GPU, and each would take three quarters of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    flags = ["--xla_gpu_deterministic_ops=true"]  # tests repeat runs, and a GPU adds up in any order
    flags.append("--xla_cpu_parallel_codegen_split_count=1")  # the other workers leave no core idle
    if config.getoption("unoptimized"):
        flags += ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
        if jax.__version_info__ < (0, 11):
            flags.append("--xla_cpu_use_fusion_emitters=false")  # their forerunners are three times as quick
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])


def pytest_ignore_collect(collection_path, config):
    """The run of the `optimized` tests need not import the others, and the trainer with them."""
    if config.option.markexpr == "optimized" and collection_path.suffix == ".py":
        return b"mark.optimized" not in collection_path.read_bytes() or None
    return None


def pytest_collection_finish():
    gc.freeze()  # what the imports made is never garbage, and every full collection would walk it


def pytest_collection(session):
    if jax.default_backend() != "cpu":
        jax.config.update("jax_default_matmul_precision", "highest")  # the tolerances are float32's
        jax.config.update("jax_enable_compilation_cache", False)  # it lies in the user's home
