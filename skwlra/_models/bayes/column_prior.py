"""The columns' prior, where each column has two variances of its own beside the shared ones.

The loadings v of column j are normal about g·m, with the covariance Σ. Dividing columns by their
sizes makes them alike, but a size is an estimate, so g is normal about one with the variance s_j².
Given v, the offset is normal about c + β·v, with the variance ψ + d_j. A `Prior` holds what the
columns share, which is the joint prior of a column with s_j = d_j = 0.
"""

import numpy as np

from skwlra._backend.gaussians import Gaussians, pack, packed_length, triangle, unpack
from skwlra._models.bayes.prior import Prior, PriorFit
from skwlra._utils.typing import Array

# Of ψ, for columns of size one. It stays well above the rounding of a joint covariance.
_LEAST_VARIANCE = 1e-10


def _conditional(prior: Prior) -> tuple[Array, float]:
    """The vector (−β, 1), and ψ."""
    whitening = prior.whitening
    return whitening[-1] / whitening[-1, -1], whitening[-1, -1] ** -2.0


def _of_loadings(prior: Prior, rank: int) -> Prior:
    return Prior(prior.mean[:rank], prior.covariance[:rank, :rank])


def _size_terms(prior: Prior, size_variances: Array) -> tuple[Array, Array]:
    """p = Σ⁻¹·m, and each Var(g | v). Without g, the precision of v is Σ⁻¹ − Var(g | v)·p·pᵀ."""
    white = prior.whitening @ prior.mean
    return white @ prior.whitening, size_variances / (1 + size_variances * (white @ white))


def precisions(
    prior: Prior, rank: int, own_variances: Array, size_variances: Array
) -> tuple[Array, list[tuple[Array, Array]]]:
    """The shared and the own ones, as `solve_from_sums` takes them."""
    whitening, n_offsets = prior.whitening[:rank], len(prior.mean) - rank
    pull, doubts = _size_terms(_of_loadings(prior, rank), size_variances)
    own = [(np.pad(pull, (0, n_offsets)), -doubts)] if doubts.any() else []
    if n_offsets:
        axis, shared = _conditional(prior)
        own.append((axis, 1 / (shared + own_variances)))
    return whitening.T @ whitening, own


def _refitted_loadings(
    before: Prior, size_variances: Array, loadings: Gaussians, log_determinant_sum: float
) -> PriorFit:
    """A step of EM, in which the factors g are the hidden variables."""
    means, (count, size) = loadings.means, loadings.means.shape

    def summed(weights: Array) -> Array:
        return unpack(weights @ loadings.covariances, size)

    pull, doubts = _size_terms(before, size_variances)
    factors, spread = 1 + doubts * ((means - before.mean) @ pull), summed(np.ones(count))
    # The sums of Cov(v, g) and Var(g).
    shared, variance = summed(doubts) @ pull, doubts.sum() + pull @ summed(doubts**2) @ pull
    mean = (factors @ means + shared) / (factors @ factors + variance)
    deviations = means - np.outer(factors, mean)
    scatter, crossed = deviations.T @ deviations, np.outer(mean, variance / 2 * mean - shared)
    prior = Prior(mean, (scatter + spread + crossed + crossed.T) / count)

    whitening, (pull, doubts) = prior.whitening, _size_terms(prior, size_variances)
    trace = np.sum(((means - mean) @ whitening.T) ** 2) + np.vdot(whitening @ spread, whitening)
    trace -= doubts @ ((means - mean) @ pull) ** 2 + pull @ summed(doubts) @ pull
    logs = np.log1p(size_variances * (mean @ pull)) - 2 * np.log(np.diagonal(whitening)).sum()
    divergence = float(trace - count * size + logs.sum() - log_determinant_sum) / 2
    return PriorFit(prior, scatter / count, divergence)


def refitted(
    before: Prior,
    rank: int,
    own_variances: Array,
    size_variances: Array,
    columns: Gaussians,
    log_determinant_sum: float,
) -> PriorFit:
    """A better prior of the loadings, the best c and β at the old ψ, and then a better ψ."""
    size = columns.size
    loadings = Gaussians(columns.means[:, :rank], columns.covariances[:, : packed_length(rank)])
    of_loadings = _refitted_loadings(
        _of_loadings(before, rank), size_variances, loadings, log_determinant_sum
    )
    if size == rank:
        return of_loadings
    shared = _conditional(before)[1]
    weights = 1 / (shared + own_variances)
    weights /= weights.sum()
    center = weights @ columns.means
    deviations = columns.means - center
    moments = (deviations.T * weights) @ deviations + unpack(weights @ columns.covariances, size)
    axis = _conditional(Prior(center, moments))[0]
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
