"""What one run learns, and how: its model's graph, its objective, its optimiser and its examples."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.tree_util import Partial

from mpjax.errors import InputError
from mpjax.nn import with_hidden
from mpjax.training import state
from mpjax.training.devices import sharding
from mpjax.training.parts.augmentation import scale_pixels
from mpjax.training.parts.context import Objective
from mpjax.training.state import Variables


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """As a pytree it holds only what a step needs. Tasks that differ in its numbers share a compiled step."""

    prepare: Callable[[Array], Array] = Partial(scale_pixels)  # from a batch of inputs to the model's
    objective: Objective = Objective(None)
    to_scores: Callable[[Array], Array] = Partial(jnp.asarray)  # from logits to class scores
    optimizer: Any = None  # with optax's `init` and `update`
    penalty: Callable[[nnx.Module, list[Array]], Array] | None = None  # of the model and its hidden outputs
    augment: Callable[[Array, Array], Array] | None = None  # of a key and a batch of inputs
    key_data: Any = None

    graph: nnx.GraphDef  # in training mode
    model_program: str = ""  # of a user's model, whose code may change while its graph does not
    steps_per_epoch: int = 0

    # The rest stays on the host's side.
    model: Any = None
    scoring_graph: Any = None
    start: Any = None  # the model's initial variables, on the devices
    outputs: Any = None  # the shapes of a batch's logits, and of its hidden outputs
    objective_start: Variables | None = None  # of an objective that is a module
    examples: Any = None  # the inputs and the labels
    rows: np.ndarray | None = None  # each example's place among the inputs, if other tasks share those
    batch_size: int = 0
    epochs: int = 0
    seed: int = 0

    @classmethod
    def of_model(cls, model: nnx.Module, batch: jax.ShapeDtypeStruct | None = None) -> Self:
        """Take a model apart, once for all the tasks that start from its weights."""
        with state.training_mode(model):
            graph, variables = state.split(model)
        scoring_graph, _ = state.split(model)
        outputs = batch and jax.eval_shape(lambda x: with_hidden(state.merge(graph, variables), x), batch)
        start = sharding.replicate(variables)
        return cls(graph=graph, model=model, scoring_graph=scoring_graph, start=start, outputs=outputs)

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def on(self, examples: Sequence[Any], batch_size: int, epochs: int, seed: int) -> Self:
        """Return the task with its examples, and the seed of their order, their augmentation and dropout."""
        return self.replace(
            examples=tuple(examples),
            batch_size=batch_size,
            steps_per_epoch=len(examples[1]) // batch_size,
            epochs=epochs,
            seed=seed,
            key_data=_key_data(seed),
        )

    @property
    def signature(self) -> Hashable:
        """What tasks must have in common to go side by side."""
        arrays, structure = jax.tree.flatten((self, self.start, self.objective_start))
        one_example = tuple(values.shape[1:] for values in self.examples)
        return structure, tuple(map(np.shape, arrays)), one_example, self.batch_size, self.epochs

    @property
    def is_convolutional(self) -> bool:
        inputs, _ = self.examples
        forward = jax.make_jaxpr(lambda start, x: state.merge(self.graph, start)(self.prepare(x)))
        return has_convolutions(forward(self.start, inputs[: self.batch_size]))

    def order(self, epoch: int) -> np.ndarray:
        """Return the indices of each step's examples in this epoch, (steps, batch size)."""
        shuffled = np.random.default_rng([self.seed, epoch]).permutation(len(self.examples[1]))
        in_whole_batches = shuffled[: self.steps_per_epoch * self.batch_size]
        return in_whole_batches.reshape(-1, self.batch_size).astype(np.int32)

    def feature_size(self) -> int:
        """Return the size of one example's last hidden output."""
        _, hidden = self.outputs
        if not hidden:
            raise InputError(
                "the objective asks for features, but the model marks no hidden output; "
                "pass one through mpjax.nn.Hidden()"
            )
        return math.prod(hidden[-1].shape[1:])


_TRACED = ["prepare", "objective", "to_scores", "optimizer", "penalty", "augment", "key_data"]
_STATIC = ["graph", "model_program", "steps_per_epoch"]
_ON_THE_HOST = [field.name for field in dataclasses.fields(Task) if field.name not in _TRACED + _STATIC]
jax.tree_util.register_dataclass(Task, _TRACED, _STATIC, drop_fields=_ON_THE_HOST)


def has_convolutions(jaxpr: Any) -> bool:
    return "conv_general_dilated" in str(jaxpr)


@functools.lru_cache(maxsize=32)
def _key_data(seed: int) -> np.ndarray:
    """Return the run's key. It differs from `nnx.Rngs(seed)`'s, which is likely to have drawn the weights."""
    return np.asarray(jax.random.key_data(jax.random.key(np.random.default_rng(seed).integers(2**31))))
