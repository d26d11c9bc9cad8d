"""A model, taken apart once for all the runs that start from its weights."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax import Array

from mpjax.training import _cpu, devices, state, step
from mpjax.training.state import Variables


class Network:
    """`graph` is the model's in training mode, and `variables` are its first ones, on the devices."""

    def __init__(self, model: nnx.Module) -> None:
        with state.training(model):
            self.graph, variables = state.split(model)
        self.model, self.variables = model, devices.replicate(variables)
        at_rest = state.split(model)[0]
        self._score = devices.compiled(_score_batch, at_rest)
        self.activation_sizes = devices.compiled(step.activation_sizes, at_rest)

    def class_scores(
        self, variables: Variables, prepare: Callable, readout: Callable, inputs: np.ndarray, batch_size: int
    ) -> np.ndarray:
        """The scores of any number of inputs. Two batches are on the devices at a time."""
        size = min(batch_size, 2 * _cpu.piece_size(self.model, (batch_size, *inputs.shape[1:])))
        functions = devices.replicate((prepare, readout))
        parts: list[Any] = []
        for start in range(0, len(inputs), size):
            # The last batch is filled up, so that there is one shape to compile.
            batch = inputs[np.minimum(np.arange(start, start + size), len(inputs) - 1)]
            parts.append(self._score(variables, *functions, devices.replicate(batch)))
            jax.block_until_ready(parts[-2:-1])
        return np.concatenate(parts)[: len(inputs)]


def _score_batch(
    graph: nnx.GraphDef, variables: Variables, prepare: Callable, readout: Callable, inputs: Array
) -> Array:
    return step.class_scores(graph, variables, prepare, readout, devices.divided(inputs))
