"""Orbax checkpoints. Each is a flat dictionary of host arrays, so it opens on any number of devices."""

import contextlib
import importlib
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mpjax._runs.upgrade import arrays_folder
from mpjax.errors import InputError, is_out_of_memory

CHECKPOINT = "checkpoint"

Arrays = dict[str, Any]


class Checkpoint(NamedTuple):
    epoch: int
    arrays: Arrays
    damaged: list[int]  # later epochs that could not be read


def check_path(run: Path) -> None:
    """Refuse a path with a backslash, which Orbax reads as a separator, or one that is not Unicode."""
    path = str(run.resolve())
    found = re.search(r"[\\\ud800-\udfff]", path.replace(os.sep, "/"))
    if found:
        raise InputError(f"{path!r}: a run's path cannot hold {found[0]!r}; use another folder")


def epochs(run: Path) -> list[int]:
    """Return the saved epochs, latest first. Orbax gives a checkpoint its number only once it is whole."""
    names = [path.name for path in (run / CHECKPOINT).glob("*") if path.is_dir()]
    return sorted((int(name) for name in names if re.fullmatch(r"[1-9][0-9]*", name)), reverse=True)


def read(run: Path) -> Checkpoint | None:
    """Return the latest checkpoint that can be read; None if none was ever saved."""
    check_path(run)
    saved, cause = epochs(run), None
    if not saved:
        return None
    reader = _orbax().Checkpointer(_handler(run), multiprocessing_options=_single_process())
    for index, epoch in enumerate(saved):
        try:
            arrays = reader.restore(arrays_folder(run.resolve() / CHECKPOINT / str(epoch)))
            return Checkpoint(epoch, arrays, damaged=saved[:index])
        except Exception as error:  # Orbax and TensorStore raise many kinds
            if is_out_of_memory(error):
                raise
            cause = error
    if epochs(run) != saved:  # a run that is still training has replaced it
        return read(run)
    raise InputError(
        f"{run / CHECKPOINT / str(saved[0])}: the checkpoint is damaged ({type(cause).__name__}); "
        f"restore it from a copy, or delete {run} to train afresh"
    ) from cause


@contextlib.contextmanager
def saving(run: Path, resumed: int) -> Iterator[Callable[[int, Arrays], None]]:
    """Yield `save(epoch, arrays)`, which goes on beside the next epoch and leaves only the latest.

    Orbax runs in a thread of its own. Signals reach only the main one, so none can stop it halfway.
    """
    ocp = _orbax()
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        create=False,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        multiprocessing_options=_single_process(),
    )

    def start() -> Any:
        folder = run.resolve() / CHECKPOINT
        folder.mkdir(exist_ok=True)
        manager = ocp.CheckpointManager(folder, options=options, item_handlers=_handler(run))
        for epoch in set(manager.all_steps()) - {resumed}:  # damaged, or left over by a kill
            manager.delete(epoch)
        return manager

    def write(epoch: int, arrays: Arrays) -> None:
        try:
            manager.save(epoch, args=ocp.args.PyTreeSave(jax.tree.map(np.asarray, arrays)))
        except ValueError as error:  # how TensorStore reports a full disk
            cause = str(error).partition(" [")[0].rpartition(": ")[2]
            raise OSError(
                f"{run}: cannot save a checkpoint ({cause}); once that is mended, the same command resumes"
            ) from error

    pending: Future

    def save(epoch: int, arrays: Arrays) -> None:
        nonlocal pending
        pending.result()
        pending = worker.submit(write, epoch, arrays)

    with ThreadPoolExecutor(1) as worker:
        pending = worker.submit(start)
        manager = pending.result()
        try:
            yield save
        finally:
            worker.submit(manager.close)
        pending.result()


def _orbax() -> Any:
    return importlib.import_module("orbax.checkpoint")  # it is slow to import, and reports need none


def _single_process() -> Any:
    """Let one process read or write without the others, which it can as the state is replicated."""
    index = jax.process_index()
    return _orbax().options.MultiprocessingOptions(primary_host=index, active_processes={index})


def _handler(run: Path) -> Any:
    # Under a path that holds a "[", Orbax's compact layout is written incomplete, with no error.
    return _orbax().PyTreeCheckpointHandler(
        use_ocdbt="[" not in str(run.resolve()), multiprocessing_options=_single_process()
    )
