"""Data parallelism: everything is replicated on every device, and only a batch's examples are divided."""

import contextlib
import functools
import os
import pickle
import re
import socket
import tempfile
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import numpy as np
import platformdirs
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mpjax.errors import InputError
from mpjax.training import _cpu
from mpjax.training.step import Gradient

T = TypeVar("T")

_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", re.IGNORECASE)


@functools.cache
def _sharding(*axes: str) -> NamedSharding:
    # `jax.make_mesh` would give explicit axes, under which a gather from a divided batch raises.
    return NamedSharding(Mesh(np.array(jax.devices()), "batch"), PartitionSpec(*axes))


def join(detect: bool, coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Join the other processes, if there are any. This must come before any use of a device."""
    given = [value is not None for value in (coordinator, num_processes, process_id)]
    if not detect and not any(given):
        return
    if not detect and not all(given):
        raise InputError("--coordinator, --num-processes and --process-id go together")
    if coordinator is not None and not (
        re.fullmatch(r".+:\d{1,5}", coordinator) and 0 < int(coordinator.rpartition(":")[2]) < 2**16
    ):
        raise InputError(f"--coordinator must be HOST:PORT, not {coordinator!r}")
    if num_processes is not None and not 0 <= (process_id or 0) < num_processes:
        raise InputError(f"--process-id must be at least 0 and below {num_processes}, not {process_id}")
    address = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    # By default JAX listens on every interface. A host's own name would not do: Debian maps it to loopback.
    listen_at = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or None
    if listen_at is None and _LOOPBACK.fullmatch(address or ""):
        listen_at = address
    if process_id == 0 or (process_id is None and os.environ.get("SLURM_PROCID") == "0"):
        _check_port(listen_at or f"0.0.0.0:{address.rpartition(':')[2] if address else _slurm_port()}")
    # That service swallows SIGTERM. Without it a pre-empted job ends at once, as a single process does.
    jax.config.update("jax_enable_preemption_service", False)
    # JAX gives a host's Nth task the Nth GPU that it sees, unless it has a list. An empty one hides none.
    gpus: list[int] | None = None
    if (_alone_on_host() or _sees_only_its_own_gpus()) and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        gpus = []
    try:
        jax.distributed.initialize(
            coordinator, num_processes, process_id, gpus, coordinator_bind_address=listen_at
        )
    except ValueError as error:
        raise InputError(
            f"found no cluster ({error}); give --coordinator, --num-processes, --process-id"
        ) from None


def _alone_on_host() -> bool:
    if os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"] == "1"
    return re.fullmatch(r"1(\(x\d+\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")) is not None


def _sees_only_its_own_gpus() -> bool:
    """As under `srun --gpus-per-task`, where every task's GPUs are numbered from 0."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    share = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # of "2" or "a100:2"
    if not visible:
        return bool(share)
    return str(len(visible.split(","))) == (share or "1")


def _slurm_port() -> int:
    """Where JAX will listen, which it has no public way to tell. The steps of one job all get this port."""
    return int(
        os.environ.get("JAX_COORDINATOR_PORT") or 61440 + int(os.environ.get("SLURM_JOB_ID", 0)) % 4096
    )


def _check_port(address: str) -> None:
    """JAX ends in a segmentation fault if it cannot listen."""
    host, _, port = address.rpartition(":")
    try:
        family, *_, where = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM))
        socket.create_server(where, family=family).close()
    except OSError as error:
        raise InputError(
            f"process 0 cannot listen on {address} ({str(error.strerror).partition(' (')[0]}); "
            "give --coordinator its host and a free port"
        ) from None


def keep_compilations() -> None:
    """Let an accelerator reuse the programs of earlier runs. A CPU's would be tied to the exact chip.

    Not in several processes: only the first writes the cache, and those that miss it would wait for that one.
    """
    alone = jax.process_count() == 1
    if alone and jax.default_backend() != "cpu" and not jax.config.values["jax_compilation_cache_dir"]:
        folder = platformdirs.user_cache_path("mpjax") / "compiled"
        with contextlib.suppress(OSError):  # a compute node's home may be read-only
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            jax.config.update("jax_compilation_cache_dir", str(folder))


def describe() -> str:
    kind, count, processes = jax.devices()[0].device_kind, jax.device_count(), jax.process_count()
    return (kind if count == 1 else f"{count} x {kind}") + (f" in {processes} processes" * (processes > 1))


def is_leader() -> bool:
    return jax.process_index() == 0


def replicate(tree: T) -> T:
    """Put on every device values that all the processes share."""
    return _placed(tree, _sharding())


def divide(tree: T) -> T:
    """Give each device its share of the first axis, of values that all the processes share."""
    return _placed(tree, _sharding("batch"))


def _placed(tree: T, sharding: NamedSharding) -> T:
    def place(value: Any) -> Array:
        if isinstance(value, Array) and value.sharding == sharding:
            return value
        array = np.asarray(value)
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

    return jax.tree.map(place, tree)


def divided(batch: T) -> T:
    """Inside `jit`: give each device its share of the examples."""
    return jax.lax.with_sharding_constraint(batch, _sharding("batch"))


def data_parallel(gradient: Gradient) -> Gradient:
    return lambda task, model, inputs, labels, *more: gradient(task, model, *divided((inputs, labels)), *more)


@functools.lru_cache(maxsize=32)
def compiled(function: Callable[..., T], *static: Hashable, divide: bool = False) -> Callable[..., T]:
    """Jit a function with its first arguments fixed. Its results are replicated, or else divided."""
    sharding = _sharding("batch") if divide else _sharding()
    options = _cpu.compiler_options()
    return jax.jit(functools.partial(function, *static), out_shardings=sharding, compiler_options=options)


def jit_in_place(function: Callable[..., T], *, divide: bool) -> Callable[..., T]:
    """Jit a function whose first result overwrites its first argument. Its second is replicated."""
    shardings = _sharding("batch") if divide else _sharding(), _sharding()
    return jax.jit(
        function, donate_argnums=0, out_shardings=shardings, compiler_options=_cpu.compiler_options()
    )


def from_leader(function: Callable[[], T]) -> T:
    """Call `function` in the first process alone. Its result, or its refusal, reaches all of them."""
    if jax.process_count() == 1:
        return function()
    try:
        outcome: Any = function() if is_leader() else None
    except (InputError, OSError) as error:
        outcome = error
    message = np.frombuffer(pickle.dumps(outcome), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(message.size))
    message = multihost_utils.broadcast_one_to_all(message if is_leader() else np.zeros(size, np.uint8))
    outcome = pickle.loads(np.asarray(message, np.uint8).tobytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def in_any(fact: bool) -> bool:
    """Whether it holds in any of the processes."""
    return fact if jax.process_count() == 1 else bool(multihost_utils.process_allgather(np.array(fact)).any())


def require_same(what: str, digest: str) -> None:
    """Processes that differ would train on a mixture, or wait for each other for ever."""
    if jax.process_count() > 1:
        digests = multihost_utils.process_allgather(np.frombuffer(digest.encode(), np.uint8))
        if (digests != digests[0]).any():
            raise InputError(f"{what} differ between the processes")
