"""Differentiable linear algebra on batches of symmetric matrices that may be singular or indefinite.

A diagonal matrix comes as a batch of 1×1 blocks, which need no factorisation and no tolerance.
"""

import jax
import jax.numpy as jnp
from jax import Array

HIGHEST = jax.lax.Precision.HIGHEST  # float32 products on a GPU are otherwise TF32


def diagonal(matrix: Array) -> Array:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1)


def tolerance(matrix: Array) -> float:
    """How far rounding moves an eigenvalue of a matrix scaled to entries of about 1."""
    return 8 * (matrix.shape[-1] - 1) ** 0.5 * float(jnp.finfo(matrix.dtype).eps)


def _factor(matrix: Array) -> Array:
    return jnp.sqrt(matrix) if matrix.shape[-1] == 1 else jnp.linalg.cholesky(matrix)


def is_definite(matrix: Array) -> Array:
    pivots = diagonal(_factor(jax.lax.stop_gradient(matrix)))
    return jnp.all(jnp.isfinite(pivots) & (pivots > 0), axis=-1)


def cholesky(matrix: Array) -> tuple[Array, Array]:
    """The lower factor and whether it exists. If not, the identity stands in, with gradient 0."""
    definite = is_definite(matrix)
    identity = jnp.eye(matrix.shape[-1], dtype=matrix.dtype)
    return _factor(jnp.where(definite[..., None, None], matrix, identity)), definite


def solve(lower: Array, right: Array) -> Array:
    """lower⁻¹ right, for a matrix on the right."""
    if lower.shape[-1] == 1:
        return right / lower
    batch = jnp.broadcast_shapes(lower.shape[:-2], right.shape[:-2])
    lower, right = (jnp.broadcast_to(array, batch + array.shape[-2:]) for array in (lower, right))
    return jax.lax.linalg.triangular_solve(lower, right, left_side=True, lower=True)


def is_covariance(matrix: Array) -> Array:
    """Whether a matrix is finite, symmetric and positive semidefinite, up to rounding."""
    scale = jnp.sqrt(diagonal(matrix))
    outer = scale[..., :, None] * scale[..., None, :]
    correlation = jnp.where((matrix == 0) & (outer == 0), 0.0, matrix / outer)
    # Loose, to admit a computed inverse and still catch a Cholesky factor given by mistake.
    symmetric = jnp.all(jnp.abs(correlation - correlation.mT) < 0.01, axis=(-2, -1))
    slack = (tolerance(matrix) + jnp.finfo(matrix.dtype).eps) * matrix.shape[-1] ** 0.5
    return symmetric & is_definite(correlation + slack * jnp.eye(matrix.shape[-1], dtype=matrix.dtype))


def null_space(matrix: Array, scale: Array, vector: Array, magnitude: Array) -> tuple[Array, Array]:
    """A matrix whose addition fills the null space, and whether `vector` lies outside the range.

    Both are judged in units of `scale`, up to the rounding of the matrix and of the numbers of size
    `magnitude` that the vector came from. Both are constants: `eigh` has no derivative at a repeated
    eigenvalue.
    """
    matrix, scale, vector, magnitude = jax.lax.stop_gradient((matrix, scale, vector, magnitude))
    outer = scale[..., :, None] * scale[..., None, :]
    if matrix.shape[-1] == 1:
        return jnp.where(matrix == 0, outer, 0.0), ((matrix[..., 0] == 0) & (vector != 0))[..., 0]
    values, vectors = jnp.linalg.eigh(matrix / outer)
    slack = tolerance(matrix) * jnp.maximum(values[..., -1:], 1)
    null = jnp.abs(values) <= slack
    basis = jnp.where(null[..., None, :], vectors, 0.0)
    parts = jnp.sum(vectors * (vector / scale)[..., None], axis=-2)
    solution = jnp.linalg.norm(jnp.where(null, 0.0, parts / values), axis=-1, keepdims=True)
    rounding = jnp.finfo(matrix.dtype).eps * jnp.where(vector == 0, 0.0, magnitude / scale)
    allowed = slack * solution + jnp.sum(jnp.abs(vectors) * rounding[..., None], axis=-2)
    outside = jnp.any(null & (jnp.abs(parts) > allowed), axis=-1)
    return outer * jnp.matmul(basis, basis.mT, precision=HIGHEST), outside
