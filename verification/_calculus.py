"""Derivatives and parallel transport along skwlra's retraction, by finite differences."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from scipy.linalg import block_diag, null_space

from skwlra._optim import stiefel
from verification._literal import Array
from verification._steps import Parts

# A central difference with this step is good to about 1e-10, in truncation and in rounding.
_DIFFERENCE = 1e-5
# Runge-Kutta steps along a curve, which make a transport good to about 1e-6.
_INTERVALS = 32


def flat(parts: Iterable[Array]) -> Array:
    return np.concatenate([part.ravel() for part in parts])


def retract(point: Parts, vector: Array) -> Parts:
    """R of a flattened tangent vector."""
    moved, first = [], 0
    for part in point:
        piece = vector[first : first + part.size].reshape(part.shape)
        moved.append(stiefel.retraction(part, piece) if part.ndim == 2 else part + piece)
        first += part.size
    return tuple(moved)


def tangent_basis(point: Parts) -> Array:
    """Flattened orthonormal columns that span the tangent space, from XᵀZ + ZᵀX = 0 alone."""

    def basis(X: Array) -> Array:
        products = X.T @ np.eye(X.size).reshape(-1, *X.shape)
        return null_space((products + products.mT).reshape(X.size, -1).T, rcond=1e-6)

    return block_diag(*(basis(part) if part.ndim == 2 else np.eye(part.size) for part in point))


def derivatives(function: Callable[[Parts], Array | float], point: Parts, vector: Array) -> Array:
    """The derivative of function∘R at `vector`, with a last axis along `tangent_basis(point)`."""
    differences = [
        function(retract(point, vector + shift)) - function(retract(point, vector - shift))
        for shift in _DIFFERENCE * tangent_basis(point).T
    ]
    return np.transpose(differences) / (2 * _DIFFERENCE)


def pullback_gradient(cost: Callable[[Parts], float], point: Parts, vector: Array) -> Array:
    """∇(F∘R)(v), flattened. It uses values of F only."""
    return tangent_basis(point) @ derivatives(cost, point, vector)


def connection(X: Array, Z: Array) -> Array:
    """The matrices Λ of (2.12) along the curve R_X(tZ), at the nodes that `solve` expects.

    A parallel field Y changes only in the normal direction, and stays tangent. On the Stiefel
    manifold that is Y′ + X·sym(X′ᵀY) = 0, which serves in place of a chart.
    """
    # Z may be long, and R_X(tZ) then turns on every scale of t. So the clock runs exponentially.
    span = math.asinh(math.hypot(1, np.linalg.norm(Z)))
    clock = np.linspace(0, 1, 2 * _INTERVALS + 1) + _DIFFERENCE * np.array([[-1], [0], [1]])
    behind, here, ahead = (
        np.array([stiefel.retraction(X, t * Z) for t in times])
        for times in np.sinh(span * clock) / math.sinh(span)
    )
    velocities = (ahead - behind) / (2 * _DIFFERENCE)
    products = velocities.mT[:, None] @ np.eye(X.size).reshape(-1, *X.shape)
    return (here[:, None] @ (products + products.mT) / 2).reshape(-1, X.size, X.size).mT


def solve(matrices: Array, start: Array) -> Array:
    """y(1) for y′ + Λy = 0, given Λ at the ends and the middle of equal intervals.

    The steps are fixed, since an adaptive solver's error would not be smooth in Λ.
    """
    y, h = start, 2 / (len(matrices) - 1)
    for left, middle, right in zip(matrices[:-1:2], matrices[1::2], matrices[2::2], strict=True):
        first = -left @ y
        second = -middle @ (y + h / 2 * first)
        third = -middle @ (y + h / 2 * second)
        y = y + h / 6 * (first + 2 * second + 2 * third - right @ (y + h * third))
    return y


def transported_basis(point: Parts, vector: Parts) -> Array:
    """PT_R of Definition 2.12, applied to each column of `tangent_basis(point)`."""
    blocks = (
        solve(connection(X, Z), np.eye(X.size)) if X.ndim == 2 else np.eye(X.size)
        for X, Z in zip(point, vector, strict=True)
    )
    return block_diag(*blocks) @ tangent_basis(point)
