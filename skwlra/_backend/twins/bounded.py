"""Small quadratic problems with non-negative unknowns, along the last axis.

A singular problem has many minima. This takes the kernel's path, and so ends at the same one.
"""

import numpy as np

from skwlra._backend.gaussians import packed_places
from skwlra._backend.kernels.bounded import FLAT, JITTER, LEAST_DIAGONAL, STEPS_PER_UNKNOWN, SWEEPS
from skwlra._backend.twins.cholesky import back_substitute, diagonal_of, factorize
from skwlra._utils.typing import Array


def _slopes(problem: Array, point: Array) -> Array:
    """b − G·point."""
    return problem[:, -1] - np.einsum("abi,bi->ai", problem[:, :-1], point)


def _swept(problem: Array, start: Array) -> Array:
    """After some sweeps of coordinate descent."""
    rules = problem / diagonal_of(problem)[:, None]
    rules[:, :-1] *= -1
    diagonal_of(rules)[:] = 0.0
    point = np.ones(problem.shape[1:])
    point[:-1] = start
    for rule, own in list(zip(rules, point, strict=False)) * SWEEPS:
        np.maximum(np.add.reduce(rule * point), 0.0, out=own)
    return point[:-1]


def _solve_free(problem: Array, free: Array) -> Array:
    """The minimum with zeros wherever `free` is False."""
    system = problem * free[:, None]
    system[:, :-1] *= free
    diagonal_of(system)[:] = diagonal_of(problem)
    factorize(system)
    return back_substitute(system)


def _step(problem: Array, point: Array, free: Array) -> tuple[Array, Array, Array]:
    """One of Lawson and Hanson's steps: the new points, their slopes, and which have to go on."""
    target = _solve_free(problem, free)
    negative = target < 0
    going = np.logical_or.reduce(negative)
    if going.any():  # go towards the target until an unknown reaches zero
        shares = np.where(negative, point / (point - target), np.inf)
        share = np.minimum(shares.min(axis=0), 1.0)
        target = np.maximum((1 - share) * point + share * target, 0.0)
        blockers = len(point) - 1 - shares[::-1].argmin(axis=0)[going], going
        target[blockers] = free[blockers] = 0
    slopes = _slopes(problem, target)
    gaining = ~(free | going) & (slopes > FLAT * abs(problem[:, -1]))
    if gaining.any():  # free the zero unknown that has the most to gain
        gains = np.where(gaining, slopes**2 / diagonal_of(problem), 0.0)
        released = gains.any(axis=0)
        free[gains.argmax(axis=0)[released], released] = True
        going |= released
    return target, slopes, going


def _minimize(problem: Array, point: Array) -> tuple[Array, Array]:
    """The minima, and their slopes."""
    free = point > 0
    point, slopes, going = _step(problem, point, free)
    rest = going.nonzero()[0]
    for _ in range(STEPS_PER_UNKNOWN * len(point) - 1):
        if not len(rest):
            break
        own = free.take(rest, axis=1)
        found = _step(problem.take(rest, axis=2), point.take(rest, axis=1), own)
        point[:, rest], slopes[:, rest], going = found
        free[:, rest], rest = own, rest[going]
    return point, slopes


def solve_nonnegative(
    grams: Array, sides: Array, ridge: Array, points: Array, *, inexact: bool = False
) -> Array:
    count, size = points.shape
    problem = np.empty((size, size + 1, count))
    problem[:, :size], problem[:, size] = grams.T[packed_places(size)], sides.T[:size]
    diagonal = diagonal_of(problem)
    diagonal *= JITTER
    diagonal += (ridge + LEAST_DIAGONAL)[:, None]
    point = _swept(problem, points.T)
    if inexact:
        slopes = _slopes(problem, point)
    else:
        point, slopes = _minimize(problem, point)
    points[:] = point.T
    return np.add.reduce(point * (problem[:, size] + slopes))
