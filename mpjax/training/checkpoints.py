"""Orbax checkpoints. Each is a flat dictionary of host arrays, so it opens on any number of devices."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx

from mpjax.errors import InputError
from mpjax.training.step import State

Arrays = dict[str, np.ndarray]


def to_arrays(state: State) -> Arrays:
    optimizer = {
        f"optimizer.{index}": leaf for index, leaf in enumerate(jax.tree.leaves(state.optimizer_state))
    }
    return {"step": state.step, **_named(state.params), **_named(state.rest), **optimizer}


def to_state(arrays: Arrays, like: State) -> State:
    leaves, tree = jax.tree.flatten(like.optimizer_state)
    optimizer_state = jax.tree.unflatten(tree, [arrays[f"optimizer.{index}"] for index in range(len(leaves))])
    params, rest = to_variables(arrays, like.params), to_variables(arrays, like.rest)
    return State(params, rest, optimizer_state, arrays["step"], like.tally)


def to_variables(arrays: Arrays, like: nnx.State) -> nnx.State:
    return nnx.map_state(lambda path, variable: jax.tree.map(lambda _: arrays[_name(path)], variable), like)


def _named(variables: nnx.State) -> Arrays:
    return {_name(path): jax.tree.leaves(variable)[0] for path, variable in nnx.to_flat_state(variables)}


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, ("model", *path)))


def check_path(folder: Path) -> None:
    """Orbax reads a backslash as a separator, and takes only Unicode."""
    if found := re.search(r"[\\\ud800-\udfff]", str(folder.resolve()).replace(os.sep, "/")):
        raise InputError(
            f"{str(folder.resolve())!r}: a run's path cannot hold {found[0]!r}; choose another --out"
        )


class Checkpoints:
    """The latest epoch's checkpoint, in `folder/<epoch>`. Orbax gives it that name only once it is whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        # The state is replicated, so one process reads or writes it without the others.
        me = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
        # Under a path that holds a "[", Orbax's compact layout is written incomplete, with no error.
        compact = "[" not in str(self._folder)
        handler = ocp.PyTreeCheckpointHandler(use_ocdbt=compact, multiprocessing_options=alone)
        self._checkpointer = ocp.AsyncCheckpointer(handler, multiprocessing_options=alone)

    def latest_epoch(self) -> int:
        return max((int(path.name) for path in self._folder.glob("*") if path.name.isdecimal()), default=0)

    def read(self) -> Arrays | None:
        if not (epoch := self.latest_epoch()):
            return None
        path = self._folder / str(epoch)
        try:
            return self._checkpointer.restore(path)
        except Exception as error:  # Orbax and TensorStore raise many kinds
            if self.latest_epoch() > epoch:  # a run that is still training has replaced it
                return self.read()
            raise InputError(
                f"{path}: the checkpoint is damaged ({type(error).__name__}); delete it to train afresh"
            ) from error

    def write(self, epoch: int, arrays: Arrays) -> None:
        """Start a save, which goes on beside the next epoch."""
        self.settle()
        with self._saving():
            self._checkpointer.save(self._folder / str(epoch), arrays)

    def settle(self) -> None:
        """Finish any save. Then remove older checkpoints, and those that a kill left half written."""
        with self._saving():
            self._checkpointer.wait_until_finished()
        latest = str(self.latest_epoch())
        for path in self._folder.glob("[0-9]*"):
            if path.name != latest and path.is_dir():
                shutil.rmtree(path)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:  # how TensorStore reports a full disk
            raise OSError(
                f"{self._folder}: cannot save a checkpoint; once that is mended, the same command resumes "
                f"after epoch {self.latest_epoch()}: {str(error).partition(' [')[0]}"
            ) from error
