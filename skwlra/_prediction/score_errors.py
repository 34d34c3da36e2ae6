"""How far the scores that a `RidgeModel` returns may be from a row's true ones.

The true scores are the coordinates of the row's noiseless signal on the fitted components. Under
a Gaussian prior, the mean square of the error is their posterior variance, plus the square of the
distance from the returned scores to the posterior mean. The second term holds what a penalty has
taken off, and what a short row has overfitted.
"""

from dataclasses import dataclass, replace

import numpy as np

from skwlra._backend.cells import in_cells, matrix_of, standardized
from skwlra._backend.gaussians import spans, triangle, unpack
from skwlra._backend.linked_regression import LinkedRegression
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.source import Source
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._utils.memory import check_result_fits
from skwlra._utils.typing import Array

_FLOAT64 = np.finfo(np.float64)


@dataclass(frozen=True)
class ScoreErrors:
    """Its numbers are in the solvers' units, and it is fit for pickling."""

    model: RidgeModel
    noise: float  # the variance of √w·r
    spreads: Array  # the root mean square of each true score, with any row offset first
    masses: Array  # each column's Σ w over the training rows
    centers: Array | float = 0.0  # of the prior, whose deviations are the `spreads`

    def __call__(self, part: Source, weight_unit: float | Array) -> Array:
        """For rows in memory, in the units and the order of `transform`."""
        size, entries = len(self.spreads), part.entries
        # Without its ridge, the design keeps the components that the penalty removed.
        whole = replace(self.model, ridge=np.zeros_like(self.model.ridge))
        regression = whole.regression(weight_unit, _FLOAT64.dtype)
        to_data = self.model.in_data_units(np.eye(size))
        scores = self.model.transform(part, weight_unit) @ np.linalg.inv(to_data)

        first, second, _ = triangle(size)
        check_result_fits((entries.n_columns, len(first)), itemsize=8)
        design = regression.design * (self.spreads / np.sqrt(self.noise))
        pairs, errors = design[:, first] * design[:, second], np.empty(scores.shape)
        for span in spans(len(scores), max(size**2, entries.size // max(len(scores), 1))):
            own = entries.between(span.start, min(span.stop, len(scores)))
            precisions, slopes = self._evidence(own, regression, scores[span])
            grams, pulls = matrix_of(own, precisions) @ pairs, matrix_of(own, slopes) @ design
            errors[span] = self._white_errors(
                grams, pulls / np.sqrt(self.noise), scores[span] / self.spreads
            )
        return ((errors * self.spreads) @ to_data).astype(part.dtype, copy=False)

    def _working(
        self, entries: Entries, regression: Regression, scores: Array
    ) -> tuple[Array, Array]:
        """The curvature of half of each entry's loss, and minus its slope."""
        values, weights = standardized(entries, regression.scaling)
        if isinstance(regression, LinkedRegression):
            _, means, variances = regression.family.moments(regression.predictors(entries, scores))
            return weights * variances, weights * (entries.values - means)
        residuals = values - in_cells(entries, scores, regression.design)
        weights *= self.model.loss.factors(weights * residuals**2)
        return weights, weights * residuals

    def _evidence(
        self, entries: Entries, regression: Regression, scores: Array
    ) -> tuple[Array, Array]:
        """The same, for loadings that are themselves estimates.

        A column is a regression on the scores, so its prediction for a row has the variance
        noise·(1 + Σ (score / spread)²) / mass. That limits what even an exact entry can say.
        """
        precisions, slopes = self._working(entries, regression, scores)
        rank = len(self.model.ridge)
        leverages = 1 + np.sum((scores / self.spreads)[:, -rank:] ** 2, axis=1)
        masses = self.masses[entries.indices]
        shares = masses / (masses + precisions * entries.by_entry(leverages) + _FLOAT64.tiny)
        return precisions * shares, slopes * shares

    def _white_errors(self, grams: Array, pulls: Array, scores: Array) -> Array:
        """In coordinates whose prior has unit variances. The `grams` are packed."""
        values, vectors = np.linalg.eigh(unpack(grams, scores.shape[1]))
        # An eigenvalue within rounding of zero is a direction that the row leaves open.
        known = values > scores.shape[1] * _FLOAT64.eps * values[:, -1:]
        shares = 1 / (1 + known * values)
        along = known * np.einsum("iab,ia->ib", vectors, pulls)
        along -= np.einsum("iab,ia->ib", vectors, scores - self.centers / self.spreads)
        moves = self._allowed(np.einsum("iab,ib->ia", vectors, shares * along), grams, scores)
        return np.sqrt(np.einsum("iab,ib->ia", vectors**2, shares) + moves**2)

    def _allowed(self, moves: Array, grams: Array, scores: Array) -> Array:
        """The `moves` from the scores to the posterior's mode, once any bounds are heeded."""
        return moves
