"""The standard errors of contributions, which cannot be negative."""

import numpy as np

from skwlra._backend.cells import in_cells, matrix_of, standardized
from skwlra._backend.censored import CensoredRegression
from skwlra._backend.gaussians import unpack
from skwlra._backend.nonnegative import solve_nonnegative
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._models.nmf.model import NonnegativeModel
from skwlra._prediction.score_errors import ScoreErrors
from skwlra._utils.typing import Array


class ContributionErrors(ScoreErrors):
    """The variances are those without the bounds, which are no smaller."""

    def _working(
        self, entries: Entries, regression: Regression, scores: Array
    ) -> tuple[Array, Array]:
        if isinstance(regression, CensoredRegression) and entries.sides is not None:
            entries = regression.quadratic(entries, scores)
        return super()._working(entries, regression, scores)

    def _allowed(self, moves: Array, grams: Array, scores: Array) -> Array:
        modes, size = scores + moves, scores.shape[1]
        if len(rows := np.flatnonzero((modes < 0).any(axis=1))):
            sides = np.einsum("iab,ib->ia", unpack(grams[rows], size), modes[rows]) + modes[rows]
            bounded = np.zeros(sides.shape)
            solve_nonnegative(grams[rows], sides, np.ones(size), bounded)
            moves[rows] = bounded - scores[rows]
        return moves


class CountErrors(ContributionErrors):
    """For values whose variance is noise·rate / w."""

    def _working(
        self, entries: Entries, regression: Regression, scores: Array
    ) -> tuple[Array, Array]:
        """A rate of zero would be known exactly, so each variance counts one more count.

        That is the posterior mean of a rate under a flat prior. The factors share it equally.
        """
        values, weights = standardized(entries, regression.scaling)
        exposures = matrix_of(entries, weights) @ regression.design * len(self.spreads)
        more = np.divide(self.noise, exposures, out=np.zeros(scores.shape), where=exposures > 0)
        rates = in_cells(entries, scores + more, regression.design)
        weights = np.divide(weights, rates, out=np.zeros(len(rates)), where=rates > 0)
        return weights, weights * (values - in_cells(entries, scores, regression.design))


def contribution_errors(
    model: NonnegativeModel, noise: float, variances: Array, masses: Array
) -> ScoreErrors:
    """`variances` are `explained_variance_`, and `masses` are as for `ScoreErrors`."""
    kind = ContributionErrors
    if not (model.loss.is_squared or model.loss.is_robust):
        # A count's precision is its weight over its rate, and the profiles add up to the mean rate.
        kind, rates = CountErrors, model.directions @ model.typical_scores
        masses = masses / np.where(rates > 0, rates, np.inf)
    # The contributions' root mean square is no less than their average. That also bounds their
    # deviation, which the empty rows of a fit would make seem smaller. An unused factor's is one.
    usual = np.where(model.typical_scores > 0, model.typical_scores, 1.0)
    spreads = np.maximum(np.sqrt(variances) / model.unit, usual)
    return kind(model, noise, spreads, masses, usual)
