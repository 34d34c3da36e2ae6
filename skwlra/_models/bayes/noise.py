"""Precisions that are estimated for each column, and shrunk towards a common trend."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, zeta

from skwlra._models.bayes.newton import climb
from skwlra._utils.typing import Array

# Of the logarithm of the shape, of the change in that of the typical variance, and of the slope.
_LOWEST, _HIGHEST = np.array([-3.0, -50.0, 0.0]), np.array([9.0, 50.0, 1.0])
# A gain in the evidence for each column that is not worth another step.
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Noise:
    """τ_j ~ Gamma(a, a·exp(level + slope·trend_j)), and the posteriors that data gives them."""

    parameters: Array  # log a, level and slope
    precisions: Array  # the posterior means
    evidence: float  # Σ_j log E[τ_j^(count_j / 2)·exp(−τ_j·squares_j / 2)]
    is_common: bool = False
    usual: Array | None = None  # the precisions, with the prior's for any column set aside


def fixed_noise(squares: Array) -> Noise:
    """A precision of one, where the weights are the entries' whole precisions."""
    return Noise(np.zeros(3), np.ones(len(squares)), -float(squares.sum()) / 2, True)


def common_noise(counts: Array, squares: Array, trend: Array) -> Noise:
    """The one best level, with a slope of one and no spread about the trend."""
    level = np.log(squares @ np.exp(-trend) / counts.sum())
    evidence = -counts @ (level + trend + 1) / 2
    return Noise(np.array([2.0, level, 1.0]), np.exp(-level - trend), float(evidence), True)


def column_noise(
    counts: Array, squares: Array, trend: Array, start: Array | None, steps: int = 5
) -> Noise:
    """Raise the evidence from the parameters `start`. Columns without a count get the prior."""
    seen = counts > 0
    halves, log_squares, slopes = counts[seen] / 2, np.log(squares[seen] / 2), trend[seen]
    distinct, repeats = np.unique(halves, return_counts=True)
    # How each column's log rate depends on the parameters.
    design = np.stack([np.ones_like(slopes), np.ones_like(slopes), slopes])

    def evidence(parameters: Array) -> tuple[float, Array, Array]:
        shape, log_rates = np.exp(parameters[0]), parameters @ design
        shapes, ratios = shape + halves, log_squares - log_rates
        excess = np.maximum(ratios, 0.0) + np.log1p(np.exp(-np.abs(ratios)))
        shares = np.exp(-excess)  # the prior's part of each posterior rate
        value = repeats @ (gammaln(shape + distinct) - gammaln(shape))
        value -= halves @ log_rates + shapes @ excess
        by_shape = shape * (repeats @ (digamma(shape + distinct) - digamma(shape)) - excess.sum())
        gradient = design @ (shape - shapes * shares)
        gradient[0] += by_shape
        hessian = (design * (shapes * shares * (shares - 1))) @ design.T
        mixed = shape * (design @ (1 - shares))
        hessian[0] += mixed
        hessian[:, 0] += mixed
        hessian[0, 0] += by_shape + shape**2 * repeats @ (
            zeta(2, shape + distinct) - zeta(2, shape)
        )
        return value, gradient, hessian

    if start is None:
        start = np.array([0.0, np.median(log_squares - np.log(halves)), 0.0])
        steps = 50
    level = np.array([0.0, start[1], 0.0])
    bounds = level + _LOWEST, level + _HIGHEST
    found, value = climb(evidence, start, bounds, steps, _NEGLIGIBLE * len(halves))
    shape = np.exp(found[0])
    rates = np.exp(found[0] + found[1] + found[2] * trend) + seen * squares / 2
    return Noise(found, (shape + counts / 2) / rates, float(value))
