"""Features as a design matrix, and what the missing ones add to a line's prior covariance.

A missing feature is zero in the design. That misses the line's prior mean by Aᵀ·f, over the missing
features f and their coefficients A, which adds Aᵀ·E[f·fᵀ]·A to the covariance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack

from skwlra._backend.gaussians import Gaussians, pack, spans, triangle, unpack
from skwlra._backend.products import DENSE
from skwlra._backend.uncertain_regression import inverted
from skwlra._models.bayes.prior import Prior
from skwlra._models.bayes.side.prior import Side
from skwlra._optim.monitor import Monitor
from skwlra._selection.search import SETTLED
from skwlra._utils.typing import Array

Fit = TypeVar("Fit")

# In nats a line: the KL divergence of a Gaussian whose variance is off by the share `SETTLED`.
_TOL = SETTLED**2 / 4


@dataclass(frozen=True)
class FeatureTable:
    matrix: Any
    missing: Array  # for each line, which of the user's features it lacks
    owners: Array  # which of those each column of the matrix comes from, but the constant last one
    moments: Any = None  # the training lines' `second_moments`

    def take(self, lines: Array) -> "FeatureTable":
        return replace(self, matrix=self.matrix[lines], missing=self.missing[lines])

    def second_moments(self) -> tuple[tuple[Array, ...], tuple[int, int]]:
        """The CSR arrays and shape of [L, R], where E[f·fᵀ] = L·Rᵀ with the fewest columns."""
        counts = np.maximum(np.sum(~self.missing, axis=0), 1)
        root = (self.matrix[:, :-1] * counts[self.owners] ** -0.5).T
        width, n_lines = root.shape
        halves = (root, root) if n_lines < width else (eye_array(width), root @ root.T)
        joined = hstack([csr_array(half) for half in halves], format="csr")
        return (joined.data, joined.indices, joined.indptr), joined.shape

    def doubts(self, coefficients: Array) -> Array | None:
        """The packed covariance that each line gains, if any does."""
        if self.moments is None or not self.missing.any():
            return None
        moments, half = csr_array(*self.moments), self.moments[1][1] // 2
        moments = moments.toarray() if moments.nnz > DENSE * np.prod(moments.shape) else moments
        patterns, which = np.unique(self.missing, axis=0, return_inverse=True)
        lacked = (np.flatnonzero(pattern[self.owners]) for pattern in patterns)
        images = (moments[at].T @ coefficients[at] for at in lacked)
        return np.array([pack(image[:half].T @ image[half:]) for image in images])[which.ravel()]


def converged(step: Callable[[Fit], tuple[Fit, float]], fit: Fit, n_lines: int) -> Fit:
    """Repeat a `step` of EM, which gives a better prior for `n_lines` and a cost in nats."""
    monitor = Monitor(round(1 / _TOL), _TOL)
    while monitor.running:
        fit, cost = step(fit)
        monitor.log(cost)
        monitor.stop_if_below(monitor.extrapolated_gain(), n_lines)
    return fit


def complete_covariance(side: Side, lines: Gaussians, table: FeatureTable) -> Array:
    """The prior covariance of a line that lacks no feature, by EM from that of all `lines`.

    Those are measured from the prior's mean.
    """
    if not (table.missing.any() and (size := lines.size)):
        return side.covariance
    whitening, origin = Prior(np.zeros(size), side.covariance).whitening, np.zeros(size)
    misses = replace(lines, means=lines.means - side.shifts).mapped(whitening, origin)
    terms, lacking = side.mapped(whitening).terms, table.missing.sum(axis=1) > 0
    doubts: Any = table.take(lacking).doubts(terms[0].coefficients)
    first, second, _ = triangle(size)
    squares = misses.covariances + misses.means[:, first] * misses.means[:, second]
    settled = unpack(squares[~lacking].sum(axis=0), size)
    settled += sum(term.ridge * term.coefficients.T @ term.coefficients for term in terms)
    squares = squares[lacking]

    def step(covariance: Array) -> tuple[Array, float]:
        total, cost = settled.copy(), np.sum(~lacking) * np.linalg.slogdet(covariance)[1]
        cost += np.trace(np.linalg.solve(covariance, settled))
        for span in spans(len(doubts), size**2):
            precisions = inverted(pack(covariance) + doubts[span], size)
            gains, own = covariance @ precisions, unpack(squares[span], size)
            total += np.sum(gains @ (own @ gains.mT + unpack(doubts[span], size)), axis=0)
            cost += np.vdot(precisions, own) - np.linalg.slogdet(precisions)[1].sum()
        return (total + total.T) / (2 * len(lacking)), cost / 2

    root = np.linalg.inv(whitening)
    return root @ converged(step, np.eye(size), len(lacking)) @ root.T
