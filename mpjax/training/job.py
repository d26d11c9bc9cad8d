"""One run, ready to start: its network, its task and its examples."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mpjax.errors import InputError
from mpjax.nn import with_hidden
from mpjax.training import state, step
from mpjax.training.devices import cpu, sharding
from mpjax.training.inputs import scale_pixels
from mpjax.training.state import State, Variables, at_least_float32


class Network:
    """A model, taken apart once for all the runs that start from its weights.

    `graph` is that of training mode, and `variables` are the initial ones, on the devices.
    """

    def __init__(self, model: nnx.Module) -> None:
        with state.training_mode(model):
            self.graph, variables = state.split(model)
        self.model, self.variables = model, sharding.replicate(variables)
        evaluation_graph, _ = state.split(model)
        self._class_scores = sharding.compiled(_class_scores, evaluation_graph)
        self._activation_sizes = sharding.compiled(_activation_sizes, evaluation_graph)

    def output_shapes(self, batch: jax.ShapeDtypeStruct) -> tuple[Any, list[Any]]:
        """Return the shapes and types of the logits and of the hidden outputs."""
        return jax.eval_shape(lambda x: with_hidden(state.merge(self.graph, self.variables), x), batch)

    def feature_size(self, batch: jax.ShapeDtypeStruct) -> int:
        """Return the size of one example's last hidden output."""
        _, hidden = self.output_shapes(batch)
        if not hidden:
            raise InputError(
                "the objective asks for features, but the model marks no hidden output; "
                "pass one through mpjax.nn.Hidden()"
            )
        return math.prod(hidden[-1].shape[1:])

    def class_scores(
        self,
        variables: Variables,
        prepare: Callable,
        to_scores: Callable,
        inputs: np.ndarray,
        batch_size: int,
    ) -> np.ndarray:
        """Return `to_scores(model(prepare(inputs)))`, with at most two batches on the devices at a time."""
        size = min(batch_size, 2 * cpu.piece_size(self.model, (batch_size, *inputs.shape[1:])))
        prepare, to_scores = sharding.replicate((prepare, to_scores))
        scores: list[Any] = []
        for start in range(0, len(inputs), size):
            # The last batch is filled up, so that there is one shape to compile.
            batch = inputs[np.minimum(np.arange(start, start + size), len(inputs) - 1)]
            scores.append(self._class_scores(variables, prepare, to_scores, sharding.replicate(batch)))
            if len(scores) > 1:
                scores[-2].block_until_ready()
        return np.concatenate(scores)[: len(inputs)]

    def activation_sizes(self, variables: Variables, inputs: np.ndarray) -> list[float]:
        """Return the root mean square of each hidden output."""
        return self._activation_sizes(variables, sharding.replicate(inputs)).tolist()


class Job(NamedTuple):
    network: Network
    task: step.Task
    examples: tuple[Array, Array]  # the inputs and the labels to train on, on the devices
    batch_size: int  # at most their number
    seed: int
    objective_variables: Variables | None  # the initial ones of an objective that is a module

    @property
    def example_count(self) -> int:
        _, labels = self.examples
        return len(labels)

    @property
    def steps_per_epoch(self) -> int:
        return self.example_count // self.batch_size

    @property
    def signature(self) -> Hashable:
        """What jobs must have in common to share a compiled program."""
        parts = self.network.variables, self.task, self.examples, self.objective_variables
        arrays, structure = jax.tree.flatten(parts)
        return self.network.graph, structure, tuple(map(np.shape, arrays)), self.batch_size

    def initial_state(self) -> State:
        optimizer, objective = sharding.replicate((self.task.optimizer, self.objective_variables))
        return sharding.compiled(step.init)(optimizer, self.network.variables, objective)

    def order(self, epoch: int) -> np.ndarray:
        """Return the indices of each step's examples in this epoch, (steps, batch size)."""
        shuffled = np.random.default_rng([self.seed, epoch]).permutation(self.example_count)
        in_whole_batches = shuffled[: self.steps_per_epoch * self.batch_size]
        return in_whole_batches.reshape(-1, self.batch_size).astype(np.int32)

    def class_scores(self, state: State, inputs: np.ndarray) -> np.ndarray:
        task = self.task
        return self.network.class_scores(
            state.variables, task.prepare, task.to_scores, inputs, self.batch_size
        )


@functools.lru_cache(maxsize=32)
def run_key_data(seed: int) -> np.ndarray:
    """Return the run's key. It differs from `nnx.Rngs(seed)`'s, which is likely to have drawn the weights."""
    return np.asarray(jax.random.key_data(jax.random.key(np.random.default_rng(seed).integers(2**31))))


def _class_scores(
    graph: nnx.GraphDef, variables: Variables, prepare: Callable, to_scores: Callable, inputs: Array
) -> Array:
    logits = state.merge(graph, variables)(prepare(sharding.shard_batch(inputs)))
    return step.scores_of_logits(to_scores, at_least_float32(logits))


def _activation_sizes(graph: nnx.GraphDef, variables: Variables, inputs: Array) -> Array:
    _, hidden = with_hidden(state.merge(graph, variables), scale_pixels(inputs))
    return jnp.sqrt(jnp.array([jnp.mean(jnp.square(at_least_float32(output))) for output in hidden]))
