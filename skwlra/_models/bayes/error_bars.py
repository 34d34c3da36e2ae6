"""The corrections that hidden entries, and a row's own, make to the posterior's variances."""

from typing import NamedTuple

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._backend.gaussians import Gaussians, pack, spans
from skwlra._backend.uncertain_regression import UncertainRegression, variance_terms
from skwlra._data.entries import Entries
from skwlra._models.bayes.prior import Prior
from skwlra._robust.scale import MEDIAN_SIZE
from skwlra._robust.winsorizing import column_medians
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array


class Calibration(NamedTuple):
    """Factors on the two parts of a cell's variance."""

    signal: float = 1.0
    noise: float = 1.0
    by_row: bool = False  # whether each row's `misfit` multiplies its noise too

    def of_signal(self, variances: Array, ceilings: Array) -> Array:
        """As if the entries were worth 1 / `signal` as much: a cell at its prior stays there."""
        shares = variances / np.maximum(np.maximum(ceilings, variances), np.finfo(float).tiny)
        return variances * self.signal / (1 - shares + self.signal * shares)


def prior_variances(prior: Prior, columns: Gaussians, rank: int) -> Array:
    """Of the signal in each column, for a row without entries."""
    row = Gaussians(prior.mean[None], pack(prior.covariance)[None])
    of_row, of_columns = (right @ left[0] for left, right in variance_terms(row, columns, rank))
    return of_row + of_columns


def misfit(problem: UncertainRegression, entries: Entries, rows: Gaussians, usual: Array) -> Array:
    """How many times the noise's variance each row's residuals have, where that is clearly more.

    A new row may hold components that few training rows could not show, and its gaps then miss as
    its entries do. This is one step of Fisher scoring from a factor of one, less what chance could
    give. A very precise entry is measured against the noise at its column's `usual` precision.

    Such components show in most entries, so the step is at most that of the median entry. And the
    mean noise rises at most to the columns' whole variance, which is one.
    """
    (n_rows, n_columns), factors = entries.shape, np.ones(entries.shape[0])
    for span in spans(n_rows, rows.covariances.shape[1], least=n_columns):
        part = entries.between(span.start, span.stop)
        values, precisions = standardized(part, problem.scaling)
        means, _, of_columns = problem.cell_moments(part, rows.take(span))
        noise_shares = 1 / (1 + precisions * of_columns)
        squares = noise_shares * precisions * (values - means) ** 2
        slopes = noise_shares * np.maximum(precisions / usual[part.indices], precisions > 0)
        scores, information = part.row_sums(slopes * (squares - 1)), part.row_sums(slopes**2)
        chances = CLEAR**2 * 2 * information  # each of the `squares` has a variance of two
        at = scores > np.sqrt(chances)
        steps = (scores[at] - chances[at] / scores[at]) / information[at]
        used = np.flatnonzero(part.by_entry(at) & (slopes > 0))
        own_steps = (squares[used] / MEDIAN_SIZE**2 - 1) / slopes[used]
        lower_medians = -column_medians(part.row_indices()[used], -own_steps, len(at))[0]
        factors[span][at] += np.minimum(steps, lower_medians[at])
    return np.clip(factors, 1.0, max(1 / np.mean(1 / usual), 1.0))
