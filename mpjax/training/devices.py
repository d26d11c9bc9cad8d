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

T = TypeVar("T")

_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", re.IGNORECASE)
_SLURM_PORTS = range(61440, 65536)  # JAX picks one by the job's number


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
    if coordinator is not None and not _is_host_and_port(coordinator):
        raise InputError(f"--coordinator must be HOST:PORT, not {coordinator!r}")
    if num_processes is not None and not 0 <= (process_id or 0) < num_processes:
        raise InputError(f"--process-id must be at least 0 and below {num_processes}, not {process_id}")
    address = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    # By default JAX listens on every interface. A host's own name would not do: Debian maps it to loopback.
    listen_at = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or None
    if listen_at is None and _LOOPBACK.fullmatch(address or ""):
        listen_at = address
    if process_id == 0 or (process_id is None and os.environ.get("SLURM_PROCID") == "0"):
        _check_port(listen_at or f"0.0.0.0:{_port(address)}")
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


def _is_host_and_port(address: str) -> bool:
    match = re.fullmatch(r".+:(\d{1,5})", address)
    return match is not None and 0 < int(match[1]) < 2**16


def _alone_on_host() -> bool:
    if os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"] == "1"
    return re.fullmatch(r"1(\(x\d+\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")) is not None


def _sees_only_its_own_gpus() -> bool:
    """Return whether the task has GPUs of its own, numbered from 0, as under `srun --gpus-per-task`."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    share = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # of "2" or "a100:2"
    if not visible:
        return bool(share)
    return str(len(visible.split(","))) == (share or "1")


def _port(address: str | None) -> str:
    """Return the port on which JAX will listen, which it has no public way to tell."""
    if address:
        return address.rpartition(":")[2]
    if os.environ.get("JAX_COORDINATOR_PORT"):
        return os.environ["JAX_COORDINATOR_PORT"]
    return str(_SLURM_PORTS[int(os.environ.get("SLURM_JOB_ID", 0)) % len(_SLURM_PORTS)])


def _check_port(address: str) -> None:
    """Refuse an address on which JAX could not listen, as it would end in a segmentation fault."""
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
    text = jax.devices()[0].device_kind
    if jax.device_count() > 1:
        text = f"{jax.device_count()} x {text}"
    if jax.process_count() > 1:
        text += f" in {jax.process_count()} processes"
    return text


def is_leader() -> bool:
    return jax.process_index() == 0


def replicate(tree: T) -> T:
    """Put on every device values that all the processes share."""
    return _place(tree, _sharding())


def shard(tree: T) -> T:
    """Give each device its share of the first axis, of values that all the processes share."""
    return _place(tree, _sharding("batch"))


def _place(tree: T, sharding: NamedSharding) -> T:
    def place(value: Any) -> Array:
        if isinstance(value, Array) and value.sharding == sharding:
            return value
        array = np.asarray(value)
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

    return jax.tree.map(place, tree)


def shard_batch(batch: T) -> T:
    """Inside `jit`: give each device its share of the examples."""
    return jax.lax.with_sharding_constraint(batch, _sharding("batch"))


@functools.lru_cache(maxsize=32)
def compiled(function: Callable[..., T], *static: Hashable, sharded: bool = False) -> Callable[..., T]:
    """Jit a function with its first arguments fixed. Its results are replicated, or else sharded."""
    sharding = _sharding("batch") if sharded else _sharding()
    options = _cpu.compiler_options()
    return jax.jit(functools.partial(function, *static), out_shardings=sharding, compiler_options=options)


def jit_in_place(function: Callable[..., T], *, sharded: bool) -> Callable[..., T]:
    """Jit a function whose first result overwrites its first argument. Its second is replicated."""
    shardings = _sharding("batch") if sharded else _sharding(), _sharding()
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


def in_any_process(condition: bool) -> bool:
    if jax.process_count() == 1:
        return condition
    return bool(multihost_utils.process_allgather(np.array(condition)).any())


def require_same(what: str, digest: str) -> None:
    """Refuse processes whose digests differ. They would train on a mixture, or wait for ever."""
    if jax.process_count() > 1:
        digests = multihost_utils.process_allgather(np.frombuffer(digest.encode(), np.uint8))
        if (digests != digests[0]).any():
            raise InputError(f"{what} differ between the processes")
