"""Newton's method for a few parameters within bounds.

It runs in every sweep, from a start that is nearly right. SciPy's optimisers would take several
times as many evaluations.
"""

from collections.abc import Callable

import numpy as np

from skwlra._utils.typing import Array

# The parameters are logarithms or exponents, so a quadratic says little beyond this distance.
_LONGEST_STEP = 2.0
_MOST_HALVINGS = 20


def climb(
    function: Callable[[Array], tuple[float, Array, Array]],
    point: Array,
    bounds: tuple[Array, Array],
    steps: int,
    negligible: float,
) -> tuple[Array, float]:
    """A point that is no lower, and its value. `function` also gives the gradient and Hessian."""
    value, gradient, hessian = function(point)
    for _ in range(steps if np.isfinite(value) else 0):  # the caller then undoes its sweep
        step = _step(gradient, hessian, point <= bounds[0], point >= bounds[1], negligible)
        if not step @ gradient > negligible:
            break
        for _ in range(_MOST_HALVINGS):
            trial = np.clip(point + step, *bounds)
            if (found := function(trial))[0] > value:
                point, (value, gradient, hessian) = trial, found
                break
            step /= 2
        else:
            break
    return point, value


def _step(gradient: Array, hessian: Array, lowest: Array, highest: Array, least: float) -> Array:
    """Uphill, whatever the curvature's sign, and not out of the bounds that have been reached."""
    free = ~np.where(gradient < 0, lowest, highest)
    while True:
        values, vectors = np.linalg.eigh(hessian * np.outer(free, free))
        slopes = (gradient * free) @ vectors
        curvatures = np.maximum(np.abs(values), np.abs(slopes) / _LONGEST_STEP + least)
        step = free * (vectors @ (slopes / curvatures))
        blocked = free & np.where(step < 0, lowest, highest)
        if not blocked.any():
            return step
        free &= ~blocked
