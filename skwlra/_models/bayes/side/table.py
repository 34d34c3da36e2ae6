"""Features as a design matrix, and what the missing ones add to a line's prior covariance.

A missing feature is zero in the design. That misses the line's prior mean by Aᵀ·f, over the missing
features f and their coefficients A, which adds Aᵀ·E[f·fᵀ]·A to the covariance.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from skwlra._backend.gaussians import Gaussians, pack, packed_length, spans, triangle, unpack
from skwlra._backend.uncertain_regression import inverted
from skwlra._models.bayes.prior import Prior
from skwlra._models.bayes.side.prior import Side
from skwlra._utils.typing import Array

EM_STEPS = 30  # for a prior that is refitted to settled posteriors


@dataclass(frozen=True)
class FeatureTable:
    matrix: Any
    missing: Array  # for each line, which of the user's features it lacks
    owners: Array  # which of those each column of the matrix comes from, but the constant last one
    moments: Any = None  # the training lines' `second_moments`

    def take(self, lines: Array) -> "FeatureTable":
        return replace(self, matrix=self.matrix[lines], missing=self.missing[lines])

    def second_moments(self) -> Any:
        """E[f·fᵀ] as the arrays of a CSR matrix. Dense features may be many, and get a root."""
        counts = np.maximum(np.sum(~self.missing, axis=0), 1)
        scaled = self.matrix[:, :-1] * counts[self.owners] ** -0.5
        if not issparse(scaled):
            return np.linalg.qr(scaled, mode="r")
        gram = csr_array(scaled.T @ scaled)
        return gram.data, gram.indices, gram.indptr

    def doubts(self, coefficients: Array) -> Array | None:
        """The packed covariance that each line gains, if any does."""
        if self.moments is None or not self.missing.any():
            return None
        is_root = not isinstance(self.moments, tuple)
        moments = self.moments if is_root else csr_array(self.moments, (len(self.owners),) * 2)
        patterns, which = np.unique(self.missing, axis=0, return_inverse=True)
        doubts = np.empty((len(patterns), packed_length(coefficients.shape[1])))
        for doubt, pattern in zip(doubts, patterns, strict=True):
            at = np.flatnonzero(pattern[self.owners])
            own = coefficients[:-1] * pattern[self.owners, None]
            image = moments[:, at] @ own[at] if is_root else moments[at] @ own
            doubt[:] = pack((image if is_root else own[at]).T @ image)
        return doubts[which.ravel()]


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
    covariance, squares = np.eye(size), squares[lacking]
    for _ in range(EM_STEPS):
        total = settled.copy()
        for span in spans(len(doubts), size**2):
            gains = covariance @ inverted(pack(covariance) + doubts[span], size)
            own = gains @ (unpack(squares[span], size) @ gains.mT + unpack(doubts[span], size))
            total += own.sum(axis=0)
        covariance = (total + total.T) / (2 * len(lacking))
    root = np.linalg.inv(whitening)
    return root @ covariance @ root.T
