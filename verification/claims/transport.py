"""Parallel transport along a step: Lemma 2.13, and Lemma 2.11 for the equation it is used on."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from skwlra._optim import stiefel
from verification._algebra import equal, proof, symbols
from verification._calculus import connection, flat, retract, solve, transported_basis
from verification._claim import Claim, Context, Finding
from verification._literal import Array, project
from verification._steps import runs
from verification._trials import worst

# Longer than any step of these runs. On the way skwlra's retraction changes its method.
_LONG_STEP = 20.0
# A one-sided quotient over this length is within about 1e-5 of the derivative.
_QUOTIENT = 1e-5
# Λ is itself a difference, so differencing it again takes a longer step.
_LINEARISATION = 1e-3


def _christoffel(slopes: Array, i: int, j: int, k: int) -> Any:
    """Σ_l g_kl·Γ^l_ij, from slopes[i, j, k] = ∂g_ij/∂z_k."""
    return (slopes[j, k, i] + slopes[i, k, j] - slopes[i, j, k]) / 2


def _isometry_exact(context: Context) -> Finding:
    """At one point of a chart, where the metric, its slopes and the curve's velocity are free."""
    steps = {}
    for size in range(1, context.count(3, 5) + 1):
        slopes = symbols("dg", size, size, size)
        slopes = slopes + slopes.transpose(1, 0, 2)
        velocity, first, second = (symbols(name, size) for name in ("z", "v", "w"))
        # (2.11) multiplied by the metric is g·v′ = −lowered·v, which spares inverting g.
        lowered = np.zeros((size, size), dtype=object)
        for i, j, k in itertools.product(range(size), repeat=3):
            lowered[k, j] += _christoffel(slopes, i, j, k) * velocity[i]
        change = first @ (slopes @ velocity) @ second
        change -= second @ lowered @ first + first @ lowered @ second
        steps[f"⟨v, w⟩ is constant in dimension {size}"] = equal(change, 0)
    return proof(steps)


def _isometry_runs(context: Context) -> Finding:
    errors = []
    for run in runs(context, "transport-runs", 3):
        curves = [(step.point, step.vector, step.after) for step in run.steps]
        point, vector, _ = curves[0]
        long = tuple(part * _LONG_STEP / np.linalg.norm(flat(vector)) for part in vector)
        for start, along, end in (*curves, (point, long, retract(point, flat(long)))):
            frame = transported_basis(start, along)
            errors.append(np.abs(frame.T @ frame - np.eye(frame.shape[1])).max())
            # The first factor is a Stiefel manifold, and the frame must arrive tangent to it.
            products = end[0].T @ frame[: end[0].size].T.reshape(-1, *end[0].shape)
            errors.append(np.abs(products + products.mT).max())
    return Finding("error in inner products or tangency", worst(errors), "<=", 1e-4)


def _quotient_errors(X: Array, Z: Array, rng: np.random.Generator) -> Iterator[float]:
    """Move the base point, the step and the carried vector at once, along a random line."""
    by_X, by_Z, Y, by_Y = (rng.standard_normal(X.shape) / np.sqrt(X.size) for _ in range(4))

    def equation(z: float) -> tuple[Array, Array]:
        base = stiefel.retraction(X, z * project(X, by_X))
        return connection(base, project(base, Z + z * by_Z)), project(base, Y + z * by_Y).ravel()

    matrices, start = equation(0)
    by_matrices, by_start = (
        (ahead - behind) / (2 * _LINEARISATION)
        for ahead, behind in zip(equation(_LINEARISATION), equation(-_LINEARISATION), strict=True)
    )
    # The derivative w of the solution y obeys w′ + Λw + (∂Λ)y = 0.
    joint = np.block([[matrices, np.zeros_like(matrices)], [by_matrices, matrices]])
    end, derivative = np.split(solve(joint, np.r_[start, by_start]), 2)
    for z in _QUOTIENT, -_QUOTIENT:
        yield float(np.linalg.norm((solve(*equation(z)) - end) / z - derivative))


def _differentiable(context: Context) -> Finding:
    rng = context.rng("transport-differentiable")
    errors: list[float] = []
    for run in runs(context, "transport-curves", 1):
        X, Z = run.steps[0].point[0], run.steps[0].vector[0]
        # The proof of Lemma 2.14 needs the derivative at the zero step too.
        for step in Z, np.zeros_like(Z):
            errors.extend(_quotient_errors(X, step, rng))
    return Finding("distance of a quotient from the derivative", worst(errors), "<=", 1e-3)


CLAIMS: list[Claim] = [
    Claim(
        "transport-exact",
        "(2.10), (2.11), Lemma 2.13",
        "In any metric, solutions of (2.11) keep their inner product.",
        "exact",
        "fixed sizes",
        _isometry_exact,
    ),
    Claim(
        "transport-runs",
        "(2.10), Lemma 2.13",
        "Transport along a step takes an orthonormal frame to one at the next iterate.",
        "finite differences",
        "observed",
        _isometry_runs,
    ),
    Claim(
        "transport-differentiable",
        "(2.12), Lemmas 2.11, 2.13",
        "The solution of (2.12) is differentiable in its initial value, base point and step.",
        "finite differences",
        "observed",
        _differentiable,
    ),
]
