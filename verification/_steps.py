"""Runs of the shipped iterations with every iterate, and the constants of Lemmas 2.10 and 2.15.

The lemmas only say that constants exist, and a constant fitted to a run could not fail. So these
are derived beforehand, in docs/paper.md. On the sphere they cannot be lowered.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skwlra import adaptive_sgd, confinement, riemannian_sgd
from skwlra._backend.kernels.entrywise import CellDistribution
from skwlra._models.riemannian.paper.history import loss_and_gradient
from skwlra._optim import stiefel
from verification._claim import Context
from verification._literal import Array, sample_gradient
from verification._run_problems import LowRank, PrincipalAxis

# A point or a tangent vector of a product. Matrices are on Stiefel manifolds, and vectors are flat.
Parts = tuple[Array, ...]

# (κ, α, ε). The first keeps its steps long. In the last they shrink about 10,000-fold, and it is
# short steps that expose an error which does not vanish with them.
_RULES = (0.4, 10.0, 1 / 64), (0.3, 0.5, 1 / 4), (0.3, 1e-3, 1 / 2)


class Step(NamedTuple):
    """One step, `after` = R(`vector`) from `point`, where `vector` = −`rate`·∇f."""

    point: Parts
    vector: Parts
    after: Parts
    rate: float


@dataclass(frozen=True)
class Run:
    """The steps of one run, its F and ∇F, and constants that hold wherever it can go."""

    manifold: str
    steps: list[Step]
    cost: Callable[[Parts], float]
    gradient: Callable[[Parts], Parts]
    C1: float
    C2: float


def runs(context: Context, name: str, n_steps: int) -> Iterator[Run]:
    rng = context.rng(name)
    for _, rule in itertools.product(range(context.count(1, 10)), _RULES):
        yield _low_rank_run(rng, n_steps, *rule)
        yield _sphere_run(rng, n_steps, *rule)


def _low_rank_run(
    rng: np.random.Generator, n_steps: int, kappa: float, alpha: float, epsilon: float
) -> Run:
    problem = LowRank.draw(rng, (5, 4), (2.0, 1.0), 0.05, noise=0.2, missing=0.2)
    A, W, k, lambda_ = problem.A, problem.W, problem.k, problem.lambda_
    start, samples = problem.random_point(rng), problem.samples(rng, n_steps)
    given: dict[str, Any] = {"kappa": kappa, "alpha": alpha, "epsilon": epsilon}
    # A run returns only its last iterate, so there is one of each length.
    results = [
        adaptive_sgd(A, W, k, lambda_, n_steps=t, init=start, samples=samples, **given)
        for t in range(n_steps + 1)
    ]
    points = [(result.U, result.x, result.V) for result in results]
    steps = []
    for t, cell in enumerate(zip(*samples, strict=True)):
        rate = results[t].history["learning_rate"][-1]
        gradient = sample_gradient(A[cell], lambda_, *points[t], *cell)
        steps.append(Step(points[t], tuple(-rate * g for g in gradient), points[t + 1], rate))

    rho1 = confinement(np.max(A**2), k, lambda_, kappa, x0=start[1], bound="sharp").rho1
    rows, columns = np.nonzero(W)
    cells = CellDistribution(rows, columns, A[rows, columns], W[rows, columns])

    def cost(point: Parts) -> float:
        U, x, V = point
        return float(np.sum(W * (A - (U * x) @ V.T) ** 2) + lambda_ * (x @ x))

    def full_gradient(point: Parts) -> Parts:
        U, x, V = point
        return loss_and_gradient(cells, lambda_, (U, x, V))[1]

    constants = _low_rank_constants(problem, math.sqrt(rho1))
    return Run("Problem 3.3", steps, cost, full_gradient, *constants)


def _low_rank_constants(problem: LowRank, radius: float) -> tuple[float, float]:
    """C₁ and C₂ for steps between points with ‖x‖ ≤ `radius`."""
    heaviest, root2 = float(problem.W.max()), math.sqrt(2)
    by_P = 2 * (float(np.linalg.norm(problem.W * problem.A)) + heaviest * radius)
    by_factors = root2 * radius * by_P
    curvature = 2 * heaviest * (1 + 2 * radius**2) + by_P * (radius + root2) + 2 * problem.lambda_
    return 2 * root2 * by_factors + root2 * curvature, 2 * by_factors


class _Stiefel:
    """What `riemannian_sgd` needs of a manifold, with skwlra's retraction."""

    def norm(self, point: Array, vector: Array) -> float:
        return float(np.linalg.norm(vector))

    def retraction(self, point: Array, vector: Array) -> Array:
        return stiefel.retraction(point, vector)


def _sphere_run(
    rng: np.random.Generator, n_steps: int, kappa: float, alpha: float, epsilon: float
) -> Run:
    """The sphere is the Stiefel manifold of single columns."""
    problem = PrincipalAxis.draw(rng, 20, 3, noise=0.7)
    points, gradients = [], []

    def gradient(x: Array, rng: np.random.Generator) -> Array:
        points.append(x)
        gradients.append(problem.sample_gradient(x[:, 0], int(rng.integers(20)))[:, None])
        return gradients[-1]

    rule = {"alpha": alpha, "beta": (alpha / kappa) ** (1 / (0.5 + epsilon)), "epsilon": epsilon}
    result = riemannian_sgd(
        _Stiefel(), gradient, problem.start[:, None], n_steps=n_steps, random_state=rng, **rule
    )
    points.append(result.point)
    steps = [
        Step((points[t],), (-rate * gradients[t],), (points[t + 1],), rate)
        for t, rate in enumerate(result.history["learning_rate"])
    ]
    spread = float(np.ptp(np.linalg.eigvalsh(problem.covariance)))
    cost, full_gradient = partial(_axis_cost, problem), partial(_axis_gradient, problem)
    return Run("the sphere", steps, cost, full_gradient, 2 * spread, spread / 2)


def _axis_cost(problem: PrincipalAxis, point: Parts) -> float:
    return problem.cost(point[0][:, 0])


def _axis_gradient(problem: PrincipalAxis, point: Parts) -> Parts:
    return (stiefel.projection(point[0], -2 * problem.covariance @ point[0]),)
