"""Random points of small problems, and what skwlra computes at them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from skwlra import adaptive_sgd
from skwlra._backend.kernels.entrywise import CellDistribution
from skwlra._models.riemannian.paper.history import SGDResult, loss_and_gradient
from skwlra._optim import stiefel
from verification import _literal
from verification._literal import Array, Point

# (m, n, k), with rank 1, square factors and a wide matrix among them.
_SHAPES = ((5, 4, 2), (3, 2, 1), (4, 4, 4), (3, 7, 3), (12, 9, 5))


@dataclass(frozen=True)
class Trial:
    """A problem, a point of its manifold, and a cell of positive weight."""

    A: Array
    W: Array
    lambda_: float
    point: Point
    cell: tuple[int, int]

    @property
    def k(self) -> int:
        return len(self.point[1])

    def cost(self, point: Point) -> float:
        """The paper's g for this cell."""
        return _literal.sample_cost(self.A[self.cell], self.lambda_, *point, *self.cell)

    def gradient(self) -> Point:
        """skwlra's ∇g for this cell."""
        cells = CellDistribution(
            *(np.array([part]) for part in (*self.cell, self.A[self.cell], 1.0))
        )
        return loss_and_gradient(cells, self.lambda_, self.point)[1]

    def step(self, eta: float) -> SGDResult:
        """skwlra's compiled step on this cell. The history starts at this point."""
        samples = [self.cell[0]], [self.cell[1]]
        problem = self.A, self.W, self.k, self.lambda_
        return adaptive_sgd(*problem, n_steps=1, kappa=eta, init=self.point, samples=samples)


def trials(rng: np.random.Generator, count: int) -> Iterator[Trial]:
    for index in range(count):
        m, n, k = _SHAPES[index % len(_SHAPES)]
        cell = int(rng.integers(m)), int(rng.integers(n))
        W = rng.uniform(0.1, 1, (m, n)) * (rng.random((m, n)) < 0.7)
        W[cell] = 1
        U, V = (_literal.qf(rng.standard_normal((size, k))) for size in (m, n))
        # A QR routine's own signs would hide a missing sign fix, so draw them too.
        U, V = U * rng.choice([-1, 1], k), V * rng.choice([-1, 1], k)
        point = U, 2 * rng.standard_normal(k), V
        yield Trial(2 * rng.standard_normal((m, n)), W, 10 ** rng.uniform(-2, 0), point, cell)


def unit_tangent(point: Point, rng: np.random.Generator) -> Point:
    Y, x_hat, Z = (rng.standard_normal(part.shape) for part in point)
    tangent = _literal.project(point[0], Y), x_hat, _literal.project(point[2], Z)
    return scaled(tangent, 1 / norm(tangent))


def retract(point: Point, tangent: Point) -> Point:
    """Definition 3.10, by skwlra's retraction."""
    (U, x, V), (Y, x_hat, Z) = point, tangent
    return stiefel.retraction(U, Y), x + x_hat, stiefel.retraction(V, Z)


def scaled(tangent: Point, factor: float) -> Point:
    return factor * tangent[0], factor * tangent[1], factor * tangent[2]


def norm(parts: Iterable[Array]) -> float:
    return math.hypot(*(np.linalg.norm(part) for part in parts))


def distance(first: Iterable[Array], second: Iterable[Array]) -> float:
    return norm(a - b for a, b in zip(first, second, strict=True))


def worst(errors: Iterable[float]) -> float:
    """The largest. Unlike `max`, this keeps a NaN."""
    return float(np.max(list(errors)))
