"""The Stiefel manifold of n×k matrices with orthonormal columns (Definition 3.8, Lemma 3.9)."""

from contextlib import suppress

import numpy as np

from skwlra._utils.typing import Array

# Of a matrix with unit columns. Its square, times rounding, is what Q lacks of being orthonormal.
_MOST_CONDITION = 100.0


def qf(matrix: Array) -> Array:
    """The Q of the QR factorisation whose R has a positive diagonal."""
    q, r = np.linalg.qr(matrix)
    return q * np.where(np.diagonal(r) < 0, -1.0, 1.0)


def quick_qr(matrix: Array) -> tuple[Array, Array]:
    """Q and R of a tall matrix, from its Gram matrix where that loses few digits."""
    with np.errstate(over="ignore", invalid="ignore"), suppress(np.linalg.LinAlgError):
        triangle = np.linalg.cholesky(matrix.T @ matrix).T
        inverse = np.linalg.inv(triangle)
        if np.linalg.norm(np.linalg.norm(triangle, axis=0)[:, None] * inverse) < _MOST_CONDITION:
            return matrix @ inverse, triangle
    return np.linalg.qr(matrix)


def projection(point: Array, vector: Array) -> Array:
    """Project an ambient matrix on the tangent space at `point`."""
    inner = point.T @ vector
    return vector - point @ ((inner + inner.T) / 2)


def retraction(point: Array, tangent_vector: Array) -> Array:
    """Move from `point` along a tangent vector."""
    return restored(point + tangent_vector)


def restored(moved: Array) -> Array:
    """`qf` of a point plus a tangent vector."""
    with np.errstate(over="ignore", invalid="ignore"):
        gram = moved.T @ moved
    # The Gram matrix is I + ξᵀξ. While that is well conditioned its Cholesky factor is the R of
    # the QR factorisation, at a fraction of the cost.
    if not np.diagonal(gram).max() < 100 or np.trace(gram) > len(gram) + 100:
        return qf(moved)
    return moved @ np.linalg.inv(np.linalg.cholesky(gram)).T


def horizontal(point: Array, vector: Array) -> Array:
    """The part of an ambient matrix that changes the span of `point`, and does not only turn it."""
    return vector - point @ (point.T @ vector)


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """U, the singular values and Vᵀ of a tall matrix."""
    basis, triangle = quick_qr(matrix)
    rotation, values, right = np.linalg.svd(triangle)
    return basis @ rotation, values, right


def pca_signs(basis: Array) -> Array:
    """Those that make the largest element of each column positive, as in PCA."""
    return np.sign(basis[np.abs(basis).argmax(axis=0), np.arange(basis.shape[1])])
