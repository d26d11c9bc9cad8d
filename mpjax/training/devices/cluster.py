"""Join the other processes of a cluster, by way of `jax.distributed`."""

import os
import re
import socket

import jax

from mpjax.errors import InputError

_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", re.IGNORECASE)
_SLURM_PORTS = range(61440, 65536)  # JAX picks one by the job's number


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
