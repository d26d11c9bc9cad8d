"""Differentiable linear algebra on batches of symmetric matrices that may be singular or indefinite.

A diagonal matrix comes as a batch of 1×1 blocks, which need no factorisation and no tolerance.
"""

import jax
import jax.numpy as jnp
from jax import Array

# In units of correlation. It is loose enough for a computed inverse, and still catches a Cholesky factor.
_LARGEST_ASYMMETRY = 0.01


def diagonal(matrix: Array) -> Array:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1)


def tolerance(matrix: Array) -> float:
    """Return how far rounding moves an eigenvalue of a matrix scaled to entries of about 1."""
    return 8 * (matrix.shape[-1] - 1) ** 0.5 * float(jnp.finfo(matrix.dtype).eps)


def _unchecked_cholesky(matrix: Array) -> Array:
    return jnp.sqrt(matrix) if matrix.shape[-1] == 1 else jnp.linalg.cholesky(matrix)


def is_definite(matrix: Array) -> Array:
    pivots = diagonal(_unchecked_cholesky(jax.lax.stop_gradient(matrix)))
    return jnp.all(jnp.isfinite(pivots) & (pivots > 0), axis=-1)


def cholesky(matrix: Array) -> tuple[Array, Array]:
    """Return the lower factor and whether it exists. If not, the identity stands in, with gradient 0."""
    definite = is_definite(matrix)
    identity = jnp.eye(matrix.shape[-1], dtype=matrix.dtype)
    return _unchecked_cholesky(jnp.where(definite[..., None, None], matrix, identity)), definite


def solve(lower: Array, right: Array) -> Array:
    """Return lower⁻¹ right, for a matrix on the right."""
    if lower.shape[-1] == 1:
        return right / lower
    batch = jnp.broadcast_shapes(lower.shape[:-2], right.shape[:-2])
    lower, right = (jnp.broadcast_to(array, batch + array.shape[-2:]) for array in (lower, right))
    return jax.lax.linalg.triangular_solve(lower, right, left_side=True, lower=True)


def is_covariance(matrix: Array) -> Array:
    """Return whether a matrix is finite, symmetric and positive semidefinite, up to rounding."""
    scale = jnp.sqrt(diagonal(matrix))
    outer = scale[..., :, None] * scale[..., None, :]
    correlation = jnp.where((matrix == 0) & (outer == 0), 0.0, matrix / outer)
    symmetric = jnp.all(jnp.abs(correlation - correlation.mT) < _LARGEST_ASYMMETRY, axis=(-2, -1))
    slack = (tolerance(matrix) + jnp.finfo(matrix.dtype).eps) * matrix.shape[-1] ** 0.5
    return symmetric & is_definite(correlation + slack * jnp.eye(matrix.shape[-1], dtype=matrix.dtype))


def null_space(matrix: Array, scale: Array, vector: Array, magnitude: Array) -> tuple[Array, Array]:
    """Return the projector on the matrix's null space, and whether `vector` has a part in that space.

    Both are found in units of `scale`, up to the rounding of the matrix and of the numbers of size
    `magnitude` that the vector came from. Both are constants: `eigh` has no derivative at a repeated
    eigenvalue.
    """
    matrix, scale, vector, magnitude = jax.lax.stop_gradient((matrix, scale, vector, magnitude))
    outer = scale[..., :, None] * scale[..., None, :]
    if matrix.shape[-1] == 1:
        has_null_part = (matrix[..., 0] == 0) & (vector != 0)
        return jnp.where(matrix == 0, outer, 0.0), has_null_part[..., 0]
    eigenvalues, eigenvectors = jnp.linalg.eigh(matrix / outer)
    matrix_rounding = tolerance(matrix) * jnp.maximum(eigenvalues[..., -1:], 1)
    is_null = jnp.abs(eigenvalues) <= matrix_rounding
    basis = jnp.where(is_null[..., None, :], eigenvectors, 0.0)
    projector = outer * jnp.matmul(basis, basis.mT, precision="highest")  # a GPU would otherwise use TF32

    # A coordinate in the null space counts only if the rounding of the matrix and the vector cannot cause it.
    coordinates = jnp.sum(eigenvectors * (vector / scale)[..., None], axis=-2)
    solution = jnp.where(is_null, 0.0, coordinates / eigenvalues)
    from_matrix = matrix_rounding * jnp.linalg.norm(solution, axis=-1, keepdims=True)
    vector_rounding = jnp.finfo(matrix.dtype).eps * jnp.where(vector == 0, 0.0, magnitude / scale)
    from_vector = jnp.sum(jnp.abs(eigenvectors) * vector_rounding[..., None], axis=-2)
    return projector, jnp.any(is_null & (jnp.abs(coordinates) > from_matrix + from_vector), axis=-1)
