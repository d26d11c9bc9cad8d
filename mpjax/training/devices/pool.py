"""The training inputs of several replicates, held once on each device."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mpjax.data.tables.encoding import Features, clipped_softly
from mpjax.training.devices import sharding
from mpjax.training.problem import Problem
from mpjax.training.task import Task


class Pool:
    """The distinct training inputs of problems whose inputs have one shape, and the same columns.

    Each replicate encodes a table by its own statistics. So the pool holds the rows on a common scale, and a
    task's step encodes its batch.
    """

    def __init__(self, problems: Sequence[Problem]) -> None:
        places: dict[bytes, int] = {}
        self._rows = {}
        for problem in problems:
            inputs = problem.examples[0] if problem.has_images else problem.dataset.train.inputs.astype(float)
            self._rows[problem] = np.array(
                [places.setdefault(x.tobytes(), len(places)) for x in inputs], "i4"
            )
        inputs = np.frombuffer(b"".join(places), inputs.dtype).reshape(-1, *inputs.shape[1:])
        self._encoders = {}
        if encodings := {problem: problem.features for problem in problems if problem.features}:
            centre, unit = _common_scale(list(encodings.values()))
            self._encoders = {problem: _encoder(own, centre, unit) for problem, own in encodings.items()}
            with np.errstate(over="ignore"):  # an infinity is clipped as any other outlier is
                inputs = ((inputs - centre) / unit).astype(np.float32)
        self._inputs = sharding.replicate(inputs)

    def __contains__(self, problem: Problem) -> bool:
        return problem in self._rows

    def serving(self, task: Task, problem: Problem) -> Task:
        """Return the problem's task, taking its inputs from the pool."""
        return task.replace(
            examples=(self._inputs, task.examples[1]),
            rows=self._rows[problem],
            prepare=self._encoders.get(problem, task.prepare),
        )


def _common_scale(encodings: list[Features]) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and deviation where it is narrowest, so that float32 suffices for all."""
    means, deviations = np.array([[each.mean, each.deviation] for each in encodings]).swapaxes(0, 1)
    narrowest = np.where(deviations > 0, deviations, np.inf).argmin(axis=0), np.arange(means.shape[1])
    is_scaled = (deviations[narrowest] > 0) & ~encodings[0].is_text
    return np.where(is_scaled, means[narrowest], 0), np.where(is_scaled, deviations[narrowest], 1)


def _encoder(features: Features, centre: np.ndarray, unit: np.ndarray) -> Partial:
    deviation = np.where(np.array(features.deviation) > 0, features.deviation, np.inf)
    is_text, counts = features.is_text, list(map(len, features.levels.values()))
    return Partial(
        _encode,
        numbers=np.flatnonzero(~is_text),
        scale=np.float32(unit / deviation),
        shift=np.float32((centre - features.mean) / deviation),
        limit=features.limit,
        words=np.repeat(np.flatnonzero(is_text), counts),
        levels=np.array([level for levels in features.levels.values() for level in levels], np.float32),
    )


def _encode(
    rows: Array, numbers: Array, scale: Array, shift: Array, limit: Array | None, words: Array, levels: Array
) -> Array:
    """Return what `encoded` would on the host."""
    scores = rows * scale + shift
    if limit is not None:
        scores = clipped_softly(scores, limit, jnp.tanh)
    scores = jnp.where(jnp.isnan(scores), 0, scores)
    if len(numbers) == rows.shape[1]:
        return scores
    return jnp.hstack([scores[:, numbers], rows[:, words] == levels], dtype=jnp.float32)
