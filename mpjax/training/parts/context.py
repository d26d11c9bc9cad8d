"""Give an objective what it asks for beside logits and labels, by naming a parameter after it."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mpjax.errors import InputError
from mpjax.training import state
from mpjax.training.parts import user_code

CALL_PARAMETERS = ("class_counts", "progress", "epoch", "indices", "features", "key")
CONSTRUCTOR_PARAMETERS = ("examples", "classes", "feature_size", "rngs")

# Folded into the objective's keys. No step has this number, and no layer draws so many keys.
_OBJECTIVE_STREAM = np.uint32(2**32 - 1)


class Sizes(NamedTuple):
    """The sizes for which an objective is built."""

    batch: int
    classes: int
    examples: int = 1
    feature_size: int = 0  # stays 0 unless the objective asks for features
    has_sets: bool = False
    epochs: int = 1


class Requests(NamedTuple):
    """The names that an objective asks for, when it is constructed and when it is called."""

    constructor: tuple[str, ...]
    call: tuple[str, ...]

    @property
    def needs_features(self) -> bool:
        return "feature_size" in self.constructor or "features" in self.call


class RunInfo(NamedTuple):
    """What is known of a run before it starts."""

    class_counts: Any
    examples: int
    steps_per_epoch: int
    epochs: int


class StepInfo(NamedTuple):
    number: Any  # from 0
    run_key: Array  # the same at every step
    indices: Any  # the batch's places in the training data


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """A loss as the step takes it: a `function`, or else the `graph` of a module.

    It has a `run` only if it asks for something or is a module.
    """

    function: Any
    run: RunInfo | None = None
    asks_for: tuple[str, ...] = dataclasses.field(default=(), metadata={"static": True})
    graph: nnx.GraphDef | None = dataclasses.field(default=None, metadata={"static": True})
    program: str = dataclasses.field(default="", metadata={"static": True})  # as in `Task.model_program`

    def module(self, variables: state.Variables | None) -> Any:
        """Return the module with these variables; None if the objective is a function."""
        return None if self.graph is None or variables is None else state.merge(self.graph, variables)

    def losses(self, module: Any, logits: Array, labels: Array, hidden: Sequence[Array], step: Any) -> Array:
        """Call the objective. Refuse a module that changes what no step could carry to the next."""
        if self.run is None:
            return self.function(logits, labels)
        values = requested_values(self.asks_for, self.run, step, hidden)
        if module is None:
            return self.function(logits, labels, **values)
        layout = _layout(module)
        with user_code.marking_errors():
            losses = module(logits, labels, **values)
        if _layout(module) != layout:
            raise InputError(
                f"the objective {type(module).__name__} changes an attribute or a shape when it is called; "
                "keep its state in nnx.Variables of fixed shape, made in __init__"
            )
        return losses


def as_objective(
    loss: Callable, asks_for: tuple[str, ...], sizes: Sizes, class_counts: Sequence[float]
) -> tuple[Objective, state.Variables | None]:
    """Return a function or a module as an `Objective`, and a module's initial variables."""
    run = RunInfo(
        np.asarray(class_counts, np.float32), sizes.examples, sizes.examples // sizes.batch, sizes.epochs
    )
    if isinstance(loss, nnx.Module):
        graph, variables = state.split(loss)
        return Objective(None, run, asks_for, graph), variables
    if not isinstance(loss, jax.tree_util.Partial):
        loss = jax.tree_util.Partial(loss)
    return Objective(loss, run if asks_for else None, asks_for), None


def requested_values(
    names: Collection[str], run: RunInfo, step: StepInfo, hidden: Sequence[Array]
) -> dict[str, Array]:
    values = {
        "class_counts": run.class_counts,
        "progress": step.number / run.steps_per_epoch / run.epochs,
        "epoch": step.number // run.steps_per_epoch,
        "indices": step.indices,
        "key": jax.random.fold_in(jax.random.fold_in(step.run_key, _OBJECTIVE_STREAM), step.number),
    }
    if "features" in names:
        values["features"] = state.at_least_float32(jax.lax.collapse(hidden[-1], 1))
    return {name: values[name] for name in names}


def construct(module_class: Callable, names: Collection[str], sizes: Sizes, seed: int, **options: Any) -> Any:
    """Return a new module, whose constructor asks for `names`."""
    values = sizes._asdict()
    if "rngs" in names:
        values["rngs"] = nnx.Rngs(jax.random.fold_in(jax.random.key(seed), _OBJECTIVE_STREAM))
    return module_class(**{name: values[name] for name in names}, **options)


def is_module_class(objective: Any) -> bool:
    return isinstance(objective, type) and issubclass(objective, nnx.Module)


def requests(objective: Any, given: Collection[str]) -> Requests:
    """Return what the objective asks for, apart from the options that it is `given`."""
    of_constructor, of_call = _open_parameters(objective, given)
    return Requests(
        constructor=tuple(name for name in CONSTRUCTOR_PARAMETERS if name in of_constructor),
        call=tuple(name for name in CALL_PARAMETERS if name in of_call),
    )


def check_parameters(objective: Any, given: Collection[str]) -> None:
    """Refuse a parameter that has no value, and is not one that mpjax supplies."""
    of_constructor, of_call = _open_parameters(objective, given)
    for parameters, offered in [(of_constructor, CONSTRUCTOR_PARAMETERS), (of_call, CALL_PARAMETERS)]:
        for name, parameter in parameters.items():
            if name not in offered and parameter.default is parameter.empty:
                raise InputError(
                    f"missing a required argument {name!r}; give it a value, or ask for {', '.join(offered)}"
                )


def _open_parameters(objective: Any, given: Collection[str]) -> tuple[dict, dict]:
    """Return the parameters that have no argument yet: those of the constructor, and those of a call."""
    if is_module_class(objective):
        of_constructor = _parameters_after(objective.__init__, ["self"], given)
        return of_constructor, _parameters_after(objective.__call__, ["self", "logits", "labels"], ())
    return {}, _parameters_after(objective, ["logits", "labels"], given)


def _parameters_after(function: Any, positional: list[str], given: Collection[str]) -> dict:
    try:
        signature = inspect.signature(functools.partial(function, *positional))
    except (TypeError, ValueError):  # calling it will raise an error that says why
        return {}
    return {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and name not in given
    }


def _layout(module: nnx.Module) -> tuple[nnx.GraphDef, list[tuple[int, ...]]]:
    graph, variables = state.split(module)
    return graph, [jnp.shape(leaf) for leaf in jax.tree.leaves(variables)]
