"""What an objective may ask for beside logits and labels, by naming a parameter after it."""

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
from mpjax.training.references import users_code

OF_A_CALL = ("class_counts", "progress", "epoch", "indices", "features", "key")
OF_A_CONSTRUCTOR = ("examples", "classes", "feature_size", "rngs")

_OWN_STREAM = np.uint32(2**32 - 1)  # no step has this number, and no layer draws so many keys


class Sizes(NamedTuple):
    batch: int
    classes: int
    examples: int = 1
    feature_size: int = 0  # also where nothing asks for it
    has_sets: bool = False


class Moment(NamedTuple):
    """Where a run stands. `key` is the same at every step."""

    step: Any
    key: Array
    chosen: Any  # the batch's places in the data, which may be several runs' laid end to end


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    """What is known of a run before it starts. `graph` is that of an objective that is a module."""

    class_counts: Any
    examples: int
    steps_per_epoch: int
    epochs: int
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    graph: nnx.GraphDef | None = dataclasses.field(metadata={"static": True})

    def module(self, variables: state.Variables | None) -> Any:
        return None if self.graph is None or variables is None else state.merge(self.graph, variables)

    def answers(self, moment: Moment, hidden: Sequence[Array]) -> dict[str, Array]:
        known = {
            "class_counts": self.class_counts,
            "progress": moment.step / self.steps_per_epoch / self.epochs,
            "epoch": moment.step // self.steps_per_epoch,
            "indices": moment.chosen % self.examples,
            "key": jax.random.fold_in(jax.random.fold_in(moment.key, _OWN_STREAM), moment.step),
        }
        if "features" in self.names:
            last = jax.lax.collapse(hidden[-1], 1)
            known["features"] = last.astype(jnp.promote_types(last.dtype, jnp.float32))
        return {name: known[name] for name in self.names}


class Objective(NamedTuple):
    """A function, or else a module's first variables. Only what asks or has state has a context."""

    function: Any
    context: Context | None = None
    variables: state.Variables | None = None


def prepared(
    loss: Callable, names: tuple[str, ...], sizes: Sizes, class_counts: Sequence[float], epochs: int
) -> Objective:
    """`names` are what `loss` asks for when it is called."""
    if not names and not isinstance(loss, nnx.Module):
        return Objective(loss)
    graph, variables = state.split(loss) if isinstance(loss, nnx.Module) else (None, None)
    context = Context(
        class_counts=np.asarray(class_counts, np.float32),
        examples=sizes.examples,
        steps_per_epoch=sizes.examples // sizes.batch,
        epochs=epochs,
        names=names,
        graph=graph,
    )
    return Objective(loss if graph is None else None, context, variables)


def called(loss: Callable, logits: Array, labels: Array, answers: dict[str, Array]) -> Array:
    """The loss. A module is refused if it changes what no step could carry to the next."""
    if not isinstance(loss, nnx.Module):
        return loss(logits, labels, **answers)
    before = _layout(loss)
    with users_code():
        value = loss(logits, labels, **answers)
    if _layout(loss) != before:
        raise InputError(
            f"the objective {type(loss).__name__} changes an attribute or a shape when it is called; "
            "keep its state in nnx.Variables of fixed shape, made in __init__"
        )
    return value


def constructed(module: Callable, names: Collection[str], sizes: Sizes, seed: int, **options: Any) -> Any:
    """A new module, whose constructor asks for `names`."""
    known = sizes._asdict()
    if "rngs" in names:
        known["rngs"] = nnx.Rngs(jax.random.fold_in(jax.random.key(seed), _OWN_STREAM))
    return module(**{name: known[name] for name in names}, **options)


def is_module_class(objective: Any) -> bool:
    return isinstance(objective, type) and issubclass(objective, nnx.Module)


def asked(objective: Any, given: Collection[str] = ()) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What its constructor asks for, if it has one, and what a call of it does. Nothing that is `given`."""
    first, second = (
        tuple(name for name in offered if name in parameters)
        for parameters, offered in _open_parameters(objective, given)
    )
    return first, second


def needs_features(objective: Any, given: Collection[str] = ()) -> bool:
    of_constructor, of_call = asked(objective, given)
    return "feature_size" in of_constructor or "features" in of_call


def check_names(objective: Any, given: Collection[str] = ()) -> None:
    for parameters, offered in _open_parameters(objective, given):
        for name, parameter in parameters.items():
            if name not in offered and parameter.default is parameter.empty:
                raise InputError(
                    f"missing a required argument {name!r}; give it a value, or ask for {', '.join(offered)}"
                )


def _open_parameters(objective: Any, given: Collection[str]) -> list[tuple[dict, tuple[str, ...]]]:
    """Those of the constructor and those of a call, each with what it may ask for."""
    if not is_module_class(objective):
        return [({}, OF_A_CONSTRUCTOR), (_keywords(objective, 2, given), OF_A_CALL)]
    # A Flax module's metaclass hides the parameters of its `__init__`.
    return [
        (_keywords(objective.__init__, 1, given), OF_A_CONSTRUCTOR),
        (_keywords(objective.__call__, 3, ()), OF_A_CALL),
    ]


def _keywords(function: Any, positional: int, given: Collection[str]) -> dict[str, inspect.Parameter]:
    """The named parameters that are left, when so many arguments are passed by position."""
    try:
        signature = inspect.signature(functools.partial(function, *[None] * positional))
    except (TypeError, ValueError):  # whoever calls it is told why
        return {}
    return {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and name not in given
    }


def _layout(module: nnx.Module) -> tuple[nnx.GraphDef, list[tuple[int, ...]]]:
    graph, variables = state.split(module)
    return graph, [jnp.shape(leaf) for leaf in jax.tree.leaves(variables)]
