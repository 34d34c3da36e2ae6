"""The columns' prior, where each column's offset has a variance of its own beside the shared one.

Given its loadings v, the offset of column j is normal about m + β·v, with the variance ψ + d_j.
A `Prior` holds what the columns share, which is the joint prior of a column with d_j = 0.
"""

import numpy as np

from skwlra._backend.gaussians import Gaussians, pack, packed_length, triangle, unpack
from skwlra._models.bayes.prior import Prior, PriorFit, fit_column_prior
from skwlra._utils.typing import Array

# Of ψ, for columns of size one. It stays well above the rounding of a joint covariance.
_LEAST_VARIANCE = 1e-10


def _conditional(prior: Prior) -> tuple[Array, Array, float]:
    """The loadings' whitening, the vector (−β, 1), and ψ."""
    whitening = prior.whitening
    return whitening[:-1], whitening[-1] / whitening[-1, -1], whitening[-1, -1] ** -2.0


def precisions(prior: Prior, own_variances: Array) -> tuple[Array, tuple[Array, Array]]:
    """The shared and the own ones, as `solve_from_sums` takes them."""
    whitening, axis, shared = _conditional(prior)
    return whitening.T @ whitening, (axis, 1 / (shared + own_variances))


def refitted(
    before: Prior,
    own_variances: Array,
    columns: Gaussians,
    log_determinant_sum: float,
    unloaded: float,
) -> PriorFit:
    """The best prior of the loadings, the best m and β at the old ψ, and then a better ψ."""
    (count, size), rank = columns.means.shape, columns.size - 1
    spread = (np.ones(count) @ columns.covariances)[: packed_length(rank)]
    of_loadings = fit_column_prior(columns.means[:, :rank], spread, log_determinant_sum, unloaded)
    shared = _conditional(before)[2]
    weights = 1 / (shared + own_variances)
    weights /= weights.sum()
    center = weights @ columns.means
    deviations = columns.means - center
    moments = (deviations.T * weights) @ deviations + unpack(weights @ columns.covariances, size)
    axis = _conditional(Prior(center, moments))[1]
    squares = columns.covariances @ (pack(np.outer(axis, axis)) * triangle(size)[2])
    squares = np.maximum(squares, 0.0) + (deviations @ axis) ** 2

    def cost(variance: float) -> float:
        totals = variance + own_variances
        return float(np.sum(np.log(totals) + squares / totals - 1) / 2)

    # The whole step is exact if no column has a variance of its own. Half of it cannot fail.
    ratio = weights @ (squares / (shared + own_variances))
    shared = min((max(shared * ratio**step, _LEAST_VARIANCE) for step in (1.0, 0.5)), key=cost)
    lift = np.vstack([np.eye(rank), -axis[:rank]])
    prior = of_loadings.prior.mapped(lift, np.append(np.zeros(rank), axis @ center))
    prior.covariance[-1, -1] += shared
    return of_loadings._replace(prior=prior, divergence=of_loadings.divergence + cost(shared))
