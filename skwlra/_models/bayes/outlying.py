"""Training rows so unlike the rest that they have bent the components towards themselves.

Such a row is predicted well by components that it alone needs. To be found, it has to be judged
under the prior of the other rows.
"""

from dataclasses import replace

import numpy as np
from scipy.special import betainccinv

from skwlra._backend.gaussians import Gaussians, unpack
from skwlra._backend.uncertain_regression import UncertainRegression
from skwlra._data.entries import Entries
from skwlra._models.bayes.prior import Prior
from skwlra._utils.typing import Array

# The chance that normal rows are taken to have an outlier among them.
_FALSE_ALARM = 0.01


def whitened_squares(means: Array, variances: Array) -> Array:
    return means**2 @ (1 / variances)


def outlying_limit(size: int, n_rows: int) -> float:
    """For those squares. Leverages have a Beta distribution in a normal sample (Wilks, 1963)."""
    if not 0 < size < n_rows - 1:
        return np.inf
    return n_rows * betainccinv(size / 2, (n_rows - size - 1) / 2, _FALSE_ALARM / n_rows)


def moments(rows: Gaussians) -> tuple[int, Array, Array]:
    """The count, Σ E[u] and Σ E[u·uᵀ]."""
    squares = rows.means.T @ rows.means + unpack(rows.covariances.sum(axis=0), rows.size)
    return len(rows.means), rows.means.sum(axis=0), squares


def ordinary_prior(
    variances: Array, count: float, total: Array, squares: Array
) -> tuple[Array, Array]:
    """From the ordinary rows' `moments`: their mean, and the precision that they add."""
    mean, roots = total / count, np.sqrt(variances)
    white = (squares / count - np.outer(mean, mean)) / np.outer(roots, roots)
    shares, axes = np.linalg.eigh(white)
    added = 1 / np.clip(shares, np.finfo(float).eps, 1.0) - 1
    return mean, (axes * added) @ axes.T / np.outer(roots, roots)


def as_ordinary(
    problem: UncertainRegression, entries: Entries, mean: Array, added: Array
) -> tuple[UncertainRegression, Entries]:
    """With the rows' prior, whose mean is zero, narrowed by an `ordinary_prior`."""
    precision = problem.prior_precision + added
    covariance = Prior(mean, precision).precision()
    if entries.row_shifts is not None:
        shifts = entries.row_shifts @ problem.prior_precision @ covariance
        entries = replace(entries, row_shifts=shifts)
    return replace(
        problem, prior_precision=precision, prior_mean=covariance @ added @ mean
    ), entries
