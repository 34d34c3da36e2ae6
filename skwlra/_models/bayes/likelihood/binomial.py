"""The expected log density s·x − (s + f)·log(1 + eˣ) of s successes and f failures, for normal x.

It is that of shares with the log odds x, and of negative binomial counts. It falls only linearly
far from its peak, so no entry can pull with unbounded force.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from skwlra._backend.gaussians import spans
from skwlra._utils.typing import Array

# The poles at ±iπ give nodes h apart an error of about exp(−2π²/h). With eight, h is 1.1 deviations
# of x, so the error is 1e-4 at a deviation of two.
_NODES = 8
# Between these, differences across the nodes keep half their digits, and no exponential overflows.
_LEAST_DEVIATION, _MOST_DEVIATION = 1e-6, 100.0
# Of the values at all nodes, which a caller has in the cache at once.
_ARRAYS = 4


@cache
def _normal_nodes(count: int) -> tuple[Array, Array]:
    points, masses = roots_hermitenorm(count)
    return points, masses / masses.sum()


def at_nodes(
    count: int, means: Array, deviations: Array
) -> Iterator[tuple[slice, Array, Array, Array]]:
    """For a few normal variables at a time: which, their values at `count` Gauss-Hermite points in
    as many rows, and the standard points with their probabilities."""
    points, masses = _normal_nodes(count)
    for span in spans(len(means), count * _ARRAYS):
        yield span, means[span] + points[:, None] * deviations[span], points, masses


class Trials(NamedTuple):
    """Each entry's log odds are its predictor less its `origin`."""

    successes: Array
    failures: Array
    origins: Array

    def take(self, positions: Array) -> "Trials":
        return Trials(*(field[positions] for field in self))

    def guesses(self, predictors: Array) -> Array:
        """Of each entry alone, under a Beta prior of about unit variance at those `predictors`."""
        odds = predictors - self.origins
        return (
            self.origins
            + np.logaddexp(np.log1p(self.successes), odds)
            - np.logaddexp(np.log1p(self.failures), -odds)
        )


class Expected(NamedTuple):
    logs: Array  # the log densities, without their constants
    slopes: Array  # their derivatives by the mean
    curvatures: Array  # minus twice those by the variance
    chances: Array  # of a success
    softplus: Array  # E[log(1 + eˣ)]


def expected(trials: Trials, means: Array, variances: Array) -> Expected:
    """For predictors with those moments. The derivatives are exactly those of the quadrature."""
    odds = means - trials.origins
    deviations = np.clip(np.sqrt(variances), _LEAST_DEVIATION, _MOST_DEVIATION)
    # These are of the rarer outcome, whose chance keeps its digits however small it is.
    centers, (softplus, chances, bends) = -np.abs(odds), np.zeros((3, len(odds)))
    for span, nodes, points, masses in at_nodes(_NODES, centers, deviations):
        ratios = np.exp(nodes, out=nodes)
        softplus[span] = masses @ np.log1p(ratios)
        ratios /= 1 + ratios
        chances[span], bends[span] = masses @ ratios, masses * points @ ratios
    likely, totals = odds > 0, trials.successes + trials.failures
    rare = np.where(likely, trials.failures, trials.successes)
    return Expected(
        logs=rare * centers - totals * softplus,
        slopes=np.where(likely, -1.0, 1.0) * (rare - totals * chances),
        curvatures=totals * bends / deviations,
        chances=np.where(likely, 1 - chances, chances),
        softplus=softplus + np.maximum(odds, 0.0),
    )
