"""A model, taken apart once for all the runs that start from its weights."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax import Array

from mpjax.errors import InputError
from mpjax.nn import with_hidden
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

    def feature_size(self, batch: jax.ShapeDtypeStruct) -> int:
        """The size of one example's last hidden output."""
        _, hidden = jax.eval_shape(lambda x: with_hidden(state.merge(self.graph, self.variables), x), batch)
        if not hidden:
            raise InputError(
                "the objective asks for features, but the model marks no hidden output; "
                "pass one through mpjax.nn.Hidden()"
            )
        return math.prod(hidden[-1].shape[1:])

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
