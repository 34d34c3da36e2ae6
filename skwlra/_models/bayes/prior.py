"""The Gaussian prior that all rows share, or all columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from skwlra._backend.gaussians import unpack
from skwlra._utils.typing import Array

# With fewer columns than components, a fitted covariance tends to a singular one.
_JITTER = 1 + 1e-12
# A deviation that changes faster than this in a sweep needs no push.
MOST_GROWTH = 1.5


@dataclass(frozen=True)
class Prior:
    mean: Array
    covariance: Array

    @cached_property
    def whitening(self) -> Array:
        """The inverse of the covariance's Cholesky factor."""
        size, jittered = len(self.mean), self.covariance.copy()
        if size == 0:
            return jittered
        jittered.flat[:: size + 1] = jittered.diagonal() * _JITTER + 1e-200
        return dtrtri(np.linalg.cholesky(jittered), lower=True)[0]

    def precision(self) -> Array:
        whitening = self.whitening
        return whitening.T @ whitening

    def mapped(self, matrix: Array, shift: Array) -> "Prior":
        return Prior(matrix @ self.mean + shift, matrix @ self.covariance @ matrix.T)

    def pushed(self, earlier: "Prior", momentum: float) -> "Prior":
        """Further along the geodesic from `earlier`. A vanishing variance falls slowly in EM."""
        root = np.linalg.inv(self.whitening)
        _, ratios, axes = np.linalg.svd(earlier.whitening @ root)
        root = root @ axes.T * np.clip(ratios, 1 / MOST_GROWTH, MOST_GROWTH) ** momentum
        return Prior(self.mean + momentum * (self.mean - earlier.mean), root @ root.T)


class PriorFit(NamedTuple):
    prior: Prior
    scatter: Array  # the part of its covariance that the posterior means account for
    divergence: float  # the sum of the posteriors' KL divergences from it


def fit_prior(
    count: int, mean: Array, deviations: Array, covariance_sum: Array, log_determinant_sum: float
) -> PriorFit:
    """The best prior about `mean`, for lines whose means differ from it by `deviations`.

    Any matrix with the same inner products of its columns can stand in for those.
    """
    size = len(mean)
    scatter, spread = deviations.T @ deviations / count, unpack(covariance_sum / count, size)
    prior = Prior(mean, scatter + spread)
    whitening = prior.whitening
    trace = np.sum((deviations @ whitening.T) ** 2) + count * np.vdot(whitening @ spread, whitening)
    log_ratio = -2 * count * np.log(np.diagonal(whitening)).sum() - log_determinant_sum
    return PriorFit(prior, scatter, float(trace - count * size + log_ratio) / 2)
