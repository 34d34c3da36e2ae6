"""The paper's formulas as printed, in plain NumPy. This module shares no code with skwlra."""

from collections.abc import Iterable
from typing import Any

import numpy as np

Array = np.ndarray
Point = tuple[Array, Array, Array]  # (U, x, V), or a tangent vector (Y, x̂, Z)


def qf(C: Array) -> Array:
    """Definition 3.8."""
    Q, R = np.linalg.qr(C)
    return Q * np.sign(np.diag(R))


def project(X: Array, xi: Array) -> Array:
    """Lemma 3.9."""
    return xi - X @ (X.T @ xi) + X @ (X.T @ xi - xi.T @ X) / 2


def retract(point: Point, tangent: Point, t: float = 1.0) -> Point:
    """R(t·tangent) on the product manifold."""
    (U, x, V), (Y, x_hat, Z) = point, tangent
    return qf(U + t * Y), x + t * x_hat, qf(V + t * Z)


def inner(first: Iterable[Array], second: Iterable[Array]) -> float:
    return float(sum(np.sum(a * b) for a, b in zip(first, second, strict=True)))


def sample_cost(
    value: float, lambda_: float, U: Array, x: Array, V: Array, tau: int, gamma: int
) -> float:
    """g at the cell (τ, γ), whose entry is `value`."""
    P = U @ np.diag(x) @ V.T
    return float((value - P[tau, gamma]) ** 2 + lambda_ * np.sum(P**2))


def sample_gradient(
    value: float, lambda_: float, U: Array, x: Array, V: Array, tau: int, gamma: int
) -> Point:
    """Corollary 3.12."""
    error = value - np.sum(U[tau] * x * V[gamma])
    by_U, by_V = np.zeros_like(U), np.zeros_like(V)
    by_U[tau] = -2 * error * x * V[gamma]
    by_V[gamma] = -2 * error * x * U[tau]
    by_x = -2 * error * U[tau] * V[gamma]
    return project(U, by_U), by_x + 2 * lambda_ * x, project(V, by_V)


def literal_sgd(
    A: Array,
    lambda_: float,
    init: Point,
    samples: tuple[Iterable[int], Iterable[int]],
    kappa: float,
    alpha: float,
    epsilon: float,
) -> tuple[Point, Array]:
    """Algorithm 3.20 with two QR factorisations a step: the last iterate, and η_0 to η_T."""
    point = init
    beta = (alpha / kappa) ** (2 / (1 + 2 * epsilon))
    total, rates = 0.0, [alpha / beta ** (0.5 + epsilon)]
    for tau, gamma in zip(*samples, strict=True):
        gradient = sample_gradient(A[tau, gamma], lambda_, *point, tau, gamma)
        point = retract(point, gradient, -rates[-1])
        total += inner(gradient, gradient)
        rates.append(alpha / (beta + total) ** (0.5 + epsilon))
    return point, np.array(rates)


def dense_measures(
    A: Array, W: Array, lambda_: float, U: Array, x: Array, V: Array
) -> dict[str, float]:
    """F, F̂, ‖∇G‖ and ρ, from Problem 3.2 and the chain rule (3.10)."""
    W = W / W.sum()
    P = U @ np.diag(x) @ V.T
    loss = np.sum(W * (A - P) ** 2)
    by_P = -2 * W * (A - P) + 2 * lambda_ * P
    gradient = project(U, by_P @ V * x), np.diag(U.T @ by_P @ V), project(V, by_P.T @ U * x)
    return {
        "objective": loss + lambda_ * np.sum(P**2),
        "loss": loss,
        "gradient_norm": np.sqrt(inner(gradient, gradient)),
        "rho": np.sum(P**2),
    }


def hessian_form(value: Any, lambda_: Any, u: Array, x: Array, v: Array) -> Any:
    """The right side of (3.14), for the rows u of U and v of V. It also takes sympy's symbols."""
    error = value - np.sum(u * x * v)
    return 8 * np.sum((-error * u * v + lambda_ * x) ** 2)


def kappa_limit(k: Any, lambda_: Any) -> Any:
    """(3.21)."""
    return lambda_ / (4 * k + 2 * lambda_**2)


def rho0(a: Any, k: Any, lambda_: Any, kappa: Any) -> Any:
    """(3.24)."""
    return (1 + 16 * k * kappa) * a / (4 * lambda_ - 16 * k * kappa - 8 * lambda_**2 * kappa)


def reach(a: Any, k: Any, lambda_: Any, kappa: Any, rho0: Any) -> Any:
    """The left side of (3.19)."""
    return rho0 + a * kappa + (16 * k * a + 8 * lambda_**2 * rho0 + 16 * k * rho0) * kappa**2
